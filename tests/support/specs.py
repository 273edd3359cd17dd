"""Writes specs and weights into a folder, and imports and runs them."""

import textwrap

import numpy as np
import pytest
from safetensors.numpy import save_file

import netbake
from netbake import NetbakeError
from netbake.frontend import import_model


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("float32")


def random_weights(shapes):
    return {key: noise(*shape, seed=seed) / 2 for seed, (key, shape) in enumerate(shapes.items(), 1)}


class Project:
    """A folder whose files go by logical paths, as they do in a build."""

    def __init__(self, folder):
        self.folder = folder

    def locate(self, file):
        return self.folder / (file if isinstance(file, str) else file.sha256)

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict) and name.endswith(".npz"):
            np.savez(path, **content)
        elif isinstance(content, dict):
            save_file(content, path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return path

    def load(self, spec, name="model.yaml", **dims):
        self.write(name, spec)
        return import_model(name, dims=dims, locate=self.locate)

    def compile(self, spec):
        return netbake.compile(self.write("model.yaml", spec))

    def run(self, spec, **inputs):
        return self.compile(spec).run(inputs)

    def error(self, spec, name="model.yaml", **dims):
        with pytest.raises(NetbakeError) as caught:
            self.load(spec, name, **dims)
        return str(caught.value)


def assert_close(actual, expected):
    """To 1e-5 of the largest value."""
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())
