"""Scorers, one a file, and their losses. Importing this folder does not import torch."""

from typing import TYPE_CHECKING

from puelvis.core.plugins import find

if TYPE_CHECKING:
    from puelvis.models.base import Scorer

MODELS = {
    "elvis": "puelvis.models.elvis:Elvis",
    "mf-elvis": "puelvis.models.mf_elvis:MFElvis",
    "brie": "puelvis.models.brie:Brie",
    "taste": "puelvis.models.taste:Taste",
    "centroid": "puelvis.models.centroid:Centroid",
    "random": "puelvis.models.random:Random",
}


def model_class(name: str) -> "type[Scorer]":
    from puelvis.models.base import Scorer

    return find("model", name, MODELS, Scorer)
