"""The sampler and the loss that docs/pu.md tries against the paper's rule."""

import runpy

import numpy as np
import pandas as pd
import pytest
import torch
from builders import all_of, dataset_of, random_vectors, triads
from processes import ROOT
from torch.nn.functional import binary_cross_entropy_with_logits

from puelvis.core.settings import Settings
from puelvis.models.losses import BCE

DENSITY = runpy.run_path(str(ROOT / "experiments/figures/density.py"))
SoftBCE = DENSITY["SoftBCE"]


def fitted(train, **settings):
    sampler = DENSITY["DensityPU"](Settings())
    vars(sampler).update(settings)
    sampler.fit(train)
    return sampler


def test_a_draws_label_is_one_minus_its_weight():
    torch.manual_seed(0)
    positive, negative, weights = torch.randn(6), torch.randn(6, 4), torch.rand(6, 4)
    weights[:, 3] = 0  # Masked.
    scores = torch.cat([positive.repeat(3), negative[:, :3].flatten()])
    labels = torch.cat([torch.ones(18), 1 - weights[:, :3].flatten()])
    expected = binary_cross_entropy_with_logits(scores, labels)
    torch.testing.assert_close(SoftBCE()(positive, negative, weights), expected)

    plain = weights.ceil()
    torch.testing.assert_close(*(loss()(positive, negative, plain) for loss in (SoftBCE, BCE)))


def test_density_weights_follow_style_density_and_history():
    """Three subjects of 200, 30 and 30 photos. The users "a" and "b" take only the second."""
    subject = np.repeat([1, 1, 0, 1, 2], [2, 20, 200, 8, 30])
    users = ["a"] * 2 + ["b"] * 20 + [f"c{n}" for n in range(238)]
    vectors = np.eye(3, 12)[subject] + random_vectors(260) / 4
    train = all_of(dataset_of(triads(users, np.arange(260) % 7), vectors))

    def liked(user, **settings):
        weights = fitted(train, **settings).weights(np.full(260, user), train.photos)
        return pd.Series(1 - weights)[22:].groupby(subject[22:]).mean()

    by_style = liked(1, density=0)
    assert by_style[1] > 2 * max(by_style[0], by_style[2])
    assert liked(1, density=3)[0] > liked(1, density=3)[2]
    sure = {"threshold": -50}
    assert (liked(0, **sure)[0], liked(1, **sure)[0]) == pytest.approx((5 / 6, 5 / 24))


def test_copies_of_a_photo_do_not_make_its_subject_dense():
    vectors = np.vstack([np.eye(1, 12).repeat(40, 0), np.eye(12)[1] + random_vectors(60)])
    train = all_of(dataset_of(triads(range(100), ["i"] * 100), vectors))
    sampler = fitted(train, density=100)
    weights = sampler.weights(np.full(100, 99), train.photos)
    assert weights[:40].min() > weights[40:].mean()
