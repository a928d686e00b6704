"""The strong baseline that needs no training."""

from puelvis.core.settings import Settings
from puelvis.data.split import Train
from puelvis.geometry.style import whitening_for
from puelvis.models.base import Scorer
from puelvis.models.formulas import CentroidFormula


class Centroid(CentroidFormula, Scorer):
    """The cosine to the mean of the user's photos, after whitening."""

    loss = None
    space = {}

    def __init__(self, users: int, features: int, settings: Settings) -> None:
        super().__init__(users, features, settings)
        self.whitening = whitening_for(features, settings.stages)

    def prepare(self, train: Train) -> None:
        self.whitening.fit(train)
