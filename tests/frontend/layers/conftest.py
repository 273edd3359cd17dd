import warnings

import pytest

from netbake.errors import NetbakeWarning


@pytest.fixture
def run_layer(project):
    """Runs one layer called "it" on some arrays. It must read every weight, which are given without the prefix."""

    def run(keys, *arrays, weights=None, outputs="it"):
        inputs = {f"x{position}": array for position, array in enumerate(arrays)}
        declared = ", ".join(f"{name}: {{shape: {list(x.shape)}, dtype: {x.dtype}}}" for name, x in inputs.items())
        project.write("weights.safetensors", {f"it.{key}": weight for key, weight in (weights or {}).items()})
        spec = f"""
            weights: weights.safetensors
            inputs: {{{declared}}}
            layers: [{{name: it, inputs: [{", ".join(inputs)}], op: {keys}}}]
            outputs: [{outputs}]
        """
        with warnings.catch_warnings(action="error", category=NetbakeWarning):
            results = list(project.run(spec, **inputs).values())
        return results[0] if len(results) == 1 else results

    return run
