"""The operations that a training step spends its time in, arranged for a CPU.

Each equals the plain expression in its docstring, which tests/models/test_kernels.py checks.
"""

import time
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, backends, nn
from torch.nn import functional

from puelvis.core.arrays import IntArray
from puelvis.core.errors import log

_HAS_ONEDNN = backends.cpu.get_cpu_capability() == "AVX512" and backends.mkldnn.is_available()
_WORTH_ONEDNN = 2**24
"""Multiplications in a product, from which oneDNN repays the copies that it needs."""
_CELLS_IN_CACHE = 2**17
_BITS = 2**24
"""`torch.rand` divides a whole number below this by it."""
_FAR = 3e4
"""Beyond any unit's input, and within the range of float16."""

relu, gelu, detach = torch.relu_, functional.gelu, torch.detach


def keep_mask(like: Tensor, rate: float) -> Tensor:
    """Return `torch.rand_like(like) >= rate` as ones and zeros, in about half the time."""
    drawn = torch.empty(like.shape, dtype=torch.int32, device=like.device).random_()
    return drawn.bitwise_and_(_BITS - 1).float().ge_(rate * _BITS)


def dropout(values: Tensor, rate: float) -> Tensor:
    """Dropout from uniform numbers, which a CPU draws several times faster than Bernoulli's."""
    return values * keep_mask(values, rate).div_(1 - rate) if rate else values


def linear(values: Tensor, weight: Tensor, centre: Tensor | None = None) -> Tensor:
    """Return (values - centre) @ weight.T, in the type of `values` also under autocast.

    In training, a large product goes to oneDNN, which uses AVX-512 on AMD's processors too.
    """
    is_large = len(values) * weight.numel() >= _WORTH_ONEDNN
    suits_onednn = _HAS_ONEDNN and values.is_cpu and values.dtype == torch.float32
    if suits_onednn and torch.is_grad_enabled() and is_large:
        return _PaddedLinear.apply(values, weight, centre)
    centred = values if centre is None else values - centre
    if is_large:
        return functional.linear(centred, weight).to(values.dtype)
    with torch.autocast(values.device.type, enabled=False):  # The casts would cost the gain.
        return functional.linear(centred, weight)


def standardised_linear(values: Tensor, mean: Tensor, spread: Tensor, layer: nn.Linear) -> Tensor:
    """Return layer((values - mean) / spread). It scales the narrow output, not the wide input."""
    return layer.bias.add(linear(values, layer.weight, mean), alpha=1 / float(spread))


def dots(candidates: Tensor, weights: Tensor) -> Tensor:
    """Return the dot products of (batch, candidates, width) with their row of (batch, width)."""
    with torch.autocast(candidates.device.type, enabled=False):
        return _Dots.apply(candidates, weights)


def elvis_head(
    photos: Tensor, rows: Tensor, users: Tensor, output: nn.Linear, rate: float
) -> Tensor:
    """Return output(dropout(relu(photos[rows] + users[:, None]))), with one mask for each user."""
    if rate:  # A unit that is pushed far below the ReLU's zero is dropped.
        users = users.add(keep_mask(users, rate).sub_(1), alpha=_FAR)
    return rectified_dots(photos, rows, users, output.weight[0] / (1 - rate)) + output.bias


def rectified_dots(photos: Tensor, rows: Tensor, shifts: Tensor, weight: Tensor) -> Tensor:
    """Return relu(photos[rows] + shifts[:, None]) @ weight, on a CPU.

    Shapes: (photos, width), (batch, candidates), (batch, width) and (width,). Negatives are drawn
    with replacement, and a pair that recurs in its row is computed once.
    """
    pairs, places = _distinct_pairs(rows.numpy(), len(photos))
    with torch.autocast("cpu", enabled=False):
        scores = _RectifiedSums.apply(torch.cat([photos, shifts]), pairs, weight)
    return scores.gather(0, torch.from_numpy(places)).view(rows.shape)


def check_precision(device: str) -> None:
    """Warn where products in bfloat16 are no faster than in float32."""
    if device == "cuda":
        pays = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        pays = _product_seconds("bfloat16") < _product_seconds("float32")
    if not pays:
        log.warning(
            f"This {'GPU' if device == 'cuda' else 'CPU'} has no fast bfloat16, so "
            "--precision bf16-mixed is slower here than the default. Leave it out."
        )


