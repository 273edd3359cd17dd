"""Commands that run programs for Windows and WebAssembly here. Each is a list of words to put before a program."""

import atexit
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

from support import needs
from support.programs import run

MINGW = "x86_64-w64-mingw32-"

# Debian's Emscripten needs this in its environment to link.
EMSCRIPTEN_VARIABLES = {"NODE_PATH": "/usr/share/nodejs"}


@functools.cache
def wine():
    """Its Windows is made once, in a temporary folder, and is shut down when the tests end."""
    program, server, folder = needs.program("wine"), needs.program("wineserver"), tempfile.mkdtemp(prefix="wine-")
    # Without Mono and Gecko it downloads nothing, and without the menu builder it writes only to its folder.
    # NumPy needs more of the C runtime than Wine 8 has, so a program may bring its own.
    overrides = "WINEDLLOVERRIDES=mscoree,mshtml,winemenubuilder.exe,winedbg.exe=;ucrtbase=native,builtin"
    env = ["env", f"WINEPREFIX={folder}", "WINEDEBUG=-all", overrides]
    # Wine's services would hold on to the pipes of whichever program started them.
    quietly = functools.partial(subprocess.run, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=300)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    atexit.register(quietly, [*env, server, "-k"])
    quietly([*env, server, "-p600"], check=True)  # seconds, in case the tests are killed
    quietly([*env, program, "winecfg", "-v", "win10"], check=True)
    return (*env, program)


def wasi():
    """The program sees the working directory and the environment."""
    return (needs.program("node"), "--no-warnings", str(Path(__file__).with_name("wasi.mjs")))


def emscripten():
    """Emscripten 3.1 takes a node that has `fetch` for a browser."""
    return (needs.program("node"), "--no-experimental-fetch")


def clang_cl(processor="x86_64"):
    """With Wine's headers in place of Microsoft's. A path that starts with a slash must follow `--`."""
    program, headers = shutil.which("clang-cl") or needs.program("clang-cl-14"), Path("/usr/include/wine/wine")
    if not headers.is_dir():
        needs.missing("needs Wine's headers, which Debian has in libwine-dev")
    own = subprocess.check_output([program, "/clang:-print-resource-dir"], text=True).strip()
    folders = [f"/imsvc{folder}" for folder in (Path(own, "include"), headers / "msvcrt", headers / "windows")]
    first = Path(__file__).with_name("wine_headers.h")
    return (program, f"--target={processor}-pc-windows-msvc", "/X", *folders, f"/FI{first}", "/D_UCRT", "/GS-", "/Zl")


# For linking objects of `clang_cl` with Wine's C runtime.
LLD_FLAGS = [
    *("/nodefaultlib", "/subsystem:console", "/entry:mainCRTStartup"),
    *("/alternatename:__imp_atexit=__imp__crt_atexit", "/include:__imp__crt_atexit"),
    *(f"/usr/lib/x86_64-linux-gnu/wine/x86_64-windows/lib{x}.a" for x in ("ucrtbase", "winecrt0", "kernel32", "ntdll")),
]


def link_with_lld(program, *inputs):
    run(needs.program("lld-link"), f"/out:{program}", *inputs, *LLD_FLAGS)
    return program


def apple_clang():
    """There is no SDK here, so newlib's headers stand in for its own. What it compiles can be linked, but not run."""
    needs.program("arm-none-eabi-gcc")
    posix = ("-D_POSIX_THREADS", "-D_POSIX_TIMERS", "-D_POSIX_MONOTONIC_CLOCK")
    return (needs.program("clang"), "--target=arm64-apple-macos", "-nostdlibinc", "-isystem/usr/include/newlib", *posix)
