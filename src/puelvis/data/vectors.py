"""Takes vectors from Python, in whichever container they come."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from puelvis.core.arrays import FloatArray
from puelvis.core.errors import InputError, brief
from puelvis.data.features import check_matrix


def as_matrix(vectors: Any, rows: int, stages: Sequence[int]) -> FloatArray:
    """Return (rows, width) numbers from an array, a tensor, a DataFrame, or a list of rows."""
    try:
        is_rows = isinstance(vectors, list | tuple) or getattr(vectors, "ndim", 0) == 1
        matrix = np.array([*map(_as_array, vectors)]) if is_rows else _as_array(vectors)
        matrix = matrix.astype(float) if matrix.dtype == object else matrix
    except (ValueError, TypeError) as error:
        raise InputError(
            f"The vectors must be rows of numbers, all of one width: {brief(error)}"
        ) from error
    check_matrix(matrix, Path("vectors"))
    if len(matrix) != rows:
        raise InputError(
            f"There are {len(matrix):,} vectors, but the frame has {rows:,} rows. Vector n must "
            "belong to the n-th row."
        )
    if len(stages) and (min(stages) < 1 or sum(stages) != matrix.shape[1]):
        raise InputError(f"The stages must be widths that add up to {matrix.shape[1]}.")
    return matrix


def _as_array(values: Any) -> np.ndarray:
    # A tensor may be on a GPU, need gradients or be bfloat16. Reading data imports no torch.
    return np.asarray(values.detach().cpu().float() if hasattr(values, "detach") else values)
