"""ResNet-18 as a list of plain convolutions, which both runtimes are built from."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from puelvis.core.arrays import FloatArray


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

    def folded(convolution: str, norm: str, stride: int) -> Convolution:
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        bias = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
        weight = weights[f"{convolution}.weight"] * gain[:, None, None, None]
        return Convolution(weight, bias, stride)

    def block(name: str, stride: int) -> Block:
        return Block(
            folded(f"{name}.conv1", f"{name}.bn1", stride),
            folded(f"{name}.conv2", f"{name}.bn2", 1),
            folded(f"{name}.downsample.0", f"{name}.downsample.1", 2) if stride == 2 else None,
        )

    return folded("conv1", "bn1", 2), [
        block(f"layer{layer}.{number}", 2 if layer > 1 and number == 0 else 1)
        for layer in (1, 2, 3, 4)
        for number in (0, 1)
    ]
