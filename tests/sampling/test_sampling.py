"""The contract of every sampler and batcher, and the two PU rules against plain references."""

import numpy as np
import pandas as pd
import pytest
import torch
from builders import all_of, dataset_of, random_triads, random_vectors, triads
from hypothesis import given
from hypothesis import strategies as st

from puelvis import PU, Dataset, PhotoDataModule, Sampler
from puelvis.core.arrays import Groups, unit
from puelvis.core.settings import Protocol, Settings
from puelvis.data.split import make_split
from puelvis.data.tripadvisor import unpickle
from puelvis.sampling import SAMPLERS
from puelvis.sampling.batchers import BATCHERS, BlockedBatcher, PaperBatcher
from puelvis.sampling.calibrated import Prototypes
from puelvis.sampling.diagnostics import diagnose

JUDGING = [name for name in SAMPLERS if name != "published"]
EVERY = pytest.mark.parametrize(
    ("sampler", "batching"), [(s, b) for s in JUDGING for b in BATCHERS]
)


def fitted(name, train, **settings):
    sampler = SAMPLERS[name](Settings(**settings))
    sampler.fit(train)
    return sampler


def batcher_of(train, sampler, batching, listwise=False, world_size=1, **settings):
    settings = Settings(batch_size=50, **settings)
    return BATCHERS[batching](
        train, fitted(sampler, train), settings, listwise=listwise, world_size=world_size
    )


def epoch_of(batcher, epoch=0):
    """Return every photo's negatives, checking that each is a positive once."""
    draws = [draw for rank in range(batcher.world_size) for draw in batcher.epoch(epoch, rank)]
    assert len(draws) == batcher.steps * batcher.world_size
    positives = np.concatenate([draw.positives for draw in draws])
    assert sorted(positives) == list(batcher.train.photos)
    return np.concatenate([draw.negatives for draw in draws])[np.argsort(positives)]


def verdicts(sampler, train):
    return sampler.admits_grid(np.arange(len(train.by_user))[None], train.photos[None])[0]


@given(st.lists(st.lists(st.floats(-1, 1), min_size=1), min_size=1), st.floats(0, 100))
def test_grouped_percentiles_are_numpys(lists, percent):
    flat = np.concatenate(lists)
    groups = Groups.of_sizes(np.arange(len(flat)), np.array(list(map(len, lists))))
    assert groups.percentile(flat, percent) == pytest.approx(
        [np.percentile(one, percent) for one in lists]
    )


@pytest.mark.parametrize("percentile", [None, 40])
def test_pu_is_the_papers_rule(percentile):
    train = all_of(dataset_of(random_triads(0, users=70)))
    found, vectors = (
        verdicts(fitted("pu", train, percentile=percentile), train),
        train.features[:].astype(float),
    )
    for user in range(len(train.by_user)):
        centroid = vectors[train.user == user].mean(0)
        cosine = vectors @ centroid / np.linalg.norm(vectors, axis=1) / np.linalg.norm(centroid)
        threshold = min(np.percentile(cosine[train.user == user], percentile or 10), 1 - 1e-5)
        clear = abs(cosine - threshold) > 1e-6
        assert (found[user] == (cosine <= threshold))[clear].all()
    assert 0.1 < found.mean() < 0.9


def test_pu_compares_staged_vectors_as_they_are_unless_told():
    table, vectors = random_triads(0), random_vectors(240)
    staged = all_of(Dataset.from_frame(table, vectors, stages=(4, 8)))
    plain, subject, style = (
        verdicts(fitted("pu", staged, **asked), staged)
        for asked in ({}, {"sampler.space": "subject"}, {"sampler.space": "style"})
    )
    for found, columns in (plain, vectors), (subject, vectors[:, 4:]):
        without_stages = all_of(Dataset.from_frame(table, columns))
        assert (found == verdicts(fitted("pu", without_stages), without_stages)).all()
    assert (style != plain).any()


@pytest.mark.parametrize("method", ["admits", "cosine"])
def test_a_subclass_of_pu_is_obeyed_by_the_fast_form(method):
    class ByAdmits(PU):
        def admits(self, users, photos):
            return super().admits(users, photos) & (photos % 2 == 0)

    class ByCosine(PU):
        def cosine(self, users, photos):
            return np.where(photos % 2, 1, super().cosine(users, photos))

    train = all_of(dataset_of(random_triads(0)))
    sampler = (ByAdmits if method == "admits" else ByCosine)(Settings())
    sampler.fit(train)
    negatives = epoch_of(BlockedBatcher(train, sampler, Settings()))
    assert set(negatives[negatives >= 0] % 2) == {0}


