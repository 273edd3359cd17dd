"""Back ends: they emit kernels, parameters and a model's entry as object code."""
