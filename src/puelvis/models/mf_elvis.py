"""MF-ELVis (Paz-Ruza et al., arXiv 2308.01196)."""

from collections.abc import Mapping
from typing import Any, ClassVar

from puelvis.models.base import Projections
from puelvis.models.formulas import DotFormula


class MFElvis(DotFormula, Projections):
    """The dot product of ELVis's two projections."""

    defaults: ClassVar[Mapping[str, Any]] = {"max_epochs": 20}
    published: ClassVar[Mapping[str, Any] | None] = {
        "lr": 5e-4,
        "dim": 256,
        "dropout": 0.0,
        "epochs": 100,
    }
