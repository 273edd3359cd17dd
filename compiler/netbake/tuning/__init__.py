"""Searches for schedules that beat the default ones, by measuring them.

`tuner` drives it all. `search` decides what to try, among the candidates of `space`. A `bench` runs `trials` in other
processes, here or on a `cluster`, and `whole` has the last word, in the whole model.
"""
