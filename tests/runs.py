"""A toy dataset, and a quick training on it."""

import pytest
from builders import dataset_of, random_triads, write_dataset

import puelvis

TOY = dataset_of(random_triads(0))


def train(dataset=TOY, **settings):
    small = {"model": "mf-elvis", "dim": 8, "epochs": 1, "min_user_photos": 1, "track": False}
    return puelvis.train(dataset, **small | settings)


@pytest.fixture
def toy():
    """The same photos in a folder."""
    return write_dataset("toy", random_triads(0))
