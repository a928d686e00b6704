"""The TripAdvisor cities, in both layouts in which they were published."""

import json
import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from builders import random_triads, random_vectors, write_dataset

from puelvis import InputError
from puelvis.data.cities import ENCODER, city_name
from puelvis.data.dataset import Dataset
from puelvis.data.folder import import_city, is_dataset, wanted_encoder
from puelvis.data.tripadvisor import unpickle

COLUMNS = ["id_user", "id_restaurant", "id_img"]


@pytest.fixture
def prepared():
    """A city with negatives like the authors': some are the user's own, and some lists short."""
    rng = np.random.default_rng(0)
    folder = Path("tripadimgrest_elvis_newyorkcity/IMGMODEL/data_10+10")
    folder.mkdir(parents=True)
    photos = pd.DataFrame(
        {
            "id_user": 3 * rng.integers(6, size=60),
            "id_restaurant": np.arange(60) % 4,
            "id_img": range(60),
        }
    )
    for train_file, held_file, end in (
        ("TRAIN_IMG", "DEV_IMG", 40),
        ("TRAIN_DEV_IMG", "TEST_IMG", 50),
    ):
        train, held = photos[:end], photos[end : end + 10]
        positives = train.loc[train.index.repeat(12 + train["id_img"] % 9)]
        negatives = train.sample(len(positives), replace=True, random_state=end)
        negatives["id_user"] = positives["id_user"].to_numpy()
        rows = pd.concat([positives.assign(take=1), negatives.assign(take=0)])
        rows.sample(frac=1, random_state=0, ignore_index=True).to_pickle(folder / train_file)
        held = held.assign(id_test=held["id_img"])
        rivals = held.drop(columns="id_img").merge(train[COLUMNS[1:]])
        pd.concat([held.assign(is_dev=1), rivals.assign(is_dev=0)]).to_pickle(folder / held_file)
    (folder / "IMG_VEC").write_bytes(pickle.dumps(random_vectors(60)))
    return folder


def rows_of(dataset, groups):
    """Count (user, photo, take) as the published files spell them."""
    users = dataset.user_ids[dataset.user[groups.owners]].astype(int)
    return Counter(
        (user, int(photo), take)
        for take, photos in enumerate((groups.values, groups.owners))
        for user, photo in zip(users, dataset.photo_ids[photos], strict=True)
    )


def test_the_published_negatives_are_kept_row_for_row(prepared, cli, caplog):
    imported = cli("import", prepared.parents[1], "city", "--json")
    assert not imported.err
    for dataset in (Dataset.load(prepared), Dataset.load("city")):
        negatives = dataset.negatives
        for name, groups in (("TRAIN_IMG", negatives.select), ("TRAIN_DEV_IMG", negatives.refit)):
            rows = unpickle(prepared / name)
            listed = rows[["id_user", "id_img", "take"]].itertuples(index=False, name=None)
            assert rows_of(dataset, groups) == Counter(listed)
    taken, drawn = (rows[rows["take"] == take] for take in (1, 0))
    own = len(drawn.merge(taken.drop_duplicates(), on=["id_user", "id_img"]))
    counts = {"published_negatives": len(drawn), "own_photo_negatives": own}
    assert own > 0
    assert counts.items() <= imported.json.items()
    assert counts.items() <= cli("info", "city", "--json").json.items()


def test_negatives_never_hold_a_photo_that_was_removed_or_held_out(prepared):
    import_city(prepared, Path("city"))
    before = Dataset.load("city")
    table = pd.read_csv("city/triads.csv")
    table.loc[table["photo"] == 7, "split"] = "test"
    table[table["photo"] != 5].to_csv("city/triads.csv", index=False)

    def pairs(dataset):
        groups = dataset.negatives.refit
        return Counter(
            zip(*(dataset.photo_ids[n] for n in (groups.owners, groups.values)), strict=True)
        )

    left = {pair: n for pair, n in pairs(before).items() if not {"5", "7"} & set(pair)}
    assert pairs(Dataset.load("city")) == left != pairs(before)
    assert pairs(before.subset(~before.photo_ids.isin(["5", "7"]))) == left


def test_other_datasets_have_no_negatives(prepared):
    assert Dataset.load(write_dataset("own", random_triads(0))).negatives is None
    import_city(prepared, Path("city"))
    file = Path("city/published-negatives.parquet")
    file.write_bytes(file.read_bytes()[:-50])
    with pytest.raises(InputError, match="Import the city again"):
        _ = Dataset.load("city").negatives
    file.unlink()
    assert Dataset.load("city").negatives is None


