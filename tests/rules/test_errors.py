"""Mistakes stop the build with a place and a cause. `Build` fails any test whose output has a traceback."""

import os
import signal
import subprocess

import pytest

from support.builds import BINARY, LIBRARY, SPEC, wait_until, weights


def test_faults_in_specs_are_shown_at_their_lines(build):
    build.write("key.yaml", SPEC.replace("features: 4", "featurs: 4"))
    build.write("weight.yaml", SPEC.replace("name: a,", "name: c,"))
    build.write("shape.yaml", SPEC.replace("features: 4", "features: 5"))
    build.write("unread.safetensors", {**weights(), "spare": weights()["a.bias"]})
    build.write("unread.yaml", SPEC.replace("net.safetensors", "unread.safetensors"))
    build.declare("""
        for name in ["key", "weight", "shape", "absent", "unread"]:
            env.ModelLibrary(name=name, src=name + ".yaml", target="native")
        env.ModelLibrary(name="small", src="net.yaml", target="native", max_arena_bytes=8)
        env.ModelLibrary(name="light", src="net.yaml", target="native", max_param_bytes=8)
        env.ModelLibrary(name="odd", src="net.yaml", target="natve")
        env.Clone(CC="no-such-cc").ModelLibrary(name="lost", src="net.yaml")
    """)
    lines = build.failure("-k").splitlines()

    def after(start):
        [number] = [number for number, line in enumerate(lines) if line.startswith(start)]
        return "\n".join(lines[number : number + 4])

    assert 'Did you mean "features"?' in after("key.yaml:7:")
    assert '"c.weight"' in after("weight.yaml:7:")
    assert "has shape [4, 3], expected [5, 3]" in after("shape.yaml:7:")
    assert "does not exist" in after("absent.yaml: ")
    assert "spare" in after("netbake: warning: unread.yaml:2:")
    assert "16 bytes: act, float32[1, 4]" in after("SConstruct:5: small: the arena needs")
    assert "bytes: a.weight, float32" in after("SConstruct:6: light: the parameters need")
    assert 'SConstruct:7: unknown target "natve"' in after("scons: *** [odd.")
    assert 'SConstruct:8: cannot run the C compiler "no-such-cc"' in after("scons: *** [lost.")


def test_a_later_step_blames_the_line_of_its_layer(build):
    build.write(
        "refuse.py",
        """
        import netbake
        from netbake.lowering.lower import lowering_passes

        @lowering_passes.register("cpu")
        def passes():
            return "not passes"
        """,
    )
    build.declare(LIBRARY.replace("target=", 'plugins=["refuse.py"], target='))
    text = build.failure("-k")
    assert "\nnet.yaml:7:5: a: " in text and "\nblocks.yaml:4:9: y.b: " in text, text


MISTAKES = {
    'env.ModelLibrary(name="m", src="net.yaml", thread=2)': 'unknown attribute "thread"\n  Did you mean "threads"?',
    'env.ModelLibrary(name="m", src="net.yaml", threads=0)': "threads must be a positive integer, not 0",
    'env.ModelLibrary(name="m", src=["a.yaml", "b.yaml"])': "src must be one file",
    'env.ModelLibrary(name="my-net", src="net.yaml")': 'the name "my-net" is not a C identifier',
    'env.ModelLibrary(name="m")': "ModelLibrary: missing a required argument: 'src'",
    'env.ModelBinary(name="netbake2", srcs=["main.c"])': 'the name "netbake2" is reserved',
    'env.ModelBinary(name="net", srcs=["main.c"])': 'the name "net" is taken\n  A rule at SConstruct:3 has it.',
    'env.ModelBinary(name="a", srcs=["main.c"], dep=[":net"])': 'ModelBinary has no attribute "dep"',
    'env.ModelBinary(name="a", srcs=["main.c"], deps=[":nett"])': 'no rule has the label "//:nett"\n  Did you mean',
    'env.ModelBinary(name="a", srcs=["main.c"], deps=["net"])': '"net" is neither a label nor what a rule returned',
    'env.ModelBinary(name="a", srcs=["main.c"], deps=[":a"])': '"//:a" is a ModelBinary, not a ModelLibrary',
    'env.ModelTest(name="t", model=":net", rtol="1e-3")': "rtol must be a number from 0 up",
    'env.UseModels([":net", env.ModelLibrary(name="NET", src="net.yaml")])': 'cannot link "//:net" (libnet.a) and',
    'env.UseModels([":later"]); env.ModelLibrary(name="later", src="net.yaml")': 'no rule has the label "//:later"',
    'netbake.cache(env, "c", url="ftp://user:secret@127.0.0.1")': "the cache's url must have the form",
}


def test_faults_in_build_files_are_shown_at_their_lines(build):
    for call, cause in MISTAKES.items():
        assert build.declare(LIBRARY + call).failure().startswith(f"scons: *** SConstruct:4: {cause}")
    assert 'no rule has the label "//:nets"' in build.declare(LIBRARY).failure("//:nets")
    assert "SCons's ninja tool" in build.declare(LIBRARY + 'env.Append(TOOLS=["ninja"])').failure()
    assert 'cannot run "/no/python"' in build.declare(LIBRARY).failure(NETBAKE_PYTHON="/no/python")
    assert "these are the rules of 0.0" in build.declare('netbake.__version__ = "0.0"\n' + LIBRARY).failure()


def test_a_crashed_worker_fails_one_target(build):
    build.write("crash.py", "import os, signal\nos.kill(os.getpid(), signal.SIGKILL)\n")
    build.declare('env.ModelLibrary(name="bad", src="net.yaml", plugins=["crash.py"])\n' + LIBRARY)
    text = build.failure("-k")
    assert "SConstruct:3: the compiler's worker process crashed: Killed (signal 9)" in text
    assert text.count("scons: ***") == 1
    assert (build.folder / "libnet.a").exists()


@pytest.mark.parametrize("victim", ["group", "scons"])
def test_a_stopped_build_leaves_no_process(build, victim):
    """Ctrl-C goes to the whole group. A build that is killed outright can tell its workers nothing."""
    build.write(
        "stall.py",
        """
        import os, pathlib, time
        from netbake.files import replacing

        if pathlib.Path("listed").exists():  # the first run is only for its imports
            with replacing(pathlib.Path("net.netbake/weights.bin")) as partial:
                partial.write_text("half")
                pathlib.Path("stalled").write_text(str(os.getpid()))
                time.sleep(600)
        pathlib.Path("listed").touch()
        """,
    )
    build.declare(LIBRARY.replace("target=", 'plugins=["stall.py"], target=') + BINARY)
    stalled = build.folder / "stalled"
    process = build.start("-j2", "//:net")
    wait_until(lambda: stalled.exists() and stalled.read_text())
    if victim == "group":
        os.killpg(process.pid, signal.SIGINT)
    else:
        process.kill()
    text = process.communicate(timeout=120)[0]  # the worker shares this pipe

    def has_ended():
        state = subprocess.run(["ps", "-o", "stat=", "-p", stalled.read_text()], capture_output=True).stdout
        return state.strip()[:1] in (b"", b"Z")

    wait_until(has_ended)
    assert process.returncode != 0 and "Traceback" not in text
    if victim == "scons":
        build.write("stall.py", "")
        build.scons("//:net")
    assert not [name for name in build.files() if "partial" in name]
