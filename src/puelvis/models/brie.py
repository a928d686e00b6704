"""BRIE (Paz-Ruza et al., arXiv 2308.01196)."""

from puelvis.models.mf_elvis import MFElvis


class Brie(MFElvis):
    """The dot product under dropout, trained to rank."""

    loss = "bpr"
    defaults = {"dropout": 0.25, "max_epochs": 60, "redraw": True}
    published = {
        "lr": 1e-3,
        "dim": 64,
        "dropout": 0.75,
        "epochs": 15,
        "negatives": 40,
        "batch_size": 410,  # 16,384 pairs.
        "redraw": True,
        "schedule": "constant",
    }
    space = {"lr": (3e-3, 1e-3, 3e-4), "dim": (64, 128, 256), "dropout": (0.25, 0.5, 0.75)}
