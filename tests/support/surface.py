"""The public Python names with their arguments, and the flags of each command, as plain data."""

import inspect

import typer.main

import netbake
from netbake import cli, ir, onnx_backend, te

# Members of these are public unless they are listed in INTERNAL.
CLASSES = ("Model", "PassContext", "Schedule", "Target", "Trace", "Instruction")
INTERNAL = {"Schedule.stage", "Schedule.loop", "PassContext.record", "PassContext.dumping_to", "Model"}
INTERNAL |= {"Target.machine", "Target.implied_keys", "te.Tensor", "te.Function", "te.Expr", "te.Buffer"}
TENSOR_MEMBERS = ("sum", "prod", "max", "min", "mean", "reshape", "transpose", "astype", "ndim", "size", "nbytes")
GENERIC_MEMBERS = ("register", "set_default", "override", "resolve", "default")


def public_objects():
    objects = {name: getattr(netbake, name) for name in netbake.__all__}
    for prefix, module in {"te": te, "ir": ir, "onnx_backend": onnx_backend}.items():
        objects |= {f"{prefix}.{name}": getattr(module, name) for name in module.__all__}
    for owner in CLASSES:
        objects |= {f"{owner}.{name}": getattr(objects[owner], name) for name in vars(objects[owner]) if name[0] != "_"}
    objects |= {f"te.Tensor.{name}": getattr(te.Tensor, name) for name in TENSOR_MEMBERS}
    generic = type(netbake.default_schedule)
    return objects | {f"generic_func().{name}": getattr(generic, name) for name in GENERIC_MEMBERS}


def arguments(name, value):
    """As they are written in a `def`, without annotations. A default that is no literal is "..."."""
    if not callable(value) or name in INTERNAL or name in ("Static", "ir.LoopKind") or value is netbake.NetbakeWarning:
        return []
    marks = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    listed = []
    for p in inspect.signature(value).parameters.values():
        is_literal = p.default is None or isinstance(p.default, int | str | tuple)
        default = "" if p.default is p.empty else f"={p.default!r}" if is_literal else "=..."
        listed.append(f"{'kw ' if p.kind is p.KEYWORD_ONLY else marks.get(p.kind, '')}{p.name}{default}")
    return listed


def python_surface():
    objects = public_objects().items()
    return {name: arguments(name, value) for name, value in objects if "." not in name or name not in INTERNAL}


def command_surface():
    commands = typer.main.get_command(cli.app).commands
    return {
        name: sorted(flag for option in command.params for flag in option.opts if flag[0] == "-" and not option.hidden)
        for name, command in commands.items()
    }
