"""Gives PlatformIO's environment the rules, and links the models into the program."""

from SCons.Script import DefaultEnvironment

import netbake

env = DefaultEnvironment()
env.Tool(netbake.tool)

# Each environment builds the models in a folder of its own, for the compiler and flags that it ends up with.
env.SConscript("models/SConscript", variant_dir="$BUILD_DIR/models", duplicate=False, exports="env")
