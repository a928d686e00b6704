"""ResNet-18 in whole numbers, on onnxruntime. It needs no torch, and is twice as fast as floats."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from puelvis.core.arrays import FloatArray
from puelvis.encoders.networks import MEAN, SPREAD
from puelvis.encoders.networks.resnet import Convolution, convolutions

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
# Processors without VNNI add pairs of products in 16 bits, which larger weights would overflow.
_LARGEST_WEIGHT = 63
_LEAST_STEP = 1e-6  # Some channels have no weight at all, and their bias must still fit 32 bits.


class Int8Resnet:
    """Safe to call from many threads, each of which keeps one core busy."""

    def __init__(self, weights: Mapping[str, FloatArray]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            _model(weights).SerializeToString(), options, providers=["CPUExecutionProvider"]
        )

    def __call__(self, picture: NDArray[np.uint8]) -> FloatArray:
        """Return the mean of each channel of the stem and of each layer.

        (height, width, 3) -> (channels,)
        """
        # The stem takes raw pixels, so their border is the mean colour, not black.
        padded = np.empty((len(picture) + 6, picture.shape[1] + 6, 3), dtype=np.uint8)
        padded[:] = MEAN.round()
        padded[3:-3, 3:-3] = picture
        return self._session.run(None, {"pixels": _in_squares(padded)[None]})[0][0]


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
    def calibrated(cls, name: str) -> "_Value":
        low, high = RANGES[name]
        step = (high - low) / 255
        return cls(name, step, round(-low / step))

    @property
    def scale(self) -> tuple[np.float32, np.uint8]:
        return np.float32(self.step), np.uint8(self.zero)


class _Graph:
    """A ReLU needs no node: a value whose range starts at 0 is clipped there."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def node(self, kind: str, name: str, *inputs: Any, **attributes: Any) -> str:
        """Add an operation on named values and on arrays."""
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.constants.append(
                    numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}")
                )
            names.append(value if isinstance(value, str) else self.constants[-1].name)
        self.nodes.append(helper.make_node(kind, names, [name], **attributes))
        return name

    def convolve(self, name: str, source: _Value, layer: Convolution, padding: int) -> _Value:
        out, (weight, steps) = _Value.calibrated(name), _rounded(layer.weight)
        self.node(
            "QLinearConv",
            name,
            *(source.name, *source.scale),
            *(weight, steps.astype(np.float32), np.zeros(len(steps), np.int8)),
            *out.scale,
            (layer.bias / (source.step * steps)).round().astype(np.int32),
            strides=[layer.stride] * 2,
            pads=[padding] * 4,
        )
        return out

    def add(self, name: str, one: _Value, other: _Value) -> _Value:
        out = _Value.calibrated(name)
        inputs = (one.name, *one.scale, other.name, *other.scale, *out.scale)
        self.node("QLinearAdd", name, *inputs, domain="com.microsoft")
        return out

    def channel_means(self, maps: _Value) -> str:
        last = self.node("Transpose", f"{maps.name}.last", maps.name, perm=[0, 2, 3, 1])
        floats = self.node("DequantizeLinear", f"{maps.name}.float", last, *maps.scale)
        return self.node("ReduceMean", f"{maps.name}.mean", floats, axes=[1, 2], keepdims=0)


def _rounded(weight: FloatArray) -> tuple[NDArray[np.int8], FloatArray]:
    """Return whole weights, and each output channel's step.

    Neighbouring inputs are alike, so an error in a kernel's sum does the most harm. Keeping the
    sums leaves a quarter of the error of plain rounding in the last layer.
    """
    steps = (np.abs(weight).max((1, 2, 3)) / (_LARGEST_WEIGHT - 1)).clip(_LEAST_STEP)
    exact = weight.reshape(*weight.shape[:2], -1) / steps[:, None, None]
    sums = _round_to_total(exact.sum(2), exact.sum((1, 2)).round())
    return _round_to_total(exact, sums).astype(np.int8).reshape(weight.shape), steps


def _round_to_total(values: FloatArray, totals: FloatArray) -> FloatArray:
    """Round along the last axis, and the nearest misses the other way until the total is met."""
    whole = values.round()
    missing = (totals - whole.sum(-1)).astype(np.int16)[..., None]
    costs = (whole - values) * np.sign(missing)
    dearest = np.take_along_axis(np.sort(costs), (np.abs(missing) - 1).clip(0), -1)
    return whole + np.sign(missing) * (costs <= dearest)


def _model(weights: Mapping[str, FloatArray]) -> onnx.ModelProto:
    graph, (stem, blocks) = _Graph(), convolutions(weights)
    # The 7 x 7 kernel, with a stride of 2, becomes a 4 x 4 kernel on squares of raw pixels.
    kernel = np.pad(stem.weight.transpose(0, 2, 3, 1) / SPREAD, [(0, 0), (0, 1), (0, 1), (0, 0)])
    kernel = _in_squares(kernel).transpose(0, 3, 1, 2)
    whole, steps = _rounded(kernel)
    stem = Convolution(kernel, stem.bias - steps * (whole.sum((2, 3)) @ np.tile(MEAN, 4)), 1)

    pixels = _Value(graph.node("Transpose", "planes", "pixels", perm=[0, 3, 1, 2]), 1, 0)
    out = graph.convolve("stem", pixels, stem, padding=0)
    pool = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    out = out._replace(name=graph.node("MaxPool", "pool", out.name, **pool))
    stages = [out]
    for number, (first, second, shortcut) in enumerate(blocks):
        inner = graph.convolve(f"{number}.first", out, first, padding=1)
        change = graph.convolve(f"{number}.second", inner, second, padding=1)
        if shortcut:
            out = graph.convolve(f"{number}.shortcut", out, shortcut, padding=0)
        out = graph.add(f"{number}.out", out, change)
        if number % 2:
            stages.append(out)
    graph.node("Concat", "vector", *map(graph.channel_means, stages), axis=1)

    ends = (
        [helper.make_tensor_value_info("pixels", TensorProto.UINT8, [1, "height", "width", 12])],
        [helper.make_tensor_value_info("vector", TensorProto.FLOAT, [1, "channels"])],
    )
    return helper.make_model(
        helper.make_graph(graph.nodes, "resnet18", *ends, graph.constants),
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)],
        ir_version=8,
    )
