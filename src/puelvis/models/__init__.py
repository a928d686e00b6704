"""Scorers, one a file, and their losses."""

from puelvis.core.plugins import find
from puelvis.models.base import Scorer
from puelvis.models.brie import Brie
from puelvis.models.centroid import Centroid
from puelvis.models.elvis import Elvis
from puelvis.models.mf_elvis import MFElvis
from puelvis.models.random import Random
from puelvis.models.taste import Taste

MODELS: dict[str, type[Scorer]] = {
    "elvis": Elvis,
    "mf-elvis": MFElvis,
    "brie": Brie,
    "taste": Taste,
    "centroid": Centroid,
    "random": Random,
}


def model_class(name: str) -> type[Scorer]:
    return find("model", name, MODELS, Scorer)
