"""Runs compiled code from Python. It is linked and loaded as an application would, so the numbers are the same."""
