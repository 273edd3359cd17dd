"""The program of blocks, a file for each pass on it, and the kernels that it is cut into."""
