"""The graph of operator calls: how it is built, stored and evaluated."""
