"""The projection of an encoder's vectors to embeddings."""

import numpy as np
import pytest

from puelvis.data.features import Features
from puelvis.geometry.projection import Projection, similarity


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e9, 0), (-1, 0), (1, -50)])
def test_embeddings_ignore_the_features_units(scale, shift):
    rng, photos = np.random.default_rng(0), np.arange(400)
    vectors = (rng.normal(size=(400, 20)) @ rng.normal(size=(20, 20))).astype(np.float32)

    def similarities(matrix):
        projection = Projection.fit(Features(matrix, photos), photos % 4, photos, photos)
        return similarity(projection.of(matrix), projection.of(matrix[:9]))

    assert similarities(vectors * scale + shift) == pytest.approx(similarities(vectors), abs=0.01)


def test_content_comes_from_the_last_stage_alone():
    rng, photos = np.random.default_rng(0), np.arange(200)
    vectors = rng.random((200, 24), np.float32)
    vectors[1, 8:] = vectors[0, 8:]
    projection = Projection.fit(Features(vectors, photos, (8, 16)), photos % 4, photos, photos)
    first, second = embeddings = projection.of(vectors[:2])
    assert np.allclose(*projection.content(embeddings)) and first @ second < projection.same_shot
