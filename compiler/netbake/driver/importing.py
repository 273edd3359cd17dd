"""The steps that read the user's model and samples."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from netbake import frontend
from netbake.driver.imported import write_model
from netbake.driver.weights import write_weights
from netbake.files import write_json
from netbake.frontend import Locate


def fetch(url: str, sha256: str, file: Path) -> None:
    frontend.fetch(frontend.Download(url, sha256), file)


def import_model(
    src: str,
    dims: Mapping[str, int | str],
    quantize: Mapping[str, Any],
    locate: Locate,
    graph: Path,
    weights: Path,
    places: Path,
    scales: Path,
    quantization: Path,
) -> None:
    """Parts a model into structure, weight values and source locations, so that each can change by itself."""
    model, asked = frontend.import_with_quantization(src, dims=dims, quantize=quantize, locate=locate)
    write_model(model, asked, graph, weights, places, scales, quantization)


def calibrate(
    quantization: Path, weights: Path, samples: str | None, locate: Locate, calibrated: Path, scales: Path
) -> None:
    """Writes the weights that quantisation adds. `samples` is the attribute's file, in place of the spec's."""
    from netbake.driver.quantization import read_request

    request = read_request(quantization)
    assert request is not None
    new_weights, chosen = request.calibrate(weights, request.read_samples(samples, locate) or ())
    write_weights(calibrated, new_weights)
    write_json(scales, chosen)
