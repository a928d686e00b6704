"""Each step from scores to picks, alone, against a worked example or a plain reference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from puelvis.data.features import Features
from puelvis.geometry.projection import Projection, similarity, unit
from puelvis.picks import blend, filters, order, reasons, shots, survey
from puelvis.picks.query import Candidates, Merit, Query
from puelvis.picks.reasons import Ground


def one_list(typicality, author=None, view=None, shot=None, own=()):
    photos = np.arange(len(typicality))[None]
    groups = np.array([photos[0] if group is None else group for group in (author, view, shot)])
    is_others = ~np.isin(photos, own)
    return Candidates(
        photos, photos >= 0, is_others, np.array([typicality], float), groups[:, None]
    )


def merit_of(candidates):
    return Merit(candidates.typicality, np.ones((1, 1)), candidates.is_real)


def photos_with(embeddings, author=None, pixel_hash=None):
    count = len(embeddings)
    hashes = np.array(pixel_hash or [0] * count, np.uint64)
    author = np.arange(count) if author is None else np.array(author)
    return survey.Photos(
        unit(np.array(embeddings, np.float32)), author, np.ones(count, bool), hashes
    )


def test_a_blend_ends_in_the_visitors_order_and_in_the_models_score():
    candidates, scores = one_list([3, 1, 2, 9], own=[3]), np.array([[10.0, 50, 20, 0]])
    standardised = np.array([1, -1, 0]) * 1.5**0.5
    cases = [(5, 0, standardised), (0, 0.5, standardised), (0, 1, [3, 1, 2]), (1, 1, [10, 50, 20])]
    for photos, personal, expected in cases:
        merit = blend.blend(candidates, scores, np.array([photos]), personal)
        assert merit.values[0, :3] == pytest.approx(expected)


def test_a_blend_ignores_the_scores_units_and_the_users_own_photos():
    typicality, scores = np.random.default_rng(0).normal(size=(2, 30))
    plain = blend.blend(one_list(typicality[1:]), scores[None, 1:], np.array([3]), 0.5)
    scores = np.append(1e9, 1000 * scores[1:] - 7)[None]
    other = blend.blend(one_list(typicality, own=[0]), scores, np.array([3]), 0.5)
    assert plain.values[0].argsort().tolist() == other.values[0, 1:].argsort().tolist()


def test_more_photos_count_for_more():
    assert blend.weight(np.array([0, 1, 100]), 0.5) == pytest.approx([0, 1 / 3, 100 / 201])


def test_the_filter_takes_out_whole_shots():
    candidates = one_list([0] * 7, shot=[0, 0, 2, 2, 4, 5, 6], own=[0])
    query = Query(3, 0, 0, exclude=np.array([2]), among=np.arange(6))
    is_shown = np.arange(7) != 4
    assert np.flatnonzero(filters.allowed(candidates, query, is_shown)).tolist() == [5]


@given(st.integers(0, 1000), st.sampled_from([0, 0.3, 1]))
def test_the_order_equals_a_plain_greedy_one(seed, variety):
    rng = np.random.default_rng(seed)
    values, is_allowed = rng.normal(size=20), rng.random(20) < 0.8
    author, view, shot = rng.integers([[5], [4], [15]], size=(3, 20))
    expected, left = [], set(np.flatnonzero(is_allowed))
    while left:
        authors, views = list(author[expected]), list(view[expected])
        repeats = {n: authors.count(author[n]) + 2 * views.count(view[n]) for n in left}
        cost = 2 / 3 * variety * min(len(expected), 8)
        expected.append(max(left, key=lambda n: values[n] - cost * min(repeats[n], 12)))
        left = {n for n in left if shot[n] != shot[expected[-1]]}
    candidates = one_list(values, author, view, shot)
    chosen = order.choose(candidates, merit_of(candidates), is_allowed[None], 20, variety)
    found = chosen.scores[0] > -np.inf
    assert chosen.cells[0, found].tolist() == expected
    assert (np.diff(chosen.scores[0, found]) <= 0).all()
    assert variety or not chosen.varies[0, found].any()


def test_junk_stays_last_whatever_the_variety():
    candidates = one_list([50, 0, 0.1], author=[0, 1, 1], view=[0, 1, 1])
    merit = order.junk_last(merit_of(candidates), np.array([[True, False, False]]))
    assert order.choose(candidates, merit, candidates.is_real, 3, 1).cells.tolist() == [[2, 1, 0]]


def test_the_nearest_of_a_users_photos(monkeypatch):
    monkeypatch.setattr(reasons, "_CELLS_AT_ONCE", 1)
    embeddings, theirs = np.eye(2)[None], np.array([[[0.6, 0.8], [0.8, 0.6], [1, 0]]])
    photos = np.array([[7, 8, 9]])
    nearest, near = reasons.nearest_of(embeddings, reasons.Theirs(photos, theirs, photos < 9))
    assert nearest.tolist() == [[8, 7]]
    assert near[0] == pytest.approx([0.8, 0.8])


@pytest.mark.parametrize(
    ("grounds", "words"),
    [
        (Ground.SUITS | Ground.TYPICAL, "Suits their taste; typical of the item."),
        (Ground.SUITS | Ground.LIKED | Ground.BOOSTED, "Like a photo they liked; high in likes."),
        (Ground.TYPICAL | Ground.FLAW, "Flawed (dark), but nothing better is left."),
        (0, "The best of what is left."),
    ],
)
def test_why_in_words(grounds, words):
    assert reasons.in_words(grounds, ["", "dark"], "likes") == words


def test_agreement_equals_a_plain_reference():
    rng = np.random.default_rng(0)
    photos = photos_with(rng.normal(size=(60, 8)), rng.integers(15, size=60))
    elsewhere, shot = unit(rng.normal(size=(40, 8))), np.arange(60) // 2
    expected = []
    for look, author, own_shot in zip(photos.embeddings, photos.author, shot, strict=True):
        near = np.where(shot == own_shot, 0, photos.embeddings @ look)
        votes = [near[photos.author == other].max() for other in set(photos.author) - {author}]
        expected.append(
            np.mean(sorted(votes)[-10:]) - 0.75 * np.sort(elsewhere @ look)[-10:].mean()
        )
    projection = Projection(np.zeros(8), np.eye(8), 8, False, 0.9, 60)
    found = survey.agreement(photos, shot, elsewhere, projection)
    assert found == pytest.approx((expected - np.mean(expected)) / np.std(expected), abs=1e-3)


@pytest.mark.parametrize(("count", "kinds"), [(1, 1), (6, 2), (100, 3), (100, 10), (3000, 16)])
def test_views_are_the_planted_clusters(count, kinds):
    rng, planted = np.random.default_rng(0), np.arange(count) % kinds
    shared_by_the_item = 1
    photos = photos_with(np.eye(16)[planted] + 0.1 * rng.random((count, 16)) + shared_by_the_item)
    projection = Projection(np.zeros(16), np.eye(16), 16, False, 0.9, count)
    views = survey.views(photos, np.ones(count), projection)
    assert len(set(zip(views, planted, strict=True))) == len(set(views)) == kinds


def test_photos_that_are_all_unlike_make_sixteen_views():
    photos = photos_with(np.random.default_rng(0).normal(size=(500, 64)))
    views = survey.views(
        photos, np.ones(500), Projection(np.zeros(64), np.eye(64), 64, False, 0.9, 500)
    )
    assert len(set(views)) == 16


def test_variety_does_not_seek_out_untypical_photos():
    """Each stray photo is unlike all others, while the typical ones show two views."""
    photos = photos_with(np.eye(8)[[0, 0, 0, 1, 1, 1, 2, 3, 4, 5]])
    typicality = np.array([1.2, 1, 0.8, 1.1, 0.9, 0.7, -1, -1.1, -1.2, -1.3])
    view = survey.views(photos, typicality, Projection(np.zeros(8), np.eye(8), 8, False, 0.9, 10))
    candidates = one_list(typicality, view=view)
    chosen = order.choose(candidates, merit_of(candidates), candidates.is_real, 5, 0.5)
    assert chosen.cells[0].tolist() == [0, 3, 1, 6, 4]


@pytest.mark.parametrize("count", [300, 5000])
def test_shots_join_chains_of_copies_and_nothing_else(count):
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(count, 64))
    for first in (100, 200):
        embeddings[first : first + 100] = embeddings[first - 100 : first] + 0.4 * rng.normal(
            size=(100, 64)
        )
    expected = np.where(np.arange(count) < 300, np.arange(count) % 100, np.arange(count))
    assert shots.shots(photos_with(embeddings), 0.8).tolist() == expected.tolist()


def test_a_flood_of_copies_is_one_shot():
    assert not shots.shots(photos_with(np.ones((2500, 4))), 0.9).any()


def test_a_pixel_hash_joins_only_what_also_embeddings_alike():
    embeddings = [[1, 0, 0], [1, 1, 0], [0, 0, 1], [1, -1, 0]]
    assert shots.shots(photos_with(embeddings, None, [7, 6, 7, 0]), 0.9).tolist() == [0, 0, 2, 3]


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e9, 0), (-1, 0), (1, -50)])
def test_embeddings_ignore_the_features_units(scale, shift):
    rng, photos = np.random.default_rng(0), np.arange(400)
    vectors = (rng.normal(size=(400, 20)) @ rng.normal(size=(20, 20))).astype(np.float32)

    def likenesses(matrix):
        projection = Projection.fit(Features(matrix, photos), photos % 4, photos, photos)
        return similarity(projection.of(matrix), projection.of(matrix[:9]))

    assert likenesses(vectors * scale + shift) == pytest.approx(likenesses(vectors), abs=0.01)


def test_content_comes_from_the_last_stage_alone():
    rng, photos = np.random.default_rng(0), np.arange(200)
    vectors = rng.random((200, 24), np.float32)
    vectors[1, 8:] = vectors[0, 8:]
    projection = Projection.fit(Features(vectors, photos, (8, 16)), photos % 4, photos, photos)
    first, second = embeddings = projection.of(vectors[:2])
    assert np.allclose(*projection.content(embeddings)) and first @ second < projection.same_shot
