"""The LLVM back end. It writes IR as text, which is several times quicker than llvmlite's builder."""

from netbake.codegen.llvm.entry import emit_entry
from netbake.codegen.llvm.kernel import emit_module
from netbake.codegen.llvm.objects import byte_order, data_shell, write_object

COMMENT = ";"

__all__ = ["COMMENT", "byte_order", "data_shell", "emit_entry", "emit_module", "write_object"]
