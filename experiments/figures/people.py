"""What the scripts on photos of people share: DETR's labels, and the photos that fit no head."""

from pathlib import Path

import numpy as np
import pandas as pd

from puelvis import Dataset
from puelvis.core.arrays import hash_order

MAINLY = 0.25
"""The least share of a picture that a person's box covers."""


def mainly_a_person(labels: Path) -> pd.Series:
    """Read the table of `label_people.py`."""
    return pd.read_csv(labels, index_col="photo")["person"] >= MAINLY


def held_out(snacks: Dataset) -> pd.Index:
    """Return the photos of a fifth of the users."""
    users = hash_order(snacks.user_ids.to_numpy(object))[: len(snacks.user_ids) // 5]
    return snacks.photo_ids[np.isin(snacks.user, users)]