@cache
def _product_seconds(dtype: str) -> float:
    """A processor's flags do not say whether this build of PyTorch makes use of them."""
    matrix, times = torch.ones(384, 384, dtype=getattr(torch, dtype)), []
    for _ in range(6):
        start = time.perf_counter()
        matrix @ matrix.T
        times.append(time.perf_counter() - start)
    return min(times)


class _PaddedLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, weight: Tensor, centre: Tensor | None) -> Tensor:
        is_mixed = torch.is_autocast_enabled("cpu")
        dtype = torch.get_autocast_dtype("cpu") if is_mixed else values.dtype
        padded = _padded(values, dtype, centre)
        context.save_for_backward(padded, weight := weight.to(dtype).contiguous())
        return _product(padded, weight)[: len(values)].float()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor, None]:
        (values, weight), (gradient,) = context.saved_tensors, gradients
        padded, of_values = _padded(gradient, values.dtype), None
        if context.needs_input_grad[0]:
            of_values = _product(padded, weight.T)[: len(gradient)]
        return of_values, _product(padded.T, values.T), None


def _padded(values: Tensor, dtype: torch.dtype, centre: Tensor | None = None) -> Tensor:
    """Round the rows up to one of few sizes, since oneDNN compiles a kernel for each new shape."""
    rows = len(values)
    more = -rows % 2 ** max(rows.bit_length() - 6, 3)
    padded = values.new_empty(rows + more, values.shape[1], dtype=dtype)
    padded[rows:] = 0
    if centre is None:
        padded[:rows] = values
    else:
        torch.sub(values, centre, out=padded[:rows])
    return padded


def _product(left: Tensor, right: Tensor) -> Tensor:
    """Return left @ right.T. Types of 16 bits go to oneDNN by themselves."""
    if left.dtype != torch.float32:
        return left @ right.T
    return torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")


class _Dots(torch.autograd.Function):
    """Autograd's own backward builds transposed copies, which took most of a step."""

    @staticmethod
    def forward(context: Any, candidates: Tensor, weights: Tensor) -> Tensor:
        context.save_for_backward(candidates, weights)
        return (weights[:, None] @ candidates.mT).squeeze(1)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        (candidates, weights), (gradient,) = context.saved_tensors, gradients
        return gradient[..., None] * weights[:, None], (gradient[:, None] @ candidates).squeeze(1)


class _RectifiedSums(torch.autograd.Function):
    """relu(table[pairs].sum(1)) @ weight. The hidden layer is by far a step's largest tensor."""

    @staticmethod
    def forward(context: Any, table: Tensor, pairs: IntArray, weight: Tensor) -> Tensor:
        hidden = functional.embedding_bag(torch.from_numpy(pairs), table, mode="sum")
        scores = []
        for part in hidden.split(max(_CELLS_IN_CACHE // len(weight), 1)):
            scores.append(part.relu_() @ weight)
            part.gt_(0)  # Which units are active is all that the gradients need.
        context.save_for_backward(table, hidden, weight)
        context.pairs = pairs
        return torch.cat(scores)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, Tensor]:
        (table, active, weight), (gradient,) = context.saved_tensors, gradients
        ends = context.pairs.ravel().astype(np.min_scalar_type(len(table)))  # 16 bits sort faster.
        pairs = torch.from_numpy(np.argsort(ends, kind="stable") >> 1)
        sizes = torch.from_numpy(np.bincount(ends, minlength=len(table)))
        factors = gradient.take(pairs)
        sums = functional.embedding_bag(
            pairs, active, sizes.cumsum(0) - sizes, mode="sum", per_sample_weights=factors
        )
        of_weight = (sums * table).sum(0)
        return sums.mul_(weight), None, of_weight


def _distinct_pairs(rows: IntArray, photos: int) -> tuple[IntArray, IntArray]:
    """Return each distinct (photo, photos + row), and for each cell its place among them."""
    # A cell's column rides in the low bits, since a plain sort is far quicker than argsort.
    bits = rows.shape[1].bit_length()
    ordered = np.sort(rows << bits | np.arange(rows.shape[1]), axis=1)
    photo, row = ordered >> bits, np.arange(len(rows))
    is_first = np.diff(photo, axis=1, prepend=-1) != 0
    places = np.empty(rows.size, np.int64)
    cells = (ordered & (2**bits - 1)) + row[:, None] * rows.shape[1]
    places[cells.ravel()] = is_first.cumsum() - 1
    return np.column_stack([photo[is_first], np.repeat(photos + row, is_first.sum(1))]), places
