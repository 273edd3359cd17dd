"""Names rules by their source directory, as `//dir:name`, and finds the rule that a label means."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable
from typing import Any

import SCons.Node
import SCons.Node.Alias
import SCons.Script
import SCons.Util

from netbake.files import relative
from netbake_scons.errors import RuleError, blame, stopping, suggest
from netbake_scons.internals import Env, Node, builders_env, wants_text
from netbake_scons.origin import Origin, private_folder

LINEAGE = "_NETBAKE_LINEAGE"

_ABSOLUTE = re.compile(r"//[^:]*:[^:/]+")
_RELATIVE = re.compile(r":[^:/]+")


class Lineage:
    """A construction variable that knows the environments which its own was cloned from, nearest first."""

    def __init__(self, parent: Lineage | None = None) -> None:
        self.line: list[Lineage] = [self, *(parent.line if parent else [])]

    def __semi_deepcopy__(self) -> Lineage:
        return Lineage(self)


class Rule:
    """`result` is what it returns and what its label builds, and `folder` holds its intermediate files."""

    kind = ""
    result: Any

    def __init__(self, origin: Origin, name: object, manual: object) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[^/\\:#$]+", name) or not name.strip("."):
            raise RuleError(f"name must be a file name with no directory, not {name!r}")
        if name.lower().startswith("netbake"):
            raise RuleError(f'the name "{name}" is reserved, like all that start with "netbake"')
        if not isinstance(manual, bool):
            raise RuleError(f"manual must be True or False, not {manual!r}")
        self.origin, self.name, self.is_manual, self.label = origin, name, manual, _absolute(f":{name}", origin)
        for other in _by_label.get(self.label, ()):
            if other.origin.directory is origin.directory:
                raise RuleError(f'the name "{name}" is taken', hint=f"A rule at {other.origin.place} has it.")
        self.folder = private_folder(origin.directory, f"{name}.netbake")

    def publish(self, products: Iterable[Node]) -> None:
        """`products` lie in the rule's directory, so that a default build makes them unless the rule is manual."""
        products, env = [*products], self.origin.env
        _by_label.setdefault(self.label, []).append(self)
        for node in self.result:
            node.attributes.netbake_rule = self
        env.Alias(_alias(self.label), [*self.result])
        self.origin.clean_with(products[:1], self.folder)
        if self.is_manual and not SCons.Script.GetOption("clean"):
            self.origin.directory.add_ignore(products)


_by_label: dict[str, list[Rule]] = {}


def all_rules() -> list[Rule]:
    return [rule for rules in _by_label.values() for rule in rules]


def resolve(given: Any, caller: Origin) -> list[Rule]:
    """The rules of labels and of rules' return values, each once."""
    return list(dict.fromkeys(_resolve(item, caller) for item in SCons.Util.flatten(given)))


def _resolve(item: Any, caller: Origin) -> Rule:
    if isinstance(rule := getattr(getattr(item, "attributes", None), "netbake_rule", None), Rule):
        return rule
    if not isinstance(item, str) or not (_ABSOLUTE.fullmatch(item) or _RELATIVE.fullmatch(item)):
        hint = 'Write ":name" for a rule of this build file, or "//dir:name". Other libraries go in LIBS.'
        raise RuleError(f'"{item}" is neither a label nor what a rule returned', hint=hint)
    rules = _declared(_absolute(item, caller))
    if item.startswith(":"):
        rules = [rule for rule in rules if rule.origin.directory is caller.directory] or rules
    if len(rules) == 1:
        return rules[0]
    for ancestor in caller.env.get(LINEAGE, Lineage()).line:
        made = [rule for rule in rules if rule.origin.env[LINEAGE] is ancestor]
        made = [rule for rule in made if rule.origin.variant is caller.variant] or made
        if len(made) == 1:
            return made[0]
        if made:
            break
    variants = ", ".join(rule.origin.directory.get_internal_path() for rule in rules)
    hint = "Use the environment that one of them was made with, or a Clone of that, or pass what the rule returned."
    raise RuleError(f'the label "{item}" is ambiguous: it is declared in {variants}', hint=hint)


def _declared(label: str) -> list[Rule]:
    if label not in _by_label:
        namesakes = [other for other in _by_label if other.rpartition(":")[2] == label.rpartition(":")[2]]
        raise RuleError(f'no rule has the label "{label}"', hint=suggest(label, namesakes or _by_label))
    return _by_label[label]


def _absolute(label: str, origin: Origin) -> str:
    if label.startswith(":"):
        return _label_in(origin.source_directory.get_abspath(), label, origin.env)
    return _normal(label)


def _label_in(directory: str, label: str, env: Env) -> str:
    return _normal(f"//{relative(directory, env.fs.Top.get_abspath())}{label}")


def _normal(label: str) -> str:
    directory, _, name = label[2:].rpartition(":")
    directory = posixpath.normpath(directory)
    return f"//{'' if directory == '.' else directory}:{name}"


def _alias(label: str) -> Node:
    return SCons.Node.Alias.default_ans.Alias(label)


def look_up(name: str, **keywords: Any) -> Node | list[Node] | None:
    """Lets a label stand wherever SCons takes a node. For Alias and its kin, the rule may be declared later."""
    if not (_ABSOLUTE.fullmatch(name) or _RELATIVE.fullmatch(name)) or wants_text():
        return None
    if (env := builders_env()) is None:
        return _alias(_normal(name)) if _ABSOLUTE.fullmatch(name) else None
    origin = Origin(env)
    with stopping(), blame(origin.place):
        try:
            return [*_resolve(name, origin).result]
        except RuleError as error:
            error.errstr += "\n  SCons's own builders take only rules that are already declared, and link by UseModels."
            raise


def check_mentioned(env: Env) -> None:
    """Every label on the command line, or given to SCons's own functions, must have a rule by now."""
    for name in SCons.Script.COMMAND_LINE_TARGETS:
        if _ABSOLUTE.fullmatch(name):
            _alias(_normal(name))
        elif name.startswith(":"):
            env.Alias(_alias(name), _alias(_label_in(SCons.Script.GetLaunchDir(), name, env)))
    for name in SCons.Node.Alias.default_ans:
        if _ABSOLUTE.fullmatch(name):
            _declared(name)
