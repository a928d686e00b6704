"""The first SigLIP's image tower in torch, from weights as `transformers` names them."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

WIDTH, SIDE = 768, 224
_HEADS, _LAYERS, _PATCH = 12, 12, 16
_GELU_SLOPE = torch.tensor(math.sqrt(8 / math.pi))

Weights = Mapping[str, Tensor]


def fastest_type(device: torch.device) -> torch.dtype:
    """Return the type to multiply in. A narrow one is slow without its own instructions."""
    if device.type == "cuda":
        return torch.float16
    return torch.int8 if torch.cpu.get_capabilities().get("avx512_vnni") else torch.float32


class ImageTower:
    def __init__(self, weights: Weights, dtype: torch.dtype, depths: Sequence[int]) -> None:
        self._weights, self._layers = _split(weights, dtype)
        self._depths = depths

    def __call__(self, pictures: Tensor) -> list[Tensor]:
        """Return the mean patch after each of `depths` layers, and then the text-aligned vector.

        (photos, 3, SIDE, SIDE), from -1 to 1 -> stages of (photos, WIDTH)
        """
        weights, stages = self._weights, []
        projection = _affine(weights, "embeddings.patch_embedding")
        patches = functional.conv2d(pictures, *projection, stride=_PATCH).flatten(2).mT
        tokens = patches.contiguous() + weights["embeddings.position_embedding.weight"]
        for depth, layer in enumerate(self._layers, 1):
            tokens = layer(tokens)
            if depth in self._depths:
                # Without the norm, a few tokens with huge values would decide the mean.
                stages.append(_norm(tokens).mean(1))
        pooled = self._pooled(_norm(tokens, *_affine(weights, "post_layernorm")))
        hidden = _norm(pooled, *_affine(weights, "head.layernorm"))
        hidden = _gelu(functional.linear(hidden, *_affine(weights, "head.mlp.fc1")))
        vector = pooled + functional.linear(hidden, *_affine(weights, "head.mlp.fc2"))
        return [*stages, functional.normalize(vector)]

    def _pooled(self, tokens: Tensor) -> Tensor:
        """Attend from one fixed query, so that no token needs a key or a value of its own.

        (photos, tokens, WIDTH) -> (photos, WIDTH)
        """
        weights = self._weights
        query, key, value = weights["head.attention.in_proj_weight"].view(3, _HEADS, -1, WIDTH)
        query_bias, _, value_bias = weights["head.attention.in_proj_bias"].view(3, _HEADS, -1)
        probe = query @ weights["head.probe"].flatten() + query_bias
        sought = torch.einsum("hd,hdw->hw", probe, key) / math.sqrt(probe.shape[1])
        attended = (sought @ tokens.mT).softmax(2) @ tokens
        values = torch.einsum("nhw,hdw->nhd", attended, value) + value_bias
        return functional.linear(values.flatten(1), *_affine(weights, "head.attention.out_proj"))


class _Layer:
    def __init__(self, weights: Weights, name: str, dtype: torch.dtype) -> None:
        def linear(*parts: str) -> _Linear:
            weight, bias = zip(*(_affine(weights, f"{name}.{part}") for part in parts), strict=True)
            return _Linear(torch.cat(weight), torch.cat(bias), dtype)

        self._norms = [_affine(weights, f"{name}.layer_norm{number}") for number in (1, 2)]
        self._heads = linear("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
        self._out = linear("self_attn.out_proj")
        self._up, self._down = linear("mlp.fc1"), linear("mlp.fc2")

    def __call__(self, tokens: Tensor) -> Tensor:
        """The tokens stay in float32, and only their changes are computed in a narrow type."""
        heads = self._heads(_norm(tokens, *self._norms[0])).unflatten(2, (3, _HEADS, -1))
        attended = functional.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4))
        tokens = tokens + self._out(attended.transpose(1, 2).flatten(2))
        return tokens + self._down(_gelu(self._up(_norm(tokens, *self._norms[1]))))


class _Linear:
    def __init__(self, weight: Tensor, bias: Tensor, dtype: torch.dtype) -> None:
        if dtype == torch.int8:
            (self._weight, self._steps), self._bias = _in_bytes(weight), bias
        else:
            self._weight, self._bias = weight.to(dtype), bias.to(dtype)

    def __call__(self, inputs: Tensor) -> Tensor:
        if self._weight.dtype != torch.int8:
            return functional.linear(inputs.to(self._weight.dtype), self._weight, self._bias)
        whole, steps = _in_bytes(inputs.flatten(0, 1))
        sums = torch._int_mm(whole, self._weight.T).float().mul_(steps)
        torch.addcmul(self._bias, sums, self._steps.T, out=sums)
        return sums.unflatten(0, inputs.shape[:2])


def _in_bytes(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each row has its own step, so a photo's vector depends on no other photo of its batch."""
    largest = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True))
    steps = largest.clamp_(min=1e-12) / 127
    return (rows / steps).round_().to(torch.int8), steps


def _split(weights: Weights, dtype: torch.dtype) -> tuple[Weights, list[_Layer]]:
    """Return the weights outside the layers, and the layers."""
    others = {name: weight for name, weight in weights.items() if not name.startswith("encoder.")}
    # Rounded to bytes, the first layer alone would cause two thirds of the error.
    types = [torch.float32] + [dtype] * (_LAYERS - 1)
    return others, [_Layer(weights, f"encoder.layers.{n}", kind) for n, kind in enumerate(types)]


def _affine(weights: Weights, name: str) -> tuple[Tensor, Tensor]:
    return weights[f"{name}.weight"], weights[f"{name}.bias"]


def _norm(tokens: Tensor, gain: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
    return functional.layer_norm(tokens, (WIDTH,), gain, bias, eps=1e-6)


def _gelu(inputs: Tensor) -> Tensor:
    """GELU's tanh form. A CPU computes it twice as fast through a sigmoid."""
    if inputs.dtype != torch.float32 or not inputs.is_cpu:
        return functional.gelu(inputs, approximate="tanh")
    slopes = torch.addcmul(_GELU_SLOPE, inputs, inputs, value=0.044715 * float(_GELU_SLOPE))
    return slopes.mul_(inputs).sigmoid_().mul_(inputs)
