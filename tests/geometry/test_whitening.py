import numpy as np
import pytest
import torch
from builders import all_of, dataset_of, random_triads, triads

from puelvis.geometry.style import Whitening


def whitened(table, vectors, **options):
    whitening = Whitening(vectors.shape[1])
    whitening.fit(all_of(dataset_of(table, vectors)), **options)
    return whitening(torch.tensor(vectors).float()).numpy()


def test_whitening_gives_unit_covariance():
    rng = np.random.default_rng(0)
    mixing = np.linalg.qr(rng.normal(size=(12, 12)))[0] * np.linspace(1, 5, 12)[:, None]
    white = whitened(random_triads(0), rng.normal(size=(240, 12)) @ mixing + 3)
    assert np.cov(white.T, bias=True) == pytest.approx(np.eye(12), abs=0.02)


@pytest.mark.parametrize("taste_is_loud", [True, False])
def test_quiet_directions_are_raised_only_where_they_tell_users_apart(taste_is_loud):
    rng = np.random.default_rng(0)
    users, items = np.arange(2000) % 200, rng.integers(40, size=2000)
    taste = rng.normal(size=(200, 4))[users] + rng.normal(size=(2000, 4))
    noise = rng.normal(size=(2000, 4)) * np.sqrt(2)
    loud, quiet = (taste, noise) if taste_is_loud else (noise, taste)
    variances = whitened(triads(users, items), np.hstack([4 * loud, quiet]), personal=True).var(0)
    # The quiet directions start at a sixteenth of the loud ones.
    ratio = variances[4:].mean() / variances[:4].mean()
    assert ratio < 0.1 if taste_is_loud else ratio > 0.7
