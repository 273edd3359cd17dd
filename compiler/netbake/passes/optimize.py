"""From a graph to its kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from netbake.graph.ir import Graph
from netbake.passes.aliasing import drop_copies, split_concatenations, update_in_place
from netbake.passes.batch_norm import fold_batch_norm
from netbake.passes.constants import fold_constants
from netbake.passes.cropping import crop_to_reads
from netbake.passes.dequantization import sink_dequantization
from netbake.passes.fusion import fuse_epilogues, fuse_prologues, inline_maps, inline_rearrangements, inline_views
from netbake.passes.kernels import Kernels, cut_kernels
from netbake.passes.layouts import choose_layouts
from netbake.passes.masks import skip_masked
from netbake.passes.panels import store_caches_in_panels
from netbake.passes.program import drop_unused, expand
from netbake.passes.requantization import fold_requantization
from netbake.passes.scales import defer_scales, invert_roots
from netbake.passes.sizing import add_size_blocks
from netbake.passes.state import keep_state_in_place
from netbake.passes.upsampling import multiply_before_upsampling

GRAPH_PASSES = (
    keep_state_in_place,
    sink_dequantization,  # early, while each operator's formula is still a block of its own
    drop_unused,
    fold_constants,
    crop_to_reads,  # before inline_views, since cropped padding may be just a view
    inline_views,
    drop_unused,  # a slice may have been the only reader of part of a concatenation
    inline_rearrangements,
    split_concatenations,
    fuse_epilogues,  # before inline_maps, so that each contraction keeps the scale that follows it
    inline_maps,
    fuse_epilogues,
    fold_batch_norm,
    defer_scales,
    invert_roots,
    skip_masked,  # after defer_scales, which leaves only sums to read the exponentials
    fuse_prologues,
    fold_requantization,
    drop_copies,
    multiply_before_upsampling,  # after fold_batch_norm, so that both parts of the weights have the scale
    drop_unused,
    update_in_place,  # after fusion, which moves reads to later blocks
    choose_layouts,  # late, since fusion has removed most of the tensors
    store_caches_in_panels,
)


def optimize(
    graph: Graph,
    *,
    for_size: bool = False,
    trace: Sequence[str] = (),
    watch: Callable[[str, object], object] | None = None,
) -> Kernels:
    program = expand(graph, for_size=for_size, trace=trace)
    add_size_blocks(program, graph)
    for run in GRAPH_PASSES:
        run(program)
        if watch:
            watch(run.__name__, program)
    return cut_kernels(program, graph)
