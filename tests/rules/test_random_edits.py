"""Whatever happens to a build folder, the next build ends with the bytes of a clean one."""

import os
import random
import shutil
import signal

import pytest

from support.builds import BINARY, BLOCKS, LIBRARY, MAIN, SPEC, Build, weights

PRODUCTS = ("libnet.a", "net.netbake.h", "net.netbake.json", "app")
CHOICES = {
    "net.yaml": [
        SPEC,
        SPEC.replace("relu", "tanh"),
        SPEC.replace("relu", "silu"),
        SPEC.replace("batch: 1", "batch: 2"),
    ],
    "blocks.yaml": [BLOCKS, BLOCKS + "      - {op: relu}\n", BLOCKS + "      - {op: tanh}\n"],
    "net.safetensors": [weights(1), weights(2), weights(3)],
    "main.c": [MAIN, MAIN.replace("-2", "-5")],
}
ROUNDS = int(os.environ.get("NETBAKE_TEST_ROUNDS", 3))


class History:
    def __init__(self, build, seed):
        self.build, self.random = build, random.Random(seed)
        self.state, self.earlier = dict.fromkeys(CHOICES, 0), []

    def put(self, name, choice):
        self.earlier.append((name, self.state[name]))
        self.state[name] = choice
        return self.build.write(name, CHOICES[name][choice])

    def other(self, name):
        return self.random.choice([choice for choice in range(len(CHOICES[name])) if choice != self.state[name]])

    def output(self):
        outputs = [name for name in self.build.files() if name not in {*CHOICES, "SConstruct"}]
        of_the_model = [name for name in outputs if not name.startswith("netbake.runtime")]
        return self.build.folder / self.random.choice(self.random.choice([outputs, of_the_model]))

    def jobs(self):
        return f"-j{self.random.randint(1, 3)}", *self.random.choice([(), ("--implicit-cache",), ("--random",)])

    def edit(self):
        self.put(name := self.random.choice([*CHOICES]), self.other(name))

    def revert(self):
        if self.earlier:
            self.put(*self.earlier.pop())

    def swap_under_the_same_time(self):
        before = (self.build.folder / (name := self.random.choice([*CHOICES]))).stat()
        os.utime(self.put(name, self.other(name)), ns=(before.st_atime_ns, before.st_mtime_ns))

    def delete(self):
        self.output().unlink()

    def damage(self):
        before, content = (path := self.output()).stat(), bytearray(path.read_bytes())
        if content:
            content[self.random.randrange(len(content))] ^= 0x55
        path.write_bytes(self.random.choice([content, content[: len(content) // 2]]))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def kill_a_build_and_revert(self):
        self.put(name := self.random.choice(["net.yaml", "blocks.yaml"]), self.other(name))
        with self.build.start(*self.jobs()) as process:
            for _ in range(self.random.randint(2, 7)):
                process.stdout.readline()
            os.killpg(process.pid, self.random.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT]))
            process.communicate()
        self.revert()

    def stir(self):
        events = [self.edit, self.edit, self.revert, self.swap_under_the_same_time, self.delete, self.damage]
        for event in self.random.sample([*events, self.damage, self.kill_a_build_and_revert], k=6):
            event()


@pytest.mark.thorough
def test_every_history_ends_as_a_clean_build_would(any_build, tmp_path):
    build = any_build.declare(BINARY + LIBRARY)
    history = History(build, seed=build.version)
    build.scons()
    for number in range(ROUNDS):
        history.stir()
        build.scons(*history.jobs())
        assert build.scons().commands == []

        clean = Build(tmp_path / f"clean {number}")
        for name in [*CHOICES, "SConstruct"]:
            shutil.copy(build.folder / name, clean.folder)
        clean.scons(PYTHONHASHSEED=str(number))
        for name in PRODUCTS:
            assert (build.folder / name).read_bytes() == (clean.folder / name).read_bytes(), (number, name)
