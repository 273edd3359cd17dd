"""A vision transformer and a speech encoder, with their published weights, in the operators that PyTorch exports."""

from __future__ import annotations

import math

import numpy as np
import onnx
from safetensors.numpy import load_file

from benchmarks.downloads import from_hub
from benchmarks.networks import Net

_WIDTH, _HEADS = 384, 6  # of both networks


class _Encoder(Net):
    """Its layers are named as in the file of weights, which gives their shapes."""

    def stored(self, name: str) -> str:
        return self.constant(self.weights[name], name)

    def affine(self, name: str) -> list[str]:
        return [self.stored(f"{name}.weight"), self.stored(f"{name}.bias")]

    def by(self, kind: str, x: str, number: float) -> str:
        return self.op(kind, x, self.constant(np.float32(number)))

    def linear(self, x: str, name: str) -> str:
        y = self.op("MatMul", x, self.constant(self.weights[f"{name}.weight"].T, f"{name}.weight"))
        return self.op("Add", self.stored(f"{name}.bias"), y) if f"{name}.bias" in self.weights else y

    def norm(self, x: str, name: str, epsilon: float) -> str:
        return self.op("LayerNormalization", x, *self.affine(name), epsilon=epsilon)

    def gelu(self, x: str) -> str:
        gate = self.by("Add", self.op("Erf", self.by("Div", x, math.sqrt(2))), 1)
        return self.by("Mul", self.op("Mul", x, gate), 0.5)

    def attention(self, x: str, query: str, key: str, value: str, output: str) -> str:
        def heads(name: str, order: list[int]) -> str:
            split = self.op("Reshape", self.linear(x, name), self.constant([1, -1, _HEADS, _WIDTH // _HEADS]))
            return self.op("Transpose", split, perm=order)

        scores = self.op("MatMul", heads(query, [0, 2, 1, 3]), heads(key, [0, 2, 3, 1]))
        shares = self.op("Softmax", self.by("Div", scores, math.sqrt(_WIDTH // _HEADS)), axis=-1)
        mixed = self.op("Transpose", self.op("MatMul", shares, heads(value, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        return self.linear(self.op("Reshape", mixed, self.constant([1, -1, _WIDTH])), output)

    def feed_forward(self, x: str, name: str) -> str:
        return self.linear(self.gelu(self.linear(x, f"{name}.fc1")), f"{name}.fc2")


def dinov2_small() -> onnx.ModelProto:
    """ViT-S/14 on 224 x 224 pixels."""
    file = from_hub("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056", "model.safetensors")
    net, side = _Encoder(load_file(file)), 16
    x = net.op("Conv", "x", *net.affine("embeddings.patch_embeddings.projection"), strides=[14, 14])
    x = net.op("Transpose", net.op("Reshape", x, net.constant([1, _WIDTH, -1])), perm=[0, 2, 1])
    x = net.op("Concat", net.stored("embeddings.cls_token"), x, axis=1)
    # The positions are stored for 37 x 37 patches. Each of ours takes the nearest, where its makers interpolate.
    nearest = np.linspace(0, 36, side).round().astype(int)
    places = [0, *(1 + nearest[:, None] * 37 + nearest).ravel()]
    x = net.op("Add", x, net.constant(net.weights["embeddings.position_embeddings"][:, places]))
    for at in (f"encoder.layer.{layer}" for layer in range(12)):
        query, key, value = (f"{at}.attention.attention.{part}" for part in ("query", "key", "value"))
        y = net.attention(net.norm(x, f"{at}.norm1", 1e-6), query, key, value, f"{at}.attention.output.dense")
        x = net.op("Add", net.op("Mul", y, net.stored(f"{at}.layer_scale1.lambda1")), x)
        y = net.feed_forward(net.norm(x, f"{at}.norm2", 1e-6), f"{at}.mlp")
        x = net.op("Add", net.op("Mul", y, net.stored(f"{at}.layer_scale2.lambda1")), x)
    return net.model({"x": (1, 3, 224, 224)}, {net.norm(x, "layernorm", 1e-6): (1, side**2 + 1, _WIDTH)})


def whisper_tiny_encoder() -> onnx.ModelProto:
    """On ten seconds of speech. Its full window of thirty would take most of the time of the whole set."""
    file = from_hub("openai/whisper-tiny", "169d4a4341b33bc18d8881c4b69c2e104e1cc0af", "model.safetensors")
    net, x, steps = _Encoder(load_file(file)), "mel", 500
    for name, stride in (("conv1", 1), ("conv2", 2)):
        x = net.gelu(net.op("Conv", x, *net.affine(f"model.encoder.{name}"), pads=[1, 1], strides=[stride]))
    positions = net.constant(net.weights["model.encoder.embed_positions.weight"][:steps])
    x = net.op("Add", net.op("Transpose", x, perm=[0, 2, 1]), positions)
    for at in (f"model.encoder.layers.{layer}" for layer in range(4)):
        parts = (f"{at}.self_attn.{part}_proj" for part in ("q", "k", "v", "out"))
        x = net.op("Add", x, net.attention(net.norm(x, f"{at}.self_attn_layer_norm", 1e-5), *parts))
        x = net.op("Add", x, net.feed_forward(net.norm(x, f"{at}.final_layer_norm", 1e-5), at))
    return net.model({"mel": (1, 80, 2 * steps)}, {net.norm(x, "model.encoder.layer_norm", 1e-5): (1, steps, _WIDTH)})
