"""The LLVM back end. It writes IR as text, which is several times quicker than llvmlite's builder."""

from netbake.codegen.llvm.entry import spell_entry
from netbake.codegen.llvm.kernel import spell_module
from netbake.codegen.llvm.objects import compile_object, write_params_object

__all__ = ["compile_object", "spell_entry", "spell_module", "write_params_object"]
