"""Benchmarks. Each compares netbake with a peer in the same run, since absolute times move from run to run."""
