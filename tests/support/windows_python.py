"""Python for Windows with netbake's dependencies, to run under Wine."""

import os
import subprocess
import sys

from support import needs, systems
from support.programs import run

# Rust's standard library, and so pydantic, asks Windows 10 for this. Wine 8 lacks it.
_RANDOM = """
#include <windows.h>
#include <ntsecapi.h>
__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *bytes, SIZE_T count) { return RtlGenRandom(bytes, (ULONG)count); }
"""


class WindowsPython:
    def __init__(self, folder):
        self.folder, self.wine = folder, systems.wine()
        create = [needs.program("micromamba"), "create", "--yes", "--prefix", folder / "python", "--platform=win-64"]
        install = [sys.executable, "-m", "pip", "install", "--platform=win_amd64", "--python-version=3.11", "--no-deps"]
        install += ["--only-binary=:all:", "--no-compile", "--target", folder / "packages", "colorama==0.4.6"]

        for command in (
            [*create, "--override-channels", "--channel=conda-forge", "python=3.11"],
            [*install, "--requirement", needs.ROOT / "requirements.txt"],
        ):
            if subprocess.run(command, capture_output=True, check=False).returncode:
                needs.missing("needs the network, to download Python for Windows and its packages")
        (folder / "random.c").write_text(_RANDOM)
        library = folder / "python" / "bcryptprimitives.dll"
        run(needs.program(f"{systems.MINGW}gcc"), "-shared", folder / "random.c", "-o", library)

    def run(self, *arguments, cwd, status=0):
        """All that it prints. Its PATH has no C compiler."""
        paths = [self.folder / "packages", needs.ROOT / "compiler", needs.ROOT / "site_scons"]
        variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "CC"))} | {
            "PYTHONPATH": ";".join(map(windows_path, paths)),
            "PYTHONPYCACHEPREFIX": windows_path(self.folder / "bytecode"),
            "NETBAKE_CACHE": windows_path(self.folder / "cache"),
            "LC_ALL": "C.UTF-8",  # for the names of files; Windows's own encoding stays cp1252
        }
        command = [*self.wine, self.folder / "python" / "python.exe", *arguments]
        done = subprocess.run(command, input=b"", cwd=cwd, env=variables, capture_output=True, timeout=600, check=False)
        text = (done.stdout + done.stderr).decode("cp1252").replace("\r\n", "\n")
        assert done.returncode == status, text
        return text


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")
