import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from builders import random_triads, random_vectors, triads, write_dataset

from puelvis import InputError
from puelvis.api import datasets
from puelvis.data.cities import CITIES
from puelvis.data.dataset import Dataset
from puelvis.data.folder import load_dataset
from puelvis.data.synthetic import synthesise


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


def test_the_table_itself_names_its_dataset(cli):
    table = random_triads(0)
    folder = write_dataset("town", table)
    whole = cli("info", folder, "--json").json
    assert cli("info", "town/triads.csv", "--json").json == whole
    table[:9].to_csv("town/triads.csv.gz", index=False)
    assert len(Dataset.load("town")) == 240
    (folder / "triads.csv").rename("town/export.csv")
    assert (Dataset.load("town/export.csv").name, len(Dataset.load("town/export.csv"))) == (
        "export",
        240,
    )
    assert cli("info", "town").refused("9 data rows")
    assert cli("info", "town/features.npy").refused("is no table")


def test_partitions_matched_by_position_are_refused():
    folder = write_dataset("town", random_triads(0))
    (folder / "triads.csv").unlink()
    random_triads(0).to_parquet(folder / "triads.parquet", partition_cols=["item"])
    with pytest.raises(InputError, match="no fixed order"):
        Dataset.load(folder)


def test_negatives_replace_only_negatives(cli):
    folder = write_dataset("d", random_triads(0))
    Path("link.csv").hardlink_to("d/triads.csv")
    Path("notes.csv").write_text("someone's")
    before = {path: path.read_bytes() for path in [*folder.iterdir(), Path("notes.csv")]}
    for out in ("d/triads.csv", "d/../d/features.npy", "link.csv", "d/features.json"):
        assert cli("negatives", "d", "--out", out).refused("which this command reads")
    assert cli("negatives", "d", "--out", "notes.csv").refused("no table of negatives")
    assert cli("negatives", "d", "--out", "n.parquet").refused("plain CSV")
    assert before == {path: path.read_bytes() for path in before}
    assert [cli("negatives", "d", "--out", "d/negatives.csv").status for _ in "12"] == [0, 0]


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


def test_each_command_is_a_function(cli):
    made = datasets.synth("town", like="gijon", scale=0.02)
    about = datasets.info(load_dataset(Path("town")), holdout="latest")
    assert about == cli("info", "town", "--holdout", "latest", "--json").json
    assert about["photos"] == made["photos"]
    written = datasets.negatives("town", out="n.csv", sampler="uniform")
    assert len(Path("n.csv").read_text().splitlines()) == written["negatives"] + 1
