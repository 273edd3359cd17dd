"""What `profile=True` adds to a model's entry. runtime/profile.c has the other half."""

from __future__ import annotations

from netbake.codegen.entry import Record, Zeros
from netbake.graph.plan import Plan

# Of struct netbake_profile_state, and of each netbake_timing at its end.
_STATE_BYTES, _TIMING_BYTES = 16, 40


def profile_symbol(model: str) -> str:
    return f"{model}_profile"


def describe_profile(plan: Plan) -> Record:
    calls = [
        Record("netbake_call", (", ".join(work.layers) or "(copy)", symbol))
        for work, symbol in zip(plan.work, plan.variants[0].symbols, strict=True)
    ]
    return Record("netbake_profile", (plan.name, calls, len(calls), Zeros(_STATE_BYTES + _TIMING_BYTES * len(calls))))


def declare_profile(plan: Plan) -> str:
    """The lines for the model's header."""
    if not plan.profile:
        return ""
    return f"\n/* The time that each kernel took. */\nextern const netbake_profile {profile_symbol(plan.name)};\n"
