import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from builders import random_triads, random_vectors, triads, write_dataset

from puelvis import InputError
from puelvis.data.cities import CITIES
from puelvis.data.folder import load_dataset
from puelvis.data.synthetic import synthesise
from puelvis.io.unpickle import unpickle


def test_features_are_mapped_in_any_float_width():
    vectors = random_vectors(240).astype(np.float16)
    stored = (vectors, vectors.astype(">f8"), np.asfortranarray(vectors))
    loaded = [
        load_dataset(write_dataset(f"d{n}", random_triads(0), v)) for n, v in enumerate(stored)
    ]
    assert isinstance(loaded[0].features.matrix.base, np.memmap)
    assert len({dataset.fingerprint for dataset in loaded}) == 1
    assert np.array_equal(loaded[1].features[np.arange(240)], vectors)


def test_listed_photos_make_sorting_and_filtering_safe(city_folder, city):
    folder = Path(shutil.copytree(city_folder, "copy", ignore=shutil.ignore_patterns("photos")))
    table = pd.read_csv(folder / "triads.csv").sample(frac=1, random_state=0)
    table.to_csv(folder / "triads.csv", index=False)
    assert load_dataset(folder).fingerprint == city.fingerprint
    table[:50].to_csv(folder / "triads.csv", index=False)
    part = load_dataset(folder)
    assert np.array_equal(
        part.features[:], city.features[city.photo_ids.get_indexer(part.photo_ids)]
    )


@pytest.mark.parametrize(
    ("value", "cause"), [(np.nan, "NaN"), (np.inf, "infinite"), (0, "all zeros")]
)
def test_unusable_vectors_name_their_photo(cli, value, cause):
    vectors = random_vectors(240)
    vectors[17] = value
    assert cli("info", write_dataset("d", random_triads(0), vectors)).refused(
        cause, "row 17", "p00017"
    )


def test_missing_and_mismatched_files(cli):
    assert cli("info", "nowhere").refused("nowhere does not exist")
    folder = write_dataset("d", random_triads(0), random_vectors(239))
    assert cli("info", folder).refused("239 rows", "240 data rows")
    (folder / "features.npy").unlink()
    assert cli("info", folder).refused("features.npy", "puelvis embed")


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-5000], lambda data: data[:999] + b"xy" + data[1001:]]
)
def test_damaged_features_are_never_taken_for_whole(city_folder, damage):
    folder = Path(shutil.copytree(city_folder, "copy", ignore=shutil.ignore_patterns("photos")))
    (folder / "features.npy").write_bytes(damage((folder / "features.npy").read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        load_dataset(folder)


def test_a_repeated_photo_counts_once_unless_its_vectors_differ():
    table = triads(["a", "b", "a"], ["i", "i", "i"]).assign(photo=["p", "q", "p"])
    assert len(load_dataset(write_dataset("same", table, np.array([[1.0], [2], [1]])))) == 2
    with pytest.raises(InputError, match="'p' is listed twice with different vectors"):
        load_dataset(write_dataset("differs", table, np.array([[1.0], [2], [3]])))


def test_identical_vectors_across_the_split_are_counted(cli):
    table = triads(list("abab"), list("iiii"), split=["train", "train", "test", "test"])
    ran = cli("info", write_dataset("d", table, np.array([[1.0], [2], [1], [3]])), "--json")
    assert ran.json["identical_vectors"] == 1
    assert (ran.json["train_photos"], ran.json["validation_photos"]) == (2, 0)
    assert "1 held-out photos have a vector identical" in ran.err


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


def test_a_synthetic_city_has_the_papers_shape(cli):
    assert cli("synth", "gijon", "--like", "gijon").status == 0
    info, paper = cli("info", "gijon", "--json").json, CITIES["gijon"]
    assert (info["users"], info["items"], info["photos"], info["dim"]) == (*paper[:3], 1536)
    assert info["test_photos"] == pytest.approx(paper.test_photos, rel=0.1)
    assert info["synthetic"]
    assert np.load("gijon/features.npy").min() >= 0
    table = pd.read_csv("gijon/triads.csv")
    assert 0.7 < (table.groupby("user")["item"].nunique() == 1).mean() < 0.85
    assert table["item"].value_counts().max() > 10 * table["item"].value_counts().median()
    truth = pd.read_parquet("gijon/truth.parquet")
    assert 0.1 < (truth["taste"] != truth["second_taste"]).mean() < 0.5


def test_synth_is_seeded_and_overwrites_nothing(cli):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        synthesise(Path(name), "gijon", 0.02, seed)
    a, b, c = (load_dataset(Path(name)).fingerprint for name in "abc")
    assert a == b != c
    assert cli("synth", "a", "--like", "paris").refused("already exists")
    assert cli("synth", "d", "--like", "gijn").refused("Did you mean 'gijon'")
