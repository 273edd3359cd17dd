"""Seeded random graphs of a few operators, at sizes around the widths of vectors and tiles."""

import math
import random

import numpy as np
import onnx

from support.onnx_graphs import make_model, run_onnxruntime

EXTENTS = [1, 1, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 33]
MAX_ELEMENTS = 20_000


class Sketch:
    """A graph under construction. Each `draw_` method adds an operator on the value `x`, if its shape allows."""

    def __init__(self, seed):
        self.random, self.normal = random.Random(seed), np.random.default_rng(seed).standard_normal
        self.nodes, self.inputs, self.constants, self.shapes = [], {}, {}, {}

    def model(self, outputs):
        return make_model(self.nodes, self.inputs, self.constants, outputs)

    def input(self, values):
        self.inputs[name := f"input{len(self.inputs)}"] = values
        return name

    def constant(self, values):
        self.constants[name := f"constant{len(self.constants)}"] = values
        return name

    def noise(self, *shape, scale=1.0):
        return np.asarray(self.normal(shape) * scale, "float32")

    def weight(self, *shape, scale=1.0):
        return self.constant(self.noise(*shape, scale=scale))

    def operand(self, *shape):
        """An earlier value of that shape, a weight or a new input."""
        earlier = [name for name, known in self.shapes.items() if known == shape]
        if earlier and self.random.random() < 0.7:
            return self.random.choice(earlier)
        return self.random.choice([self.input, self.constant])(self.noise(*shape))

    def add(self, op, *inputs, outputs=1, **attributes):
        sources = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        results = [f"value{len(self.nodes)}_{position}" for position in range(outputs)]
        self.nodes.append(onnx.helper.make_node(op, sources, results, **attributes))
        return results[0]

    def axis(self, shape):
        return self.random.randrange(len(shape))

    def draw_unary(self, x, shape):
        ops = [
            "Relu",
            "Sigmoid",
            "Tanh",
            "Erf",
            "Neg",
            "Abs",
            "Elu",
            "LeakyRelu",
            "HardSwish",
            "Gelu",
            "Softplus",
            "Sin",
        ]
        return self.add(self.random.choice(ops), x)

    def draw_binary(self, x, shape):
        other = shape if self.random.random() < 0.5 else [self.random.choice([1, n]) for n in shape[self.axis(shape) :]]
        return self.add(self.random.choice(["Add", "Add", "Sub", "Mul", "Max", "PRelu"]), x, self.operand(*other))

    def draw_select(self, x, shape):
        return self.add("Where", self.add("Less", x, self.weight()), x, self.operand(*shape))

    def draw_reshape(self, x, shape):
        extents, size = [], math.prod(shape)
        for _ in range(self.random.randint(0, 3)):
            extents.append(self.random.choice([n for n in range(1, 34) if size % n == 0]))
            size //= extents[-1]
        return self.add("Reshape", x, self.random.sample([*extents, size], len(extents) + 1))

    def draw_transpose(self, x, shape):
        return self.add("Transpose", x, perm=self.random.sample(range(len(shape)), len(shape)))

    def draw_slice(self, x, shape):
        axis, step = self.axis(shape), self.random.choice([1, 1, 2, 3, -1, -2])
        return self.add("Slice", x, [self.random.randrange(shape[axis])], [step * 10**6], [axis], [step])

    def draw_pad(self, x, shape):
        pads = [min(self.random.choice([0, 0, 1, 2]), n - 1) for n in shape * 2]
        return self.add(
            "Pad", x, pads, self.weight(), mode=self.random.choice(["constant", "constant", "reflect", "edge"])
        )

    def draw_concat(self, x, shape):
        axis = self.axis(shape)
        lengths = self.random.choices([shape[axis], shape[axis], 1, 5], k=self.random.randint(1, 2))
        parts = [x, *(self.operand(*shape[:axis], length, *shape[axis + 1 :]) for length in lengths)]
        return self.add("Concat", *self.random.sample(parts, len(parts)), axis=axis)

    def draw_tile(self, x, shape):
        return self.add("Tile", x, self.random.choices([1, 1, 2, 3], k=len(shape)))

    def indices(self, extent, count):
        values = np.array(self.random.choices(range(-extent, extent), k=count))
        return self.random.choice([self.input, self.constant])(values)

    def draw_gather(self, x, shape):
        axis = self.axis(shape)
        return self.add("Gather", x, self.indices(shape[axis], self.random.choice(EXTENTS)), axis=axis)

    def draw_scatter(self, x, shape):
        places = self.random.choice([self.input, self.constant])(np.array([[self.random.randrange(shape[0])]]))
        return self.add(
            "ScatterND", x, places, self.operand(1, *shape[1:]), reduction=self.random.choice(["none", "add"])
        )

    def draw_reduce(self, x, shape):
        op = self.random.choice(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"])
        axes = self.random.sample(range(len(shape)), self.random.randint(1, min(len(shape), 2)))
        return self.add(op, x, axes, keepdims=int(len(axes) == len(shape) or self.random.random() < 0.5))

    def draw_along_axis(self, x, shape):
        axis = self.axis(shape)
        match self.random.choice(["Softmax", "LogSoftmax", "CumSum", "TopK"]):
            case "CumSum":
                return self.add("CumSum", x, axis)
            case "TopK":
                return self.add("TopK", x, [min(shape[axis], 3)], axis=axis, outputs=2)
            case op:
                return self.add(op, x, axis=axis)

    def draw_layer_norm(self, x, shape):
        return self.add("LayerNormalization", x, self.weight(shape[-1]), self.weight(shape[-1]), epsilon=0.1)

    def draw_batch_norm(self, x, shape):
        if len(shape) < 2:
            return None
        return self.add(
            "BatchNormalization", x, *(self.weight(shape[1]) for _ in range(3)), abs(self.noise(shape[1])) + 1
        )

    def draw_matmul(self, x, shape):
        batch = self.random.choice([(), shape[:-2]])
        return self.add("MatMul", x, self.operand(*batch, shape[-1], self.random.choice(EXTENTS)))

    def draw_conv(self, x, shape):
        if len(shape) < 3:
            return None
        channels, rank = shape[1], len(shape) - 2
        kernel = [self.random.choice([1, 2, 3, 3, 5])] * rank
        group = self.random.choice([1, 1, channels, math.gcd(channels, 2)])
        filters = group * self.random.choice(EXTENTS if group < 3 else [1, 1, 2])
        weight = self.weight(filters, channels // group, *kernel, scale=0.3)
        strides, pads = [self.random.choice([1, 1, 2])] * rank, [kernel[0] // 2] * 2 * rank
        return self.add("Conv", x, weight, self.weight(filters), group=group, strides=strides, pads=pads)

    def draw_pool(self, x, shape):
        if len(shape) < 3:
            return None
        op, rank = self.random.choice(["MaxPool", "AveragePool"]), len(shape) - 2
        kernel, strides = self.random.choices([2, 3], k=rank), self.random.choices([1, 2], k=rank)
        return self.add(op, x, kernel_shape=kernel, strides=strides, pads=[1] * 2 * rank)


# Convolutions and what fuses with them come more often.
DRAWS = [draw for name, draw in vars(Sketch).items() if name.startswith("draw_")]
DRAWS += [Sketch.draw_conv, Sketch.draw_conv, Sketch.draw_matmul, Sketch.draw_unary, Sketch.draw_binary]


def random_graph(seed):
    """A model and its inputs. ONNX Runtime supplies the shapes along the way."""
    sketch = Sketch(seed)
    choose = sketch.random
    shape = (choose.choice([1, 1, 2, 3]), *choose.choices(EXTENTS, k=choose.choice([1, 2, 3, 3])))
    sketch.shapes[sketch.input(sketch.noise(*shape))] = shape
    count = 1 + choose.randint(2, 8)
    while len(sketch.shapes) < count:
        x = choose.choice(list(sketch.shapes)[-choose.choice([1, 1, 1, 3]) :])
        if y := choose.choice(DRAWS)(sketch, x, sketch.shapes[x]):
            [value] = run_onnxruntime(sketch.model([y]), sketch.inputs)
            if value.size <= MAX_ELEMENTS or value.size <= math.prod(sketch.shapes[x]):
                sketch.shapes[y] = value.shape
    values = list(sketch.shapes)[1:]
    return sketch.model(list(dict.fromkeys([values[-1], choose.choice([values[-1], *values])]))), sketch.inputs
