"""Applies the maps that `style.py` fits, to NumPy arrays and torch tensors alike.

The first argument is the torch module, or its stored weights under the same names.
"""

import math
from typing import Any

from puelvis.core.arrays import Array, namespace, unit


def square_root(vectors: Array, takes_root: Array) -> Array:
    """Pooled ReLU features are bursty, like counts. Their square root evens them out."""
    return namespace(vectors).sqrt(vectors.clip(0)) if takes_root else vectors


def whiten(whitening: Any, vectors: Array) -> Array:
    return (vectors - whitening.mean) @ whitening.matrix


def whiten_stages(stages: Any, vectors: Array) -> Array:
    """Whiten each stage, give all the same length, and join them with a mean square of one."""
    parts, start = [], 0
    for whitening, takes_root in zip(stages.whitenings, stages.takes_root, strict=True):
        end = start + len(whitening.mean)
        parts.append(unit(whitening(square_root(vectors[:, start:end], takes_root))))
        start = end
    joined = namespace(vectors).concat(parts, axis=1)
    return joined * math.sqrt(joined.shape[1] / len(parts))


def mix_stages(style: Any, vectors: Array) -> Array:
    return style.stages(vectors) @ style.mixing
