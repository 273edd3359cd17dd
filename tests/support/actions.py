"""Actions for traces that last as long as a test needs them."""

import contextlib

import netbake


@contextlib.contextmanager
def watching(answer=lambda *args: None, name="watch", key=None):
    """Registers an action that returns what `answer` does, and gives the list of the arguments of its calls."""
    calls = []

    @netbake.register_func(name, key)
    def action(*args):
        calls.append(args)
        return answer(*args)

    try:
        yield calls
    finally:
        netbake.remove_func(name, key)
