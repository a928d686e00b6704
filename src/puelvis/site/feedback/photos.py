"""What learning and judging need to know of a model's photos."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.site.picks.index import shown

if TYPE_CHECKING:
    from puelvis.site.model.model import SavedModel

_SAMPLE = 2048
_LEADING_AXES, _DETAIL = 4, 0.5


def places_of(model: "SavedModel", keys: IntArray) -> IntArray:
    """Return each photo's place in the catalogue, or -1. `keys` are hashes of their ids."""
    wanted, distinct = pd.factorize(np.asarray(keys, np.uint64))
    found = pd.Index(distinct).get_indexer(model.catalogue["key"].to_numpy())
    places = np.full(len(distinct), -1)
    places[found[found >= 0]] = np.flatnonzero(found >= 0)
    return places[wanted]


def is_showable(model: "SavedModel") -> BoolArray:
    """Mark the photos that moderation allows and that have no flaw."""
    return shown(model.catalogue) & (model.catalogue["flaw"] == "").to_numpy()


def axis_weights(model: "SavedModel") -> FloatArray:
    """Return a factor for each axis of the embeddings, under which their variances add up to 1.

    The embeddings are whitened. A taste is likelier to lie along the axes that came first, so a
    hundred choices go much further if those count for more.
    """
    if model.projection is None or model.embeddings is None:
        return np.zeros(0, np.float32)
    width, content = model.embeddings.shape[1], model.projection.content_width
    ranks = np.append(np.arange(content), np.arange(width - content))
    shares = np.where(np.arange(width) < content, 1, _DETAIL) / (ranks + _LEADING_AXES)
    sample = model.embeddings[:: max(len(model.embeddings) // _SAMPLE, 1)]
    return np.sqrt(shares / shares.sum() / (sample.var(0) + 1e-3 / width)).astype(np.float32)