@pytest.mark.parametrize("name", ["DEV_IMG", "TEST_IMG"])
def test_missing_candidates_are_noticed(prepared, name, caplog):
    rows = unpickle(prepared / name).reset_index(drop=True)
    rows[(rows["is_dev"] == 1) | (rows.index % 2 == 0)].to_pickle(prepared / name)
    Dataset.load(prepared)
    assert f"{name}: 10 of 10 cases list other candidates" in caplog.text
    rows[3:].to_pickle(prepared / name)
    Dataset.load(prepared)
    assert f"{name}: 3 cases lack their held-out photo" in caplog.text


@pytest.mark.parametrize(
    "folder", ["newyorkcity", "tripadimgrest_raw_newyorkcity", "newyork/IMGMODEL/data_10+10"]
)
def test_the_authors_folders_name_the_papers_city(folder):
    assert city_name(Path(folder)) == "newyork"


def test_a_raw_city_keeps_each_latest_visit(cli):
    visits = [
        (10, "A", 1, "12 de marzo de 2018", ["new"]),
        (9, "A", 1, "1 de enero de 2017", ["old"]),
        (3, "A", 2, "30 de septiembre de 2016", ["b", "c"]),
        (4, "B", 2, "2 de abril de 2015", ["replaced by a review without photos"]),
        (5, "B", 2, "3 de abril de 2015", []),
    ]
    reviews = pd.DataFrame(visits, columns=["reviewId", "userId", "restaurantId", "date", "images"])
    reviews["images"] = [[{"image_url_lowres": url} for url in urls] for urls in reviews["images"]]
    raw = Path("gijon/tripadimgrest_raw_gijon")
    raw.mkdir(parents=True)
    reviews.to_pickle(raw / "gijon.pkl")
    assert is_dataset(raw)
    assert cli("info", "gijon").refused("import and embed it first")
    assert cli("import", "gijon", "gijon").refused("already exists")

    assert cli("import", "gijon", "city", "--json").json["has_features"] is False
    np.save("city/features.npy", random_vectors(3))
    city = Dataset.load("city")
    assert city.photo_ids.tolist() == ["b", "c", "new"]
    assert city.times.astype("M8[D]").astype(str).tolist() == [*["2016-09-30"] * 2, "2018-03-12"]
    assert (wanted_encoder(Path("city")), wanted_encoder(raw)) == (ENCODER, None)


@pytest.mark.parametrize("version", ["1.3.0", "1.5.3", "2.0.3", "2.3.3", "3.1.2"])
def test_pickles_of_each_pandas(version):
    import_city(Path(__file__).parent / f"pickles/pandas-{version}.pkl", Path("city"))
    assert Path("city/triads.csv").read_text().splitlines()[1:] == [
        "A,7,https://photos.example/1.jpg,2018-03-12T00:00:00",
        "B,8,https://photos.example/2.jpg,2019-12-01T00:00:00",
    ]


def test_toyville_has_its_published_counts_before_and_after_import(cli, real_data):
    expected = json.loads((real_data / "toyville/expected.json").read_text())
    del expected["test_cases_under_paper_filter"]
    direct = cli("info", real_data / "toyville/prepared", "--json").json
    assert {name: direct[name] for name in expected} == expected
    assert cli("import", real_data / "toyville/prepared", "city").status == 0
    assert cli("info", "city", "--json").json == direct


def test_the_raw_release_imports_as_urls(cli, real_data):
    assert cli("import", real_data / "toyville/raw", "city", "--json").json["photos"] == 379
    table = pd.read_csv("city/triads.csv")
    assert (table["user"].nunique(), table["item"].nunique()) == (70, 9)
    assert table["photo"].str.startswith("https://").all()


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_arrays_unpickle_in_every_protocol(protocol):
    Path("IMG_VEC").write_bytes(pickle.dumps(random_vectors(5), protocol))
    assert np.array_equal(unpickle(Path("IMG_VEC")), random_vectors(5))


def test_a_pickle_that_names_anything_else_is_not_run():
    Path("IMG_VEC").write_bytes(b"cos\nmkdir\n(S'ran'\ntR.")
    with pytest.raises(InputError, match=r"names os\.mkdir"):
        unpickle(Path("IMG_VEC"))
    assert not Path("ran").exists()
    Path("IMG_VEC").write_bytes(b"cbuiltins\ngetattr\n(cpandas\nDataFrame\nS'eval'\ntR.")
    with pytest.raises(InputError, match="the attribute eval"):
        unpickle(Path("IMG_VEC"))
