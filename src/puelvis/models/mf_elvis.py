"""MF-ELVis (Paz-Ruza et al., arXiv 2308.01196)."""

from puelvis.models.base import Projections
from puelvis.models.formulas import DotFormula


class MFElvis(DotFormula, Projections):
    """The dot product of ELVis's two projections."""

    defaults = {"max_epochs": 20}
    published = {"lr": 5e-4, "dim": 256, "dropout": 0.0, "epochs": 100}
