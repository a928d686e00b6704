"""Which candidates a list may hold."""

from dataclasses import replace

import numpy as np
import pytest
from sites import WIDTH, photos_of, plain_site

from puelvis import Explainer
from puelvis.core.arrays import unit
from puelvis.site.picks import filters
from puelvis.site.picks.pipeline import precompute


def groups_of(embeddings, same_shot, pixels=0, turned=0, detail=slice(0)):
    count = len(embeddings)
    hashes = (np.broadcast_to(np.array(h, np.uint64), count) for h in (pixels, turned))
    embeddings = unit(np.array(embeddings, "f4"))
    photos = filters.Photos(embeddings, embeddings[:, detail], np.arange(count), *hashes)
    return filters.groups(photos, same_shot).tolist()


def test_a_photo_takes_its_near_duplicates_out_with_it():
    vectors = np.random.default_rng(0).normal(size=(7, WIDTH))[[0, 0, 2, 2, 4, 5, 6]]
    model = plain_site("aaaaaaa", [0] * 7, vectors, allowed=np.arange(7) != 4)
    among = [f"p{n}" for n in range(6)]
    assert photos_of(Explainer(model).explain("u0", "a", 9, exclude="p2", among=among)) == ["p5"]


@pytest.mark.parametrize("count", [300, 5000])
def test_groups_join_chains_of_copies_and_nothing_else(count):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(count, 64))
    for at in (100, 200):
        vectors[at : at + 100] = vectors[at - 100 : at] + 0.4 * rng.normal(size=(100, 64))
    expected = np.where(np.arange(count) < 300, np.arange(count) % 100, np.arange(count))
    assert groups_of(vectors, 0.8) == expected.tolist()


def test_lookalikes_that_differ_in_detail_are_no_copies():
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(9, 64))
    embeddings[:4] = 0
    embeddings[:2, :3] = [[1, 0.55, 0], [1, 0, 0]]  # They differ in content, as a crop does.
    embeddings[2:4, -2:] = [[1, 0.55], [1, 0]]
    assert groups_of(embeddings, 0.9)[:4] == [0, 0, 2, 2]
    assert groups_of(embeddings, 0.9, detail=slice(32, None))[:4] == [0, 0, 2, 3]


def test_a_flood_of_copies_is_one_group():
    assert not any(groups_of(np.ones((2500, 4)), 0.9))


def test_a_pixel_hash_joins_only_what_is_also_similar_but_a_turned_one_anything():
    embeddings = [[1, 0, 0], [1, 1, 0], [0, 0, 1], [1, -1, 0]]
    assert groups_of(embeddings, 0.9, pixels=[7, 6, 7, 0]) == [0, 0, 2, 3]
    assert groups_of(embeddings, 0.9, turned=[7, 0, 6, 0]) == [0, 1, 0, 3]


@pytest.mark.parametrize("options", [{}, {"explore": 1, "seed": 1}])
def test_a_turned_copy_of_their_own_is_left_out_under_any_item(options):
    turned = np.array([0xFFFF, 0xFFFE, 0xFFFF0000, 0xFFFD, 0xFFFF << 32], np.uint64)
    explainer = Explainer(plain_site("aaabb", [0, 9, 0, 9, 0], turned=turned))
    answers = explainer.answer([("u0", "a"), ("u0", "b"), ("u2", "b")], 9, **options)
    assert [set(photos_of(a.picks)) for a in answers] == [{"p2"}, {"p4"}, {"p3", "p4"}]


def test_hidden_photos_do_not_vote():
    """Twelve rejected photos by twelve accounts resemble one approved photo."""
    rng = np.random.default_rng(0)
    dish, spam = 2 * rng.normal(size=(2, WIDTH))
    vectors = np.array([spam] + [dish] * 8 + [spam] * 12 + [0 * dish] * 60)
    model = plain_site("a" * 21 + "b" * 60, None, vectors + rng.normal(size=vectors.shape) * 1.5)
    rejected = model.catalogue["photo"].isin([f"p{n}" for n in range(9, 21)])
    assert photos_of(Explainer(model).explain("", "a", 99, variety=0))[-1] != "p0"

    hidden = precompute(replace(model, catalogue=model.catalogue.assign(allowed=~rejected)))
    gone = precompute(replace(model, catalogue=model.catalogue[~rejected].reset_index(drop=True)))
    assert photos_of(Explainer(hidden).explain("", "a", 99, variety=0))[-1] == "p0"
    found, expected = (Explainer(each).explain("", "a", 99) for each in (hidden, gone))
    assert photos_of(found) == photos_of(expected)
    assert [p.score for p in found] == pytest.approx([p.score for p in expected], abs=1e-4)


def test_the_nearest_of_a_users_photos(monkeypatch):
    monkeypatch.setattr(filters, "_CELLS_AT_ONCE", 1)
    photos, theirs = np.array([[7, 8, 9]]), np.array([[[0.6, 0.8], [0.8, 0.6], [1, 0]]])
    nearest, near = filters.OwnPhotos(photos, theirs, photos < 9).nearest(np.eye(2)[None])
    assert nearest.tolist() == [[8, 7]]
    assert near[0] == pytest.approx([0.8, 0.8])
