"""Everything that relies on undocumented parts of SCons. The tests run it on the oldest SCons and the newest."""

from __future__ import annotations

import functools
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import SCons.Builder
import SCons.Environment
import SCons.Errors
import SCons.Node
import SCons.Node.FS
import SCons.Node.Python
import SCons.Script.Main
import SCons.Tool
import SCons.Util

from netbake_scons import memo

Node: TypeAlias = Any
Env: TypeAlias = Any

_WEIGHTS = (".onnx", ".onnx.data", ".tflite", ".safetensors", ".npz")


def before_building(function: Callable[[], None]) -> None:
    """Calls `function` when all build files have been read, and again before each build of --interactive."""
    build_targets = SCons.Script.Main._build_targets

    def wrapper(*arguments: Any) -> Any:
        _close_gates()
        function()
        return build_targets(*arguments)

    SCons.Script.Main._build_targets = wrapper


def scan_whenever_present(is_ours: Callable[[Node], bool]) -> None:
    """SCons scans a generated C file only if it seems up to date already, and again only if it is then built.

    One behind a gate may seem stale and prove current, and what it includes would be lost.
    """
    scanner, usual = SCons.Tool.CScanner, SCons.Tool.CScanner.scan_check

    def check(node: Node, env: Env) -> bool:
        return bool(node.get_state() != SCons.Node.executing and node.exists() if is_ours(node) else usual(node, env))

    scanner.scan_check = check


def declare_from(directory: Node, targets: Iterable[Node]) -> None:
    """Relative paths in their commands then start there, as if that directory's build file had declared them."""
    for target in targets:
        target.cwd = directory


def builders_env() -> Env | None:
    """For a function in `arg2nodes_lookups`: the environment, if it is a builder that asks, and needs files.

    A wrapper around builders would do without frames, but SCons would then report every builder's errors at its line.
    """
    arg2nodes, *callers = (frame for frame, _ in traceback.walk_stack(sys._getframe(2)))
    is_builder = callers[0].f_code.co_filename.startswith((SCons.Builder.__file__, SCons.Tool.__path__[0]))
    is_alias = any(frame.f_code is SCons.Environment.Base.Alias.__code__ for frame in callers)
    return arg2nodes.f_locals["self"] if is_builder and not is_alias else None


def wants_text() -> bool:
    """For the same functions: whether the name is a line of text, as the sources of Textfile are."""
    return sys._getframe(2).f_locals.get("node_factory") is SCons.Node.Python.Value


def known_node(env: Env, path: str) -> Node | None:
    """The node at `path`, if a build file has mentioned it."""
    try:
        return env.fs.Entry(path, create=False)
    except (SCons.Errors.UserError, TypeError):
        return None


# ---- Gates: dependencies that are known only when other targets have been built ----


class Gate(SCons.Node.Python.Value):  # type: ignore[misc]
    """SCons makes a node ready once its children are final, and then looks at its parents' children again.

    A scanner cannot do this job: the nodes that it declares may already have been taken for sources.
    """

    targets: Sequence[Node]
    expand: Callable[[], Iterable[Node]]

    def get_text_contents(self) -> str:
        return str(self.value)  # adds nothing to any signature

    def make_ready(self) -> None:
        super().make_ready()
        nodes = [*self.expand()]
        for target in self.targets:
            _opened.setdefault(target, [*target.depends])
            target.add_dependency(nodes)
            # Signatures go by position, and gates open in any order.
            _set_dependencies(target, sorted(target.depends, key=_path))


_opened: dict[Node, list[Node]] = {}  # what each target depended on before its first gate opened


def gate(purpose: str, targets: Sequence[Node], after: Sequence[Node], expand: Callable[[], Iterable[Node]]) -> Node:
    """When `after` are final, `targets` come to depend on what `expand` gives, which may include further gates.

    The caller makes the targets depend on the gate itself.
    """
    node = SCons.Node.Python.ValueWithMemo(f"{purpose} of {_path(targets[0])}")
    node.__class__, node.targets, node.expand = Gate, targets, expand
    _set_dependencies(node, after)
    return node


def _close_gates() -> None:
    while _opened:
        target, dependencies = _opened.popitem()
        for node in target.depends:
            if isinstance(node, Gate):
                node.set_state(SCons.Node.no_state)
        _set_dependencies(target, dependencies)


def _set_dependencies(target: Node, nodes: Sequence[Node]) -> None:
    target.depends, target.depends_set = [*nodes], set(nodes)
    target._children_reset()


def _path(node: Node) -> str:
    return str(node.get_internal_path() if hasattr(node, "get_internal_path") else node)


# ---- Deciding by content alone: SCons trusts the times of old files, and never looks at a target's own bytes ----


def strict(env: Env, **overrides: Any) -> Env:
    """A view of `env`, which follows its later flags and cache, but takes no file's time for its content."""
    view = SCons.Environment.OverrideEnvironment(env, overrides)
    vars(view).update(decide_source=_has_changed, decide_target=_has_changed)
    return view


def verify(targets: Iterable[Node]) -> None:
    """Builds these again if they are not as they were left: damaged, or written by a build that was then killed."""
    own_content = SCons.Node.Python.ValueWithMemo("its own content")
    own_content.Decider(_is_damaged)
    for target in targets:
        target.add_dependency([own_content])
        target.attributes.netbake_verified = True
    _sign_our_way()


@functools.cache
def _sign_our_way() -> None:
    """SCons hashes what it has just built. Remembering that hash saves reading the file again to verify it."""
    usual = SCons.Node.FS.File.get_csig

    def get_csig(file: Node) -> str:
        if _is_ours(file) and not hasattr(file.get_ninfo(), "csig") and file.rexists():
            return signature(file)
        return str(usual(file))

    SCons.Node.FS.File.get_csig = get_csig


def _is_ours(file: Node) -> bool:
    """All builders must agree on a file's signature, even before a gate leads to it. So weights go by name."""
    return hasattr(file.attributes, "netbake_verified") or file.name.endswith(_WEIGHTS)


def content_hash(file: Node, stand_in: Path | None = None) -> str:
    path, is_target = str(stand_in or file.rfile().get_abspath()), hasattr(file.attributes, "netbake_verified")
    return memo.content_hash(path, may_be_quick=_is_ours(file), is_target=is_target)


def signature(file: Node) -> str:
    """Also corrects the one that SCons has, which goes into cache keys and the signature database."""
    if not file.rexists():
        return str(file.get_csig())
    content = file.get_ninfo().csig = content_hash(file)
    return content


def _has_changed(dependency: Node, target: Node, before: Any, repository_target: Node = None) -> bool:
    return signature(dependency) != getattr(before, "csig", None)


def _is_damaged(own_content: Node, target: Node, before: Any, repository_target: Node = None) -> bool:
    file = repository_target or target
    return bool(file.exists()) and signature(file) != getattr(file.get_stored_info().ninfo, "csig", None)
