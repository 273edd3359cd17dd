"""The file in which `import` asks `calibrate` for the weights of a quantised model."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from netbake.driver.weights import weights_of
from netbake.errors import blame, warn
from netbake.files import read_json, write_json
from netbake.frontend import Locate, Reference
from netbake.frontend.files import find, from_json, show, to_json
from netbake.graph.builder import ImportedModel, Loader
from netbake.graph.ir import Graph
from netbake.graph.scales import NO_SCALES, Scales
from netbake.quantize.calibrate import find_new_weights
from netbake.quantize.integer_only.convert import convert_to_integers
from netbake.quantize.integer_only.model import IntegerModel
from netbake.quantize.rewrite import Quantized, quantize_graph
from netbake.quantize.samples import Samples
from netbake.quantize.settings import Settings
from netbake.te import Tensor
from netbake.te.dtypes import Array

if TYPE_CHECKING:
    from netbake.frontend.quantization import Quantization

# Among the layers' places, that of the key which names the samples.
_SAMPLES = "quantize: calibration"


class Request(NamedTuple):
    """What `calibrate` is to do. Without `samples`, they are the attribute's, or none are needed."""

    model: Quantized | IntegerModel
    samples: Reference | None

    def read_samples(self, given: str | None, locate: Locate) -> Samples | None:
        if (file := given or self.samples) is None:
            return None
        with blame(layer=_SAMPLES):
            path = find(file, locate)
        with blame(place=show(file)):
            return Samples(path, self.model.original)

    def calibrate(self, weights: Path, samples: Iterable[Mapping[str, Array]]) -> tuple[dict[Tensor, Loader], Scales]:
        """The new weights, and the scales of the inputs and outputs that have become integers."""
        known = weights_of(self.model.original, weights)
        if isinstance(self.model, IntegerModel):
            return self.model.calibrate(known, samples)
        return find_new_weights(self.model, known, samples), NO_SCALES


def write_request(path: Path, model: ImportedModel, asked: Quantization) -> tuple[Graph, dict[str, str]]:
    """Gives the quantised graph, and the places that errors in it may need."""
    quantized = quantize_with(model.graph, asked.settings)
    if not (quantized.encoded if isinstance(quantized, IntegerModel) else quantized.changed):
        warn("quantize changes nothing: the layers are skipped, are already quantised, or have no float weights")
    request = {"settings": dataclasses.asdict(asked.settings), "samples": asked.samples and to_json(asked.samples)}
    write_json(path, {**request, "graph": model.graph.to_json()})
    return quantized.graph, {**model.places, _SAMPLES: asked.samples_place}


def read_request(quantization: Path) -> Request | None:
    """Quantising the float graph again gives the same graph, and says how to find its new weights."""
    if not quantization.stat().st_size:
        return None
    data = read_json(quantization)
    model = quantize_with(Graph.from_json(data["graph"]), Settings(**data["settings"]))
    return Request(model, data["samples"] and from_json(data["samples"]))


def quantize_with(graph: Graph, settings: Settings) -> Quantized | IntegerModel:
    return convert_to_integers(graph) if settings.integer_only else quantize_graph(graph, settings)