def test_pu_never_admits_a_copy_of_a_users_only_photo():
    vectors = np.repeat(random_vectors(100, 1536), 2, axis=0)
    train = all_of(dataset_of(triads([f"{n:03}" for n in range(200)], ["i"] * 200), vectors))
    assert not fitted("pu", train).admits(np.arange(0, 200, 2), np.arange(1, 200, 2)).any()


@pytest.mark.parametrize("sampler", ["pu", "pu-calibrated"])
def test_by_style_the_scale_of_a_stage_decides_nothing(sampler):
    asked = {"sampler.space": "style"} if sampler == "pu" else {}
    table, vectors = random_triads(0), random_vectors(240)
    trains = [
        all_of(Dataset.from_frame(table, vectors * np.repeat([1, scale], 6), stages=(6, 6)))
        for scale in (1, 256)
    ]
    first, second = (verdicts(fitted(sampler, train, **asked), train) for train in trains)
    assert (first == second).mean() > 0.99
    assert 0.05 < first.mean() < 0.95


def test_prototypes_find_two_tastes_and_leave_a_photos_review_out():
    tastes = np.eye(3)[[0, 0, 0, 1, 1, 1, 0, 1]]
    train = all_of(
        dataset_of(
            triads(["u"] * 8 + ["v"] * 3, [*"abcdefgh", *"aab"]),
            np.vstack([tastes, np.eye(3)[[2, 2, 0]]]),
        )
    )
    vectors = unit(torch.from_numpy(train.features[:]))
    similarity = Prototypes(train, vectors).held_out_similarity(vectors, train.photos)
    assert similarity == pytest.approx([1] * 8 + [0] * 3, abs=1e-5)


def test_soft_weights_pass_one_half_where_the_calibrated_rule_cuts():
    train = all_of(dataset_of(random_triads(1)))
    users = np.roll(train.user, 1)
    weights = fitted("soft", train).weights(users, train.photos)
    admitted = fitted("pu-calibrated", train).admits(users, train.photos)
    assert ((weights >= 0.5) == admitted).all()
    assert 0 < admitted.mean() < 1


