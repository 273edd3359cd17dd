"""Back ends: they spell kernels, parameters and a model's entry as object code."""
