"""Decides all that is left to decide about a model: each kernel's schedule, the arena and the parameters' layout."""
