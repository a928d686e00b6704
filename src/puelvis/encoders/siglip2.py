"""SigLIP 2 on onnxruntime: its image tower in int8 on 81 patches, and its text tower.

The weights have the names that `transformers` gives. The first SigLIP's text tower is the same.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from puelvis.core.arrays import FloatArray
from puelvis.encoders.graph import LARGEST_WEIGHT, Graph

WIDTH, _HEADS, _LAYERS, _PATCH, _TRAINED_GRID = 768, 12, 12, 16, 14
POSITIONS = [0, 2, 3, 5, 6, 8, 10, 11, 13]
"""The trained rows and columns that our 9 x 9 patches stand in.

The network keeps notes on the whole picture in the last patch of rows 0 and 3. Interpolated
positions, or any choice without those two, lose much of what it knows.
"""
SIDE = _PATCH * len(POSITIONS)
CALIBRATION = Path(__file__).with_name("siglip2.safetensors")
"""What the inputs of the int8 products are like, from experiments/figures/calibrate_encoder.py.

It is part of what the encoder's name stands for: another calibration needs another name.
"""

Arrays = Mapping[str, np.ndarray]


class ImageTower:
    """Without a calibration, it computes in floats."""

    def __init__(self, weights: Arrays, calibration: Arrays, depths: Sequence[int]) -> None:
        graph, vector = image_graph(weights, calibration, depths)
        self._network = graph.compile(np.uint8, ["photos", SIDE, SIDE, 3], vector)

    def __call__(self, pictures: NDArray[np.uint8]) -> FloatArray:
        """Return the mean patch after each of `depths` layers, and then the text-aligned vector."""
        return self._network(pictures)[0].reshape(len(pictures), -1)


class TextTower:
    def __init__(self, weights: Arrays) -> None:
        graph = Transformer(weights, {})
        tokens = graph.node("Add", "input", weights["embeddings.position_embedding.weight"])
        for number in range(_LAYERS):
            tokens = graph.layer(f"encoder.layers.{number}", tokens)
        last = graph.norm("final_layer_norm", graph.node("Gather", tokens, -1, axis=1))
        vector = graph.node("LpNormalization", graph.linear(last, *graph.affine("head")))
        self._network = graph.compile(np.float32, [1, "tokens", WIDTH], vector, copy=False)

    def __call__(self, tokens: FloatArray) -> FloatArray:
        """One text's embedded tokens (tokens, WIDTH) -> a unit vector (WIDTH,)"""
        return self._network(tokens[None])[0][0]


def image_graph(
    weights: Arrays, calibration: Arrays, depths: Sequence[int]
) -> tuple["Transformer", str]:
    graph, stages = Transformer(weights, calibration), []
    tokens = graph.patches("input")
    for depth in range(1, _LAYERS + 1):
        tokens = graph.layer(f"encoder.layers.{depth - 1}", tokens)
        if depth in depths:
            # Without the norm, a few tokens with huge values would decide the mean.
            gains = np.ones(WIDTH, np.float32)
            normed = graph.node("LayerNormalization", tokens, gains, epsilon=1e-6)
            stages.append(graph.node_per_photo("ReduceMean", normed, axes=[0]))
    stages.append(graph.node("LpNormalization", graph.pooled(tokens)))
    return graph, graph.node("Concat", *stages, axis=1)


