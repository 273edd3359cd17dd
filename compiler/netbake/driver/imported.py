"""The files in which `import` leaves a model, and from which later steps read it back."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from netbake.driver.weights import write_weights
from netbake.files import read_json, write_json, write_text
from netbake.graph.builder import ImportedModel
from netbake.graph.scales import NO_SCALES, Scale, Scales

if TYPE_CHECKING:
    from netbake.frontend.quantization import Quantization


def write_model(
    model: ImportedModel,
    asked: Quantization | None,
    graph: Path,
    weights: Path,
    places: Path,
    scales: Path,
    quantization: Path,
) -> None:
    """`graph` is the one to compile. If that is quantised, `quantization` has the float one, and else it is empty."""
    structure, where = model.graph, dict(model.places)
    if asked is None:
        write_text(quantization, "")
    else:
        from netbake.driver.quantization import write_request

        structure, where = write_request(quantization, model, asked)
    write_weights(weights, model.weights)
    write_json(places, where)
    write_json(scales, model.scales)
    write_json(graph, structure.to_json())


def read_scales(*files: Path) -> Scales:
    """Those that `import` found, or that `calibrate` chose. An empty file has none."""
    parts = [read_json(file) for file in files if file.stat().st_size]
    return {side: {name: Scale(*pair) for part in parts for name, pair in part[side].items()} for side in NO_SCALES}
