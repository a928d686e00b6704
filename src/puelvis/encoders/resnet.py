"""ResNet-18 as a list of plain convolutions, and in int8 on onnxruntime, which needs no torch."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from puelvis.core.arrays import FloatArray
from puelvis.encoders.graph import LARGEST_WEIGHT, Graph

MEAN = 255 * np.array([0.485, 0.456, 0.406], dtype=np.float32)
SPREAD = 255 * np.array([0.229, 0.224, 0.225], dtype=np.float32)
"""ImageNet's red, green and blue, by which the networks' inputs are standardised."""
# What each value's byte spans. Measured once, by experiments/figures/calibrate_encoder.py, and
# part of what the encoder's name stands for: other ranges need another name.
RANGES = {
    "stem": (0, 19),
    "0.first": (0, 7), "0.second": (-27, 13), "0.out": (0, 20),
    "1.first": (0, 10), "1.second": (-73, 27), "1.out": (0, 30),
    "2.first": (0, 14), "2.second": (-32, 16), "2.shortcut": (-21, 12), "2.out": (0, 21),
    "3.first": (0, 12), "3.second": (-33, 25), "3.out": (0, 30),
    "4.first": (0, 25), "4.second": (-41, 27), "4.shortcut": (-17, 12), "4.out": (0, 35),
    "5.first": (0, 17), "5.second": (-42, 21), "5.out": (0, 31),
    "6.first": (0, 10), "6.second": (-24, 12), "6.shortcut": (-16, 13), "6.out": (0, 22),
    "7.first": (0, 8), "7.second": (-26, 13), "7.out": (0, 23),
}  # fmt: skip
_LEAST_STEP = 1e-6  # Some channels have no weight at all, and their bias must still fit 32 bits.


class Convolution(NamedTuple):
    weight: FloatArray
    """(out, in, height, width), with the batch norm that follows it folded in."""
    bias: FloatArray
    stride: int

    @property
    def padding(self) -> int:
        return self.weight.shape[-1] // 2


class Block(NamedTuple):
    """relu(second(relu(first(x))) + shortcut(x)). Two blocks make a layer."""

    first: Convolution
    second: Convolution
    shortcut: Convolution | None


def convolutions(weights: Mapping[str, FloatArray]) -> tuple[Convolution, list[Block]]:
    """Return the stem and the eight blocks, from weights under timm's names."""

    def fold(convolution: str, norm: str, stride: int) -> Convolution:
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        bias = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
        weight = weights[f"{convolution}.weight"] * gain[:, None, None, None]
        return Convolution(weight, bias, stride)

    def block(name: str, stride: int) -> Block:
        return Block(
            fold(f"{name}.conv1", f"{name}.bn1", stride),
            fold(f"{name}.conv2", f"{name}.bn2", 1),
            fold(f"{name}.downsample.0", f"{name}.downsample.1", 2) if stride == 2 else None,
        )

    return fold("conv1", "bn1", 2), [
        block(f"layer{layer}.{number}", 2 if layer > 1 and number == 0 else 1)
        for layer in (1, 2, 3, 4)
        for number in (0, 1)
    ]


class Int8Resnet:
    """Safe to call from many threads, each of which keeps one core busy."""

    def __init__(self, weights: Mapping[str, FloatArray]) -> None:
        graph = _build_graph(weights)
        self._network = graph.compile(np.uint8, ["photos", "height", "width", 12], "vector")

    def __call__(self, pictures: NDArray[np.uint8]) -> FloatArray:
        """Return the mean of each channel of the stem and of each layer.

        (photos, height, width, 3) -> (photos, channels)
        """
        # The stem takes raw pixels, so their border is the mean colour, not black.
        photos, height, width, _ = pictures.shape
        padded = np.tile(MEAN.round().astype(np.uint8), (photos, height + 6, width + 6, 1))
        padded[:, 3:-3, 3:-3] = pictures
        return self._network(_in_squares(padded))[0]


