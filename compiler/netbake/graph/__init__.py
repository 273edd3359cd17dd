"""The graph of operator calls, and the passes that turn it into kernels."""
