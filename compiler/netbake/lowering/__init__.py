"""From a scheduled function to loops that a back end only has to emit."""

from netbake.lowering.context import PassContext
from netbake.lowering.lower import lower, lowering_passes
from netbake.lowering.machine import fit_to_machine
from netbake.lowering.passes import register_pass
from netbake.lowering.signature import schedule_to_module

__all__ = ["PassContext", "fit_to_machine", "lower", "lowering_passes", "register_pass", "schedule_to_module"]