def test_published_draws_are_distinct_and_may_be_the_users_own():
    train = all_of(dataset_of(triads(["u"] * 2000 + [*"vwxyz"], ["i"] * 2002 + [*"jjk"])))
    batcher = batcher_of(train, "published", "paper")
    negatives = batcher.negatives()
    inside, outside = negatives[:, :10], negatives[:, 10:]
    assert all(len(set(row[row >= 0])) == (row >= 0).sum() for row in negatives)
    assert set(inside[2002]) == {-1, 2002, 2003}
    assert set(outside[0]) == {-1, 2002, 2003, 2004}
    assert (train.item[inside[:2002]] == 0).all()
    assert (train.item[outside[2004]] != 2).all()
    assert np.bincount(inside[:2002].ravel() // 1001) / 20_020 == pytest.approx([0.5] * 2, abs=0.02)
    assert diagnose(dataset_of(random_triads(0)), batcher)["own"] > 0.7


@pytest.mark.parametrize(("phase", "file"), [("select", "TRAIN_IMG"), ("refit", "TRAIN_DEV_IMG")])
def test_published_trains_on_a_published_citys_own_negatives(real_data, phase, file):
    folder = real_data / "toyville/prepared"
    dataset, rows = Dataset.load(folder), unpickle(next(folder.rglob(file))).query("take == 0")
    train = PhotoDataModule(dataset, phase=phase).train
    negatives = epoch_of(batcher_of(train, "published", "paper"))
    positive, slot = np.nonzero(negatives >= 0)
    users = dataset.user_ids[train.dataset_users[train.user[positive]]].astype(int)
    photos = train.features.rows[negatives[positive, slot]]
    assert sorted(zip(users, photos, strict=True)) == sorted(
        zip(rows["id_user"], rows["id_img"], strict=True)
    )


@EVERY
@pytest.mark.parametrize("seed", range(3))
def test_slots_are_admissible_and_masked_only_where_nothing_is(sampler, batching, seed):
    train = all_of(dataset_of(random_triads(seed, items=45)))
    batcher = batcher_of(train, sampler, batching, seed=seed, world_size=1 + seed)
    negatives = epoch_of(batcher)
    allowed = verdicts(batcher.pools.sampler, train)[train.user] & (
        train.user != train.user[:, None]
    )
    same_item = train.item == train.item[:, None]
    assert negatives.shape[1] == 20
    for slots, pool in (
        (negatives[:, :10], allowed & same_item),
        (negatives[:, 10:], allowed & ~same_item),
    ):
        assert np.take_along_axis(pool, slots, axis=1)[slots >= 0].all()
        assert ((slots >= 0) == pool.any(1, keepdims=True)).all()


@EVERY
def test_lists_hold_distinct_photos_of_the_same_item(sampler, batching):
    train = all_of(dataset_of(random_triads(2)))
    negatives = epoch_of(batcher_of(train, sampler, batching, listwise=True))
    assert (negatives >= 0).any(1).mean() > 0.9
    for positive, row in enumerate(negatives):
        real = row[row >= 0]
        assert len(set(real)) == len(real)
        assert (train.item[real] == train.item[positive]).all()
        assert (train.user[real] != train.user[positive]).all()


@EVERY
def test_lone_authors_and_identical_photos_end_in_masks(sampler, batching):
    table = triads([*"aaaa", *"bbbb", *"cc"], [*"iiii", *"jjjj", *"kk"])
    negatives = epoch_of(batcher_of(all_of(dataset_of(table, np.ones((10, 4)))), sampler, batching))
    assert (negatives[:, :10] == -1).all()
    if sampler != "pu-calibrated":
        assert (negatives[:, 10:] == -1).all() == (sampler == "pu")


@pytest.mark.parametrize("kind", [PaperBatcher, BlockedBatcher])
def test_the_only_admissible_photo_of_a_large_item_is_found(kind):
    class OnlyOne(Sampler):
        def admits(self, users, photos):
            return photos == 0

    train = all_of(dataset_of(triads(range(300), ["i"] * 300)))
    assert (epoch_of(kind(train, OnlyOne(Settings()), Settings()))[1:, :10] == 0).all()


def test_paper_negatives_are_uniform():
    train = all_of(dataset_of(triads(["u"] * 2000 + [*"vwxyz"], ["i"] * 2003 + ["j", "k"])))
    negatives = batcher_of(train, "uniform", "paper").negatives()[:2000]
    shares = np.bincount(negatives.ravel())[2000:] / 20_000
    assert shares == pytest.approx([1 / 3] * 3 + [1 / 2] * 2, abs=0.02)


@pytest.mark.parametrize(
    ("batching", "redraw", "changes"),
    [("paper", False, False), ("paper", True, True), ("blocked", False, True)],
)
def test_an_epoch_depends_on_seed_and_number_alone(batching, redraw, changes):
    train = all_of(dataset_of(random_triads(0)))
    walked, fresh = (batcher_of(train, "pu", batching, redraw=redraw) for _ in range(2))
    first, second = epoch_of(walked, 0), epoch_of(walked, 1)
    assert np.array_equal(second, epoch_of(fresh, 1))
    assert np.array_equal(first, second) != changes


def test_a_blocked_epoch_projects_each_photo_about_once(city):
    batcher = batcher_of(all_of(city), "uniform", "blocked")
    assert sum(len(draw.compact()[0]) for draw in batcher.epoch(0)) < 1.1 * len(city)


def test_pu_rules_avoid_the_planted_taste(city):
    batchers = {name: batcher_of(all_of(city), name, "paper") for name in SAMPLERS}
    found = {name: diagnose(city, batcher) for name, batcher in batchers.items()}
    assert found["uniform"]["rejected"] == found["pu"]["rejected_history_1"] == 0
    assert found["pu"]["rejected_history_10-up"] > found["pu"]["rejected_history_2-4"]
    for name in ("pu", "pu-calibrated", "soft"):
        assert found[name]["on_taste"] < found["uniform"]["on_taste"]


def test_exported_negatives_have_their_weights(cli, city_folder):
    flags = ("--sampler", "soft", "--set", "sampler.softness=0.2", "--out", "n.csv", "--json")
    mean = cli("negatives", city_folder, *flags).json["weight"]
    assert 0 < pd.read_csv("n.csv")["weight"].mean() == pytest.approx(mean)
    assert mean < 1


def test_exported_negatives_leave_test_alone(cli, city_folder, city):
    result = cli("negatives", city_folder, "--sampler", "pu", "--out", "n.csv", "--json").json
    rows, owners = pd.read_csv("n.csv"), city.triads().set_index("photo")
    assert list(rows) == ["user", "item", "photo", "negative"]
    assert (
        len(rows) == result["negatives"] == round(20 * result["positives"] * (1 - result["masked"]))
    )
    assert (owners["user"][rows["negative"]].to_numpy() != rows["user"]).all()
    test = city.photo_ids[make_split(city, Protocol()).refit.held_out]
    assert not rows[["photo", "negative"]].isin(list(test)).any(axis=None)
