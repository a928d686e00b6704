"""Samplers against ratings that are made up so that the right answer is known."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from builders import dataset_of, triads, write_dataset
from hypothesis import given
from hypothesis import strategies as st

from puelvis import InputError, Sampler, check_samplers
from puelvis.io.tables import TableOptions
from puelvis.studies.premise import read_ratings, simulate

PHOTOS, PEOPLE, KINDS = 40, 24, 4
KIND = np.arange(PHOTOS) % KINDS
TABLE = triads(range(PHOTOS), np.arange(PHOTOS) % 5)
VECTORS = np.eye(KINDS, 12)[KIND] + np.random.default_rng(0).random((PHOTOS, 12)) / 10
DATASET = dataset_of(TABLE, VECTORS)
# Each person loves the ten photos of one kind.
RATINGS = pd.DataFrame(
    {"user": f"u{person}", "photo": photo, "rating": 7 if kind == person % KINDS else 2}
    for person in range(PEOPLE)
    for photo, kind in zip(TABLE["photo"], KIND, strict=True)
)


class OtherKinds(Sampler):
    """Perfect here. With `doubt`, it also takes that much weight off every good negative."""

    doubt: float = 0.0

    def fit(self, train):
        self.kind = train.features[train.photos].argmax(1)
        self.loved = self.kind[train.by_user.values[train.by_user.offsets[:-1]]]

    def admits(self, users, photos):
        return self.kind[photos] != self.loved[users]

    def weights(self, users, photos):
        return np.full(len(users), 1 - self.doubt)


def test_a_worked_example():
    found = check_samplers(
        DATASET,
        RATINGS,
        samplers=["uniform", OtherKinds],
        uploads=[4, 2, 10],
        vary={"sampler.doubt": [0, 0.25]},
    )
    assert found["uploads"].tolist() == [2, 4] * 3  # Ten would leave no favourite hidden.
    assert set(found["people"]) == {PEOPLE}
    assert found["favourites_before"].tolist() == pytest.approx([8 / 38, 6 / 36] * 3)
    columns = ["rejected", "favourites_after", "favourites_removed", "negatives_lost", "advantage"]
    assert found.query("uploads == 2")[columns].to_numpy() == pytest.approx(
        np.array([[0, 8 / 38, 0, 0, 0], [8 / 38, 0, 1, 0, 1], [15.5 / 38, 0, 1, 0.25, 0.75]])
    )


def test_the_papers_rule_needs_a_history():
    found = check_samplers(DATASET, RATINGS, uploads=[1, 8]).set_index("uploads")
    assert found["rejected"][1] == found["negatives_lost"][8] == 0
    assert 0.3 < found["low"][8] < found["favourites_removed"][8] < found["high"][8]


def test_order_scale_and_repeats_change_nothing():
    other = pd.concat([RATINGS, RATINGS[:50]]).sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(
        check_samplers(DATASET, other.assign(rating=other["rating"] / 10 - 3), uploads=5),
        check_samplers(DATASET, RATINGS, uploads=5),
    )


@given(st.integers(0, 99), st.floats(0.1, 0.6))
def test_uploads_are_favourites_and_the_rest_stays_unlabelled(seed, share):
    rng = np.random.default_rng(seed)
    rated = RATINGS.assign(rating=rng.integers(7, size=len(RATINGS))).sample(600, random_state=seed)
    ratings = read_ratings(rated, DATASET, share, TableOptions())
    site = simulate(DATASET, ratings, rng.integers(1, 4, PEOPLE), rng)
    assert (site.dataset.features[:] == DATASET.features[site.source]).all()
    assert (site.source[site.unlabelled["row"]] == site.unlabelled["photo"]).all()
    for (person, user), rest in site.unlabelled.groupby(["person", "user"]):
        own = ratings[ratings["person"] == person].set_index("photo")
        uploaded = site.source[site.dataset.user == user]
        assert sorted([*uploaded, *rest["photo"]]) == own.index.tolist()
        assert len(uploaded) == rest["uploads"].iloc[0]
        assert own["rating"][uploaded].min() > own["rating"][~own["favourite"]].max()


def test_the_command_reads_a_spreadsheets_export(cli):
    write_dataset("photos", TABLE, VECTORS)
    rows = RATINGS.assign(rating=RATINGS["rating"] + 0.5).set_axis(
        ["Who", "Image", "Stars"], axis=1
    )
    rows.loc[len(rows)] = ["u0", "gone.jpg", 3]
    rows.loc[len(rows)] = ["u0", "p00001", None]
    rows.to_csv("r.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig")
    command = ("check-samplers", "photos", "r.csv", "--user-column", "Who", "--uploads", 5)
    ran = cli(*command, "--json")
    assert ran.json == check_samplers(DATASET, RATINGS, uploads=5).to_dict("records")
    assert "gone.jpg" in ran.err
    assert "left out 1 rows" in ran.err
    assert "uploads are simulated" in cli(*command).out
    assert sorted(path.name for path in Path().iterdir()) == ["photos", "r.csv"]


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"uploads": [0]}, "1 or more"),
        ({"uploads": 10}, "Nobody has more than 10 favourites"),
        ({"favourites": 30}, "between 0 and 1"),
        ({"samplers": "published"}, "judges no photo"),
        ({"samplers": "pv"}, "'pv'"),
        ({"ratings": RATINGS.assign(rating=3)}, "Nobody has"),
        ({"ratings": RATINGS.assign(rating="lovely")}, "lovely"),
        ({"ratings": RATINGS.assign(photo="x")}, "rates no photo.*p00000"),
        ({"ratings": RATINGS.drop(columns="rating")}, "no 'rating' column"),
    ],
)
def test_bad_input_names_its_cause(asked, words):
    with pytest.raises(InputError, match=words):
        check_samplers(DATASET, **{"ratings": RATINGS} | asked)
