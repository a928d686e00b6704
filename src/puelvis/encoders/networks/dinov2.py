"""DINOv2-small, a vision transformer, from weights under the names that `transformers` gives."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

WIDTH, _HEADS, _LAYERS, _PATCH = 384, 6, 12, 14


class Dinov2:
    def __init__(self, weights: Mapping[str, Tensor], side: int, depths: Sequence[int]) -> None:
        self._weights, self._depths = weights, depths
        positions = weights["embeddings.position_embeddings"]
        grid = positions[:, 1:].mT.unflatten(2, (37, 37))  # It was trained on 518 pixels.
        grid = functional.interpolate(grid, size=side // _PATCH, mode="bicubic")
        self._positions = torch.cat([positions[:, :1], grid.flatten(2).mT], 1)

    def __call__(self, pictures: Tensor) -> list[Tensor]:
        """Return the mean patch after each of `depths` layers, and then the final class token.

        (photos, 3, side, side) -> stages of (photos, WIDTH)
        """
        projection = self._affine("embeddings.patch_embeddings.projection")
        patches = functional.conv2d(pictures, *projection, stride=_PATCH).flatten(2).mT
        first = self._weights["embeddings.cls_token"].expand(len(pictures), 1, WIDTH)
        tokens, stages = torch.cat([first, patches], 1) + self._positions, []
        for depth in range(1, _LAYERS + 1):
            # Only the class token is read after the last layer, so the patches can stop there.
            wanted = 1 if depth == _LAYERS else tokens.shape[1]
            tokens = self._layer(f"encoder.layer.{depth - 1}", tokens, wanted)
            if depth in self._depths:
                stages.append(tokens[:, 1:].mean(1))
        return [*stages, self._norm("layernorm", tokens[:, 0])]

    def _layer(self, name: str, tokens: Tensor, wanted: int) -> Tensor:
        def heads(part: str, inputs: Tensor) -> Tensor:
            projected = self._linear(f"{name}.attention.attention.{part}", inputs)
            return projected.unflatten(2, (_HEADS, -1)).transpose(1, 2)

        normed = self._norm(f"{name}.norm1", tokens)
        attended = functional.scaled_dot_product_attention(
            heads("query", normed[:, :wanted]), heads("key", normed), heads("value", normed)
        )
        change = self._linear(f"{name}.attention.output.dense", attended.transpose(1, 2).flatten(2))
        tokens = tokens[:, :wanted].addcmul(change, self._weights[f"{name}.layer_scale1.lambda1"])
        hidden = self._linear(f"{name}.mlp.fc1", self._norm(f"{name}.norm2", tokens))
        change = self._linear(f"{name}.mlp.fc2", functional.gelu(hidden))
        return tokens.addcmul(change, self._weights[f"{name}.layer_scale2.lambda1"])

    def _affine(self, name: str) -> tuple[Tensor, Tensor]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]

    def _linear(self, name: str, inputs: Tensor) -> Tensor:
        return functional.linear(inputs, *self._affine(name))

    def _norm(self, name: str, tokens: Tensor) -> Tensor:
        return functional.layer_norm(tokens, (WIDTH,), *self._affine(name), eps=1e-6)
