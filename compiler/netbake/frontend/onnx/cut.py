"""Finds how much of a refused model can be built, for the hint of its error."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx

from netbake.frontend.onnx.scope import Scope, names_read, needed_nodes
from netbake.frontend.spec.document import as_yaml
from netbake.graph.builder import GraphBuilder
from netbake.te import Tensor

_MOST_LISTED = 12


def suggest_outputs(
    graph: onnx.GraphProto,
    outputs: Sequence[str],
    scope: Scope,
    builder: GraphBuilder,
    try_node: Callable[[onnx.NodeProto], None],
) -> list[str]:
    """Goes on with an import that has stopped. `try_node` puts a node's results in `scope`, unless it is refused."""
    nodes = needed_nodes(graph.node, outputs)
    waiting: list[str] = []  # what the nodes that cannot be built read
    for node in nodes:
        results, read = [*filter(None, node.output)], [*filter(None, names_read(node))]
        if results[0] not in scope.values and all(name in scope.values for name in read):
            try_node(node)
        if results[0] not in scope.values:
            waiting += read
    computed = {name for node in nodes for name in node.output}

    def listed(names: Sequence[str]) -> str:
        """Those that are worth having: inputs and constants are not."""
        built = {name: scope.values.get(name) for name in names if name in computed}
        varying = [name for name, x in built.items() if isinstance(x, Tensor) and not builder.is_constant(x)]
        return ", ".join(map(as_yaml, varying[:_MOST_LISTED]))

    lines = []
    if whole := listed(outputs):
        lines.append(f"To build the outputs that are not affected, write in a spec: outputs: [{whole}]")
    if cut := listed(waiting):
        lines.append(f"To cut the model just before what is refused, write in a spec: outputs: [{cut}]")
    return lines
