"""The C back end. It writes C99 with no undefined behaviour, for the user's own compiler."""

from netbake.codegen.c.entry import spell_entry
from netbake.codegen.c.kernel import spell_module
from netbake.codegen.c.objects import byte_order, write_data_object, write_object

SUFFIX, COMMENT = ".c", "//"

__all__ = ["COMMENT", "SUFFIX", "byte_order", "spell_entry", "spell_module", "write_data_object", "write_object"]
