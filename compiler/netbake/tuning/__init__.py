"""Searches for schedules that beat the default ones, by measuring them.

`tuner` drives it all. `search` decides what to try, among the candidates of `space`. An `executor` runs `trials` in
workers, here or on a `cluster`, and `whole` confirms the winners in the whole model.
"""