class Transformer(Graph):
    """A product is in int8 where the calibration knows its input, and otherwise in floats."""

    def __init__(self, weights: Arrays, calibration: Arrays) -> None:
        super().__init__()
        self._weights, self._calibration = weights, calibration

    def patches(self, pictures: str) -> str:
        """(photos, SIDE, SIDE, 3) -> (photos, patches, WIDTH)"""
        grid = len(POSITIONS)
        squares = self.node("Reshape", pictures, [-1, _PATCH, grid, 3 * _PATCH])
        squares = self.node("Transpose", squares, perm=[0, 2, 1, 3])
        rows = self.node("Reshape", squares, [-1, grid**2, 3 * _PATCH**2])
        pixels = self.node("Cast", rows, to=1)
        kernel, bias = self.affine("embeddings.patch_embedding")
        kernel = kernel.transpose(0, 2, 3, 1).reshape(WIDTH, -1)
        trained = np.add.outer(_TRAINED_GRID * np.array(POSITIONS), POSITIONS).ravel()
        positions = self._weights["embeddings.position_embedding.weight"][trained]
        # The kernel expects levels from -1 to 1.
        return self.linear(pixels, kernel / 127.5, bias - kernel.sum(1) + positions)

    def layer(self, name: str, tokens: str) -> str:
        normed = self.norm(f"{name}.layer_norm1", tokens)
        parts = (self.linear(normed, *self.affine(f"{name}.self_attn.{p}_proj")) for p in "qkv")
        tokens = self.node("Add", tokens, self._attention(f"{name}.self_attn", *parts))
        change = self._perceptron(f"{name}.mlp", self.norm(f"{name}.layer_norm2", tokens))
        return self.node("Add", tokens, change)

    def pooled(self, tokens: str) -> str:
        """Attend from one learnt query. (photos, tokens, WIDTH) -> (photos, 1, WIDTH)"""
        normed = self.norm("post_layernorm", tokens)
        weights = np.split(self._weights["head.attention.in_proj_weight"], 3)
        biases = np.split(self._weights["head.attention.in_proj_bias"], 3)
        query = self._weights["head.probe"] @ weights[0].T + biases[0]
        one_token = self.node("Gather", tokens, [0], axis=1)
        queries = self.node("Expand", query, self.node("Shape", one_token))
        keys, values = (self.linear(normed, weights[part], biases[part]) for part in (1, 2))
        pooled = self._attention("head.attention", queries, keys, values)
        change = self._perceptron("head.mlp", self.norm("head.layernorm", pooled))
        return self.node("Add", pooled, change)

    def _attention(self, name: str, *query_key_value: str) -> str:
        attended = self.node("MultiHeadAttention", *query_key_value, name=name, num_heads=_HEADS)
        return self.linear(attended, *self.affine(f"{name}.out_proj"))

    def _perceptron(self, name: str, inputs: str) -> str:
        """A few neurons grow a thousand times as large as the rest, and so stay in floats."""
        (up, up_bias), (down, down_bias) = self.affine(f"{name}.fc1"), self.affine(f"{name}.fc2")
        if (outliers := self._calibration.get(f"{name}/outliers")) is None:
            hidden = self.node("FastGelu", self.linear(inputs, up, up_bias), name=name)
            return self.linear(hidden, down, down_bias)
        is_rest = ~np.isin(np.arange(len(up)), outliers)
        hidden = self.linear(inputs, up * is_rest[:, None], up_bias * is_rest)
        change = self.linear(self.node("FastGelu", hidden, name=name), down * is_rest, down_bias)
        hidden = self.node("MatMul", inputs, (up[outliers] * self._scale(inputs)).T)
        hidden = self.node("FastGelu", hidden, up_bias[outliers])
        return self.node("Add", change, self.node("MatMul", hidden, down[:, outliers].T))

    def norm(self, name: str, tokens: str) -> str:
        """Wide channels are narrowed here and widened in the weights, as in SmoothQuant."""
        gain, bias = (part / self._scale(name) for part in self.affine(name))
        return self.node("LayerNormalization", tokens, gain, bias, name=name, epsilon=1e-6)

    def linear(self, inputs: str, weight: FloatArray, bias: FloatArray) -> str:
        if (mean := self._calibration.get(f"{inputs}/mean")) is None:
            return self.node("Add", self.node("FusedMatMul", inputs, weight, transB=1), bias)
        weight, mean = weight * self._scale(inputs), mean / self._scale(inputs)
        steps = np.abs(weight).max(1).clip(1e-12) / LARGEST_WEIGHT
        whole = np.rint(weight / steps[:, None])
        # The bias takes up what rounding changes for the mean input.
        bias = bias + weight @ mean - steps * (whole @ mean)
        # The inputs of one product share a step, which must not tie a batch's photos together.
        operands = whole.astype(np.int8).T, steps, "", bias
        return self.node_per_photo("DynamicQuantizeMatMul", inputs, *operands)

    def affine(self, name: str) -> tuple[FloatArray, FloatArray]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]

    def _scale(self, name: str) -> FloatArray:
        return np.asarray(self._calibration.get(f"{name}/scale", 1), np.float32)
