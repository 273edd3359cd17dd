"""What a lowering pass needs: the loop IR, and the traversals that rewrite it."""

import inspect as _inspect

from netbake.lowering.ir import Allocate as Allocate
from netbake.lowering.ir import For as For
from netbake.lowering.ir import If as If
from netbake.lowering.ir import Let as Let
from netbake.lowering.ir import LoopFunction as LoopFunction
from netbake.lowering.ir import Module as Module
from netbake.lowering.ir import Prefetch as Prefetch
from netbake.lowering.ir import Store as Store
from netbake.lowering.ir import rewrite_expressions as rewrite_expressions
from netbake.lowering.ir import rewrite_statements as rewrite_statements
from netbake.lowering.ir import walk as walk
from netbake.schedule.state import LoopKind as LoopKind
from netbake.te.expr import Const as Const
from netbake.te.expr import Load as Load
from netbake.te.expr import Op as Op
from netbake.te.expr import Var as Var
from netbake.te.rewrite import rewriter as rewriter

__all__ = [name for name, value in vars().items() if not name.startswith("_") and not _inspect.ismodule(value)]
