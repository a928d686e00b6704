import numpy as np
import pytest
from builders import all_of
from runs import TOY

from puelvis.geometry import vectors


@pytest.mark.parametrize("users_kept", [1, 10, 99])
def test_centroids_are_the_same_however_many_are_kept(users_kept, monkeypatch):
    train = all_of(TOY)
    monkeypatch.setattr(vectors, "_CELLS_KEPT", users_kept * train.features.width)
    users = np.random.default_rng(0).integers(len(train.by_user), size=(30, 40))
    means = np.array([train.features[train.user == n].mean(0) for n in range(len(train.by_user))])
    expected = (means / np.linalg.norm(means, axis=1, keepdims=True))[users]
    found = vectors.Centroids(train.features, train.by_user).of(users)
    np.testing.assert_allclose(found, expected, atol=1e-6)
