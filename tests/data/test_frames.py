"""A dataset made in Python is the one that the same data gives from a folder."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from builders import random_triads, random_vectors, write_dataset

from puelvis import InputError
from puelvis.data.dataset import Dataset
from puelvis.data.quality import Quality, quality_table, write_quality

TABLE, VECTORS = random_triads(0), random_vectors(240)
FRAMES = {
    "text": TABLE,
    "typed": TABLE.astype({"user": int, "item": float, "photo": "category", "date": "M8[ns]"}),
    "nullable": TABLE.astype({"user": "Int32", "item": "string", "photo": object}),
    "arrow": TABLE.astype({"user": int}).convert_dtypes(dtype_backend="pyarrow"),
    "synonyms": TABLE.set_axis(["User ID", "restaurant", "image_url", "Created at"], axis=1),
    "odd index": TABLE.set_axis([3, "a"] * 120),
    "ids in the index": TABLE.set_index(["photo", "user"]),
    "other columns": TABLE.assign(vector=list(VECTORS)).join(pd.DataFrame(VECTORS)),
}
CONTAINERS = {
    "tensor": torch.tensor(VECTORS, requires_grad=True),
    "tensors": list(torch.tensor(VECTORS)),
    "lists": VECTORS.tolist(),
    "column": pd.Series(list(VECTORS)),
    "frame": pd.DataFrame(VECTORS),
}


@pytest.mark.parametrize("kind", [*FRAMES, *CONTAINERS])
def test_a_frame_gives_the_dataset_of_a_folder(kind):
    frame = FRAMES.get(kind, TABLE)
    before = frame.copy()
    dataset = Dataset.from_frame(frame, CONTAINERS.get(kind, VECTORS))
    assert not list(Path().iterdir())
    pd.testing.assert_frame_equal(frame, before)
    loaded = Dataset.load(write_dataset("d", TABLE, VECTORS))
    assert dataset.fingerprint == loaded.fingerprint
    assert np.array_equal(dataset.times, loaded.times)
    assert len(pickle.loads(pickle.dumps(dataset)).columns) == 240


def test_a_blank_row_takes_its_vector_with_it(caplog):
    frame = pd.DataFrame({"who": [None, 1, 2], "item": [None, 5, 5], "photo": [None, "b", "a"]})
    vectors = torch.tensor([[0, 0], [1, 2], [3, 4]], dtype=torch.bfloat16)
    dataset = Dataset.from_frame(frame, vectors, user_column="who", stages=[1, 1], folder="mine")
    assert dataset.features[:].tolist() == [[3, 4], [1, 2]]
    assert (dataset.features.stages, dataset.folder) == ((1, 1), Path.cwd() / "mine")
    assert "skipped 1 rows" in caplog.text


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"frame": "triads.csv"}, "Dataset.load"),
        ({"frame": TABLE.drop(columns="item")}, "no 'item' column"),
        ({"frame": TABLE[:0], "vectors": VECTORS[:0]}, "no row"),
        ({"frame": TABLE.assign(photo="p")}, "more than one user"),
        ({"frame": TABLE.assign(split="holdout")}, "row 0: the split"),
        ({"frame": TABLE.assign(user=pd.Series(["\ud83d"] * 240, dtype=object))}, "not Unicode"),
        ({"vectors": VECTORS[1:]}, "239 vectors, but the frame has 240 rows"),
        ({"vectors": VECTORS[:, 0]}, "one row of numbers per photo"),
        ({"vectors": [[1.0], [1.0, 2.0]]}, "all of one width"),
        ({"vectors": None}, "one row of numbers per photo"),
        ({"vectors": VECTORS * np.nan}, "photo 'p00000'"),
        ({"stages": [5, 5]}, "add up to 12"),
        ({"user_colum": "who"}, "Did you mean 'user_column'"),
    ],
)
def test_a_frame_is_checked_as_a_file_is(changes, cause):
    with pytest.raises(InputError, match=cause):
        Dataset.from_frame(**{"frame": TABLE, "vectors": VECTORS} | changes)


def test_a_dataset_shows_its_counts_and_no_markup():
    dataset = Dataset.from_frame(TABLE.assign(user="<b>"), VECTORS, name="<i>")
    assert repr(dataset) == "<Dataset '<i>': 1 users, 8 items, 240 photos, vectors of 12>"
    page = dataset._repr_html_()
    assert "&lt;b&gt;" in page
    assert "<i>" not in page


@pytest.mark.parametrize("form", ["frame", "csv", "parquet", "xlsx"])
def test_other_columns_follow_their_photos(form, caplog):
    frame = pd.DataFrame(
        {
            "Author": ["u", "", "v", "u"],
            "item": "i",
            "url": ["c", "b", "a\\1", "c"],
            "Status ": [" ok", "x", None, "ok"],
            "likes": pd.array([3, 4, 5, None], "Int64"),
        }
    )
    vectors = np.array([[1.0], [2], [3], [1]])
    if form == "frame":
        dataset = Dataset.from_frame(frame, vectors)
        frame.loc[0, "likes"] = 99
    else:
        np.save("features.npy", vectors)
        getattr(frame, f"to_{form}".replace("xlsx", "excel"))(f"triads.{form}", index=False)
        dataset = Dataset.load(".")
    assert dataset.photo_ids.tolist() == ["a/1", "c"]
    assert dataset.columns.to_dict("list") == {"Status": ["", "ok"], "likes": ["5", "3"]}
    assert "differ in their other columns ('c')" in caplog.text


def test_a_repeated_header_gives_two_columns():
    frame = pd.concat([TABLE, TABLE["user"].rename("x"), TABLE["item"].rename("x")], axis=1)
    assert Dataset.from_frame(frame, VECTORS).columns.columns.tolist() == ["date", "x", "x.1"]


@pytest.mark.parametrize("share", [0.02, 0.1, 0.5, 1])
def test_a_subset_is_the_dataset_of_those_rows(share):
    table = TABLE.assign(likes=range(240), split=["train", "test", "validation"] * 80)
    mask = np.random.default_rng(0).random(240) < share
    subset = Dataset.from_frame(table, VECTORS).subset(mask)
    direct = Dataset.from_frame(table[mask], VECTORS[mask])
    assert subset.fingerprint == direct.fingerprint
    assert subset.columns.equals(direct.columns)
    for name in ("part", "times", "review"):
        assert np.array_equal(getattr(subset, name), getattr(direct, name))
    assert np.array_equal(subset.features[:], VECTORS[mask])


@pytest.mark.parametrize("mask", [np.arange(240), [True], [False] * 240])
def test_a_subset_needs_a_mask(mask):
    with pytest.raises(InputError, match="True or False for each"):
        Dataset.from_frame(TABLE, VECTORS).subset(mask)


def test_only_a_folder_has_what_embed_measured():
    folder = write_dataset("site", TABLE)
    write_quality(folder, quality_table([Quality("p00003", "dark", 1), Quality("gone", "", 2)]))
    assert Dataset.load(folder).attributes["flaw"].to_dict() == {"p00003": "dark"}
    Path("quality.parquet").write_text("of some other program")
    assert Dataset.from_frame(TABLE, VECTORS).attributes.empty
