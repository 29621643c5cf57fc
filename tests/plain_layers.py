"""Textbook layers in float64 NumPy, from which the tests state each equation, and how ours are run beside them."""

import dataclasses
import functools
import math

import jax
import numpy as np

from benchmarks.seeded import seeded_variables


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def assert_close(found, expected, tolerance=1e-4):
    """Trees of arrays agree in shape, and in value relative to each array's largest."""
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        a, b = np.asarray(a).astype(float), np.asarray(b)
        assert a.shape == b.shape
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * np.abs(b).max(), equal_nan=False)


def variables_for(module, *inputs, **options):
    shapes = jax.eval_shape(lambda *inputs: module.init(jax.random.key(0), *inputs, **options), *inputs)
    return seeded_variables({name: shapes[name] for name in ("params", "batch_stats") if name in shapes})


def run(module, *inputs, **options):
    """A module's output with seeded weights, and those weights."""
    variables = variables_for(module, *inputs, **options)
    apply = jax.jit(functools.partial(module.apply, mutable=["batch_stats"], **options))
    return apply(variables, *inputs)[0], Weights.of(variables, options.get("train", False))


def relu(x):
    return np.maximum(x, 0)


def sigmoid(x):
    return 1 / (1 + np.exp(-np.asarray(x, float)))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def gap(x):
    return x.mean((1, 2), keepdims=True, dtype=float)


def cat(*maps):
    return np.concatenate(maps, -1)


def windows(x, size, stride=1, dilation=1, pad=True, fill=0):
    """(N, H, W, C) -> (N, H', W', C, *size)."""
    spans = [dilation * (side - 1) + 1 for side in size]
    padding = [(span // 2 * pad,) * 2 for span in spans]
    padded = np.pad(np.asarray(x, float), [(0, 0), *padding, (0, 0)], constant_values=fill)
    views = np.lib.stride_tricks.sliding_window_view(padded, spans, (1, 2))
    return views[:, ::stride, ::stride, :, ::dilation, ::dilation]


def convolve(x, kernel, stride=1, dilation=1):
    return np.tensordot(windows(x, kernel.shape[:2], stride, dilation), kernel, ([4, 5, 3], [0, 1, 2]))


def max_pool(x, size):
    return windows(x, (size, size), 2, pad=size == 3, fill=-np.inf).max((4, 5))


def adaptive_mean(x, bins):
    rows, columns = (
        [slice(math.floor(i * n / bins), math.ceil((i + 1) * n / bins)) for i in range(bins)] for n in x.shape[1:3]
    )
    return np.block([[[gap(x[:, row, column])] for column in columns] for row in rows])


def resize(x, size):
    for axis, new in zip((1, 2), size, strict=True):
        old = x.shape[axis]
        centres = (np.arange(new) + 0.5) * old / new - 0.5
        x = np.apply_along_axis(functools.partial(np.interp, centres, np.arange(old)), axis, x)
    return x


def up(x, like):
    return resize(x, like.shape[1:3])


@dataclasses.dataclass(frozen=True)
class Weights:
    """A module's variables. Indexing by name gives a submodule's."""

    params: dict
    stats: dict
    train: bool

    @classmethod
    def of(cls, variables, train):
        return cls(variables["params"], variables.get("batch_stats", {}), train)

    def __getitem__(self, name):
        return Weights(self.params[name], self.stats.get(name, {}), self.train)

    def split(self, count):
        """The separate layers that one wide layer stands for."""

        def part(arrays, index):
            return {name: np.split(array, count, -1)[index] for name, array in arrays.items()}

        return [Weights(part(self.params, i), part(self.stats, i), self.train) for i in range(count)]

    def conv(self, x):
        return convolve(x, self.params["kernel"]) + self.params.get("bias", 0)

    def conv_bn(self, x, stride=1, dilation=1):
        y = convolve(x, self.params["kernel"], stride, dilation)
        mean, variance = (
            (y.mean((0, 1, 2)), y.var((0, 1, 2))) if self.train else (self.stats["mean"], self.stats["var"])
        )
        return (y - mean) / np.sqrt(variance + 1e-5) * self.params["scale"] + self.params["bias"]

    def conv_bn_relu(self, x, stride=1):
        return relu(self.conv_bn(x, stride))
