"""The C back end. It writes C99 with no undefined behaviour, for the user's own compiler."""

from netbake.codegen.c.entry import emit_entry
from netbake.codegen.c.kernel import emit_module
from netbake.codegen.c.objects import byte_order, data_shell, write_object

COMMENT = "//"

__all__ = ["COMMENT", "byte_order", "data_shell", "emit_entry", "emit_module", "write_object"]