def _in_squares(pixels: np.ndarray) -> np.ndarray:
    """Make each square of four pixels one of 12 channels, which the kernels take twice as fast.

    (..., height, width, 3) -> (..., height / 2, width / 2, 12)
    """
    *others, height, width, _ = pixels.shape
    squares = pixels.reshape(*others, height // 2, 2, width // 2, 6).swapaxes(-3, -2)
    return squares.reshape(*others, height // 2, width // 2, 12)


class _Value(NamedTuple):
    """A tensor of bytes, which stand for `step * (byte - zero)`."""

    name: str
    step: float
    zero: int

    @classmethod
    def from_range(cls, name: str) -> "_Value":
        low, high = RANGES[name]
        step = (high - low) / 255
        return cls(name, step, round(-low / step))

    @property
    def scale(self) -> tuple[np.float32, np.uint8]:
        return np.float32(self.step), np.uint8(self.zero)


class _Int8Graph(Graph):
    """A ReLU needs no node: a value whose range starts at 0 is clipped there."""

    def convolve(self, name: str, source: _Value, layer: Convolution, padding: int) -> _Value:
        out, (weight, steps) = _Value.from_range(name), _quantise(layer.weight)
        self.node(
            "QLinearConv",
            *(source.name, *source.scale),
            *(weight, steps.astype(np.float32), np.zeros(len(steps), np.int8)),
            *out.scale,
            (layer.bias / (source.step * steps)).round().astype(np.int32),
            name=name,
            strides=[layer.stride] * 2,
            pads=[padding] * 4,
        )
        return out

    def add(self, name: str, one: _Value, other: _Value) -> _Value:
        out = _Value.from_range(name)
        inputs = (one.name, *one.scale, other.name, *other.scale, *out.scale)
        self.node("QLinearAdd", *inputs, name=name)
        return out

    def channel_means(self, maps: _Value) -> str:
        last = self.node("Transpose", maps.name, perm=[0, 2, 3, 1])
        floats = self.node("DequantizeLinear", last, *maps.scale)
        return self.node_per_photo("ReduceMean", floats, axes=[0, 1], keepdims=0)


def _quantise(weight: FloatArray) -> tuple[NDArray[np.int8], FloatArray]:
    """Return whole weights, and each output channel's step.

    Neighbouring inputs are alike, so an error in a kernel's sum does the most harm. Keeping the
    sums leaves a quarter of the error of plain rounding in the last layer.
    """
    steps = (np.abs(weight).max((1, 2, 3)) / (LARGEST_WEIGHT - 1)).clip(_LEAST_STEP)
    exact = weight.reshape(*weight.shape[:2], -1) / steps[:, None, None]
    sums = _round_to_total(exact.sum(2), exact.sum((1, 2)).round())
    return _round_to_total(exact, sums).astype(np.int8).reshape(weight.shape), steps


def _round_to_total(values: FloatArray, totals: FloatArray) -> FloatArray:
    """Round along the last axis, and the nearest misses the other way until the total is met."""
    whole = values.round()
    missing = (totals - whole.sum(-1)).astype(np.int16)[..., None]
    costs = (whole - values) * np.sign(missing)
    cutoff = np.take_along_axis(np.sort(costs), (np.abs(missing) - 1).clip(0), -1)
    return whole + np.sign(missing) * (costs <= cutoff)


def _build_graph(weights: Mapping[str, FloatArray]) -> Graph:
    graph, (stem, blocks) = _Int8Graph(), convolutions(weights)
    # The 7 x 7 kernel, with a stride of 2, becomes a 4 x 4 kernel on squares of raw pixels.
    kernel = np.pad(stem.weight.transpose(0, 2, 3, 1) / SPREAD, [(0, 0), (0, 1), (0, 1), (0, 0)])
    kernel = _in_squares(kernel).transpose(0, 3, 1, 2)
    whole, steps = _quantise(kernel)
    stem = Convolution(kernel, stem.bias - steps * (whole.sum((2, 3)) @ np.tile(MEAN, 4)), 1)

    pixels = _Value(graph.node("Transpose", "input", perm=[0, 3, 1, 2]), 1, 0)
    out = graph.convolve("stem", pixels, stem, padding=0)
    pool = graph.node("MaxPool", out.name, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    out = out._replace(name=pool)
    stages = [out]
    for number, (first, second, shortcut) in enumerate(blocks):
        inner = graph.convolve(f"{number}.first", out, first, padding=1)
        change = graph.convolve(f"{number}.second", inner, second, padding=1)
        if shortcut:
            out = graph.convolve(f"{number}.shortcut", out, shortcut, padding=0)
        out = graph.add(f"{number}.out", out, change)
        if number % 2:
            stages.append(out)
    graph.node("Concat", *map(graph.channel_means, stages), name="vector", axis=1)
    return graph
