"""Checks compiled models: test cases, the programs that run them, and the search for a layer at fault."""
