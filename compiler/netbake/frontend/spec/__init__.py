"""The spec format: from a file's bytes to a checked tree of layers."""
