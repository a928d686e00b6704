"""ResNet-18 in torch."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor
from torch.nn import functional

from puelvis.core.arrays import FloatArray
from puelvis.encoders.networks.resnet import Convolution, convolutions


class FloatResnet:
    def __init__(self, weights: Mapping[str, FloatArray], device: torch.device) -> None:
        def placed(convolution: Convolution) -> tuple[Tensor, Tensor, int, int]:
            weight = torch.from_numpy(convolution.weight).contiguous(
                memory_format=torch.channels_last
            )
            bias = torch.from_numpy(convolution.bias)
            return weight.to(device), bias.to(device), convolution.stride, convolution.padding

        stem, blocks = convolutions(weights)
        self._stem = placed(stem)
        self._blocks = [
            (placed(first), placed(second), shortcut and placed(shortcut))
            for first, second, shortcut in blocks
        ]

    def __call__(self, pictures: Tensor) -> list[Tensor]:
        """Return the mean of each channel of the stem and of each layer.

        (photos, 3, height, width) -> stages of (photos, channels)
        """
        wanted = {"pool", *(f"{block}.out" for block in (1, 3, 5, 7))}
        return [maps.mean((2, 3)) for name, maps in self.activations(pictures) if name in wanted]

    def activations(self, pictures: Tensor) -> Iterator[tuple[str, Tensor]]:
        """Yield the network's values, under the names that they have in the int8 network."""
        stem = functional.conv2d(pictures, *self._stem).relu_()
        yield "stem", stem
        out = functional.max_pool2d(stem, 3, stride=2, padding=1)
        yield "pool", out
        for number, (first, second, shortcut) in enumerate(self._blocks):
            inner = functional.conv2d(out, *first).relu_()
            yield f"{number}.first", inner
            change = functional.conv2d(inner, *second)
            yield f"{number}.second", change
            if shortcut:
                out = functional.conv2d(out, *shortcut)
                yield f"{number}.shortcut", out
            out = (out + change).relu_()
            yield f"{number}.out", out
