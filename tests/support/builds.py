"""Users' projects in a folder, built by SCons in a process of its own."""

import collections
import contextlib
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from support import needs
from support.specs import Project, random_weights

VERSIONS = ("newest", pytest.param("oldest", marks=pytest.mark.thorough))

# -O0 keeps the runtime quick to compile.
HEAD = """\
import netbake
env = Environment(tools=["gcc", "g++", "gnulink", "ar", netbake.tool], CCFLAGS=["-O0", "-Wall", "-Wextra", "-Werror"])
"""

SPEC = """\
include: [blocks.yaml]
weights: net.safetensors
dims: {batch: 1}
inputs:
  x: {shape: [batch, 3]}
layers:
  - {name: a, op: linear, features: 4}
  - {name: act, op: relu}
  - {name: y, op: head}
"""
BLOCKS = "blocks:\n  head:\n    layers:\n      - {name: b, op: linear, features: 2}\n"
SHAPES = {"a.weight": (4, 3), "a.bias": (4,), "y.b.weight": (2, 4), "y.b.bias": (2,)}
X = np.array([1, -2, 3], "float32")

MAIN = """\
#include <stdio.h>

#include "net.netbake.h"

int main(void) {
  static unsigned char arena[NET_ARENA_BYTES];
  float x[NET_INPUT_X_SIZE] = {1, -2, 3}, y[NET_OUTPUT_Y_SIZE];
  netbake_context context = {.arena = arena, .arena_bytes = sizeof arena};
  net_inputs inputs = {.x = x};
  net_outputs outputs = {.y = y};
  if (net_run(&context, &inputs, &outputs) != NETBAKE_OK) return 1;
  printf("%f %f\\n", y[0], y[1]);
  return 0;
}
"""
LIBRARY = 'env.ModelLibrary(name="net", src="net.yaml", target="native")\n'
BINARY = 'env.ModelBinary(name="app", srcs=["main.c"], deps=[":net"])\n'


def weights(scale=1):
    return {key: value * np.float32(scale) for key, value in random_weights(SHAPES).items()}


def answer(values, activation=lambda x: np.maximum(x, 0), x=X):
    """What the model of SPEC gives, by NumPy."""
    return activation(x @ values["a.weight"].T + values["a.bias"]) @ values["y.b.weight"].T + values["y.b.bias"]


def link_specs(project, run):
    """Points the link "specs" into the folder `run`. "../net.safetensors" is there, and not beside the link."""
    project.write("net.safetensors", weights(-1))
    project.write(f"runs/{run}/net.safetensors", weights(run))
    project.write(f"runs/{run}/specs/net.yaml", SPEC.replace("net.safetensors", "../net.safetensors"))
    project.write(f"runs/{run}/specs/blocks.yaml", BLOCKS)
    (project.folder / "specs").unlink(missing_ok=True)
    (project.folder / "specs").symlink_to(f"runs/{run}/specs")


class Result(NamedTuple):
    status: int
    text: str

    @property
    def steps(self):
        """How many times each step ran."""
        return dict(collections.Counter(re.findall(r"^netbake (\w+) ", self.text, re.MULTILINE)))

    @property
    def commands(self):
        """Every line that is not SCons's own remark."""
        return [line for line in self.text.splitlines() if not line.startswith("scons: ")]


class Build(Project):
    def __init__(self, folder, version="newest"):
        super().__init__(folder)
        folder.mkdir(parents=True, exist_ok=True)
        # Without cached bytecode every worker would compile the compiler.
        self.variables = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        self.version, self.python = version, sys.executable
        if version == "oldest":
            if not (oldest := Path(sys.prefix, "oldest-scons")).exists():
                needs.missing("needs the oldest SCons, which .ci/run installs")
            self.import_from(oldest)

    def import_from(self, folder):
        paths = [str(folder), *filter(None, [self.variables.get("PYTHONPATH")])]
        self.variables["PYTHONPATH"] = os.pathsep.join(paths)

    def add_model(self, folder="."):
        files = {"net.yaml": SPEC, "blocks.yaml": BLOCKS, "net.safetensors": weights(), "main.c": MAIN}
        for name, content in files.items():
            self.write(f"{folder}/{name}", content)
        return self

    def declare(self, rules):
        self.write("rules.txt", rules).replace(self.folder / "SConstruct")
        return self.edit("SConstruct", "", HEAD)

    def edit(self, name, old, new):
        text = (self.folder / name).read_text(encoding="utf-8")
        assert old in text
        (self.folder / name).write_text(text.replace(old, new, 1), encoding="utf-8")
        return self

    def start(self, *arguments, **variables):
        """In a process group of its own, as a shell would start it."""
        return subprocess.Popen(
            [self.python, "-m", "SCons", "-Q", *arguments],
            cwd=self.folder,
            env=self.variables | {"PYTHONUNBUFFERED": "1"} | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )

    def attempt(self, *arguments, typed="", **variables):
        process = self.start(*arguments, **variables)
        text = process.communicate(typed, timeout=600)[0]
        assert "Traceback" not in text, text
        return Result(process.returncode, text)

    def scons(self, *arguments, **variables):
        result = self.attempt(*arguments, **variables)
        assert result.status == 0, result.text
        return result

    def failure(self, *arguments, **variables):
        result = self.attempt(*arguments, **variables)
        assert result.status == 2, result.text
        return result.text

    def assert_prints(self, expected, program="app", runner=()):
        printed = subprocess.run([*runner, self.folder / program], capture_output=True, check=True).stdout
        np.testing.assert_allclose([*map(float, printed.split())], expected, atol=1e-4)

    def files(self):
        paths = (path.relative_to(self.folder).as_posix() for path in self.folder.rglob("*") if path.is_file())
        return sorted(path for path in paths if not path.startswith(".sconsign"))


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


_NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log access.log; client_max_body_size 0;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
  server {{
    listen 127.0.0.1:{port}; root files; dav_methods PUT; create_full_put_path on;
    location /private/ {{ if ($http_authorization != "Bearer {token}") {{ return 401; }} }}
  }}
}}
"""
TOKEN = "open-sesame"


@contextlib.contextmanager
def nginx(folder):
    """Serves and stores the files of `folder / "files"`, and gives its url. Those under /private need TOKEN."""
    port = free_port()
    (folder / "files").mkdir(parents=True)
    (folder / "nginx.conf").write_text(_NGINX.format(port=port, token=TOKEN))
    with subprocess.Popen([needs.program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as server:
        try:
            wait_until(lambda: server.poll() is not None or (folder / "nginx.pid").exists())
            assert server.poll() is None
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()
