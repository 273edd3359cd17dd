"""Runs the compiler's steps, for the build rules, the command line, `netbake.compile` and the tuner alike."""
