"""Datasets without users: a folder for each item, and Yelp's table. Names and captions."""

import json
import os
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from puelvis import Dataset, InputError, info
from puelvis.data.features import write_features
from puelvis.data.triads import keep_photo_path, read_triads, require_table
from puelvis.io.tables import TableOptions


def touch(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def listed(path, **options):
    return read_triads(require_table(Path(path)), TableOptions(**options))[0]


def with_vectors(folder, photos):
    write_features(Path(folder), [np.eye(len(photos))], photos, len(photos), None)


def test_a_folder_for_each_item(caplog):
    cafe = unicodedata.normalize("NFD", "Café")
    touch("p/007/a.JPG", "p/007/2024/a,b.jpg;c.png", f"p/{cafe}/x.heic", "p/loose.jpg")
    touch("p/007/notes.txt", "p/007/._a.jpg", "p/007/@eaDir/a.jpg", "p/.git/a.jpg")
    touch("p/covers/export.json", "p/covers/64x64/a.jpg", os.fsdecode(b"p/007/caf\xe9.jpg"))
    photos = ["007/2024/a,b.jpg;c.png", "007/a.JPG", "Café/x.heic"]
    assert listed("p")["photo"].tolist() == photos
    assert "left out 2 photos" in caplog.text

    with_vectors("p", photos)
    dataset = Dataset.load("p")
    assert (dataset.name, dataset.folder, dataset.has_users) == ("p", Path("p"), False)
    assert dataset.triads().to_dict("list") == {
        "user": [""] * 3,
        "item": ["007", "007", "Café"],
        "photo": photos,
    }
    assert (dataset.user.tolist(), len(dataset.columns)) == ([0, 1, 2], 3)
    assert "no user)" not in repr(dataset) + dataset._repr_html_() + caplog.text
    assert info(dataset)["users"] == 0


def test_a_folder_that_is_meant_otherwise_is_refused():
    touch("flat/a.jpg", "site/photos/casa/a.jpg", "other/2023/a.jpg", "other/2024/b.jpg")
    Path("other/reviews.csv").write_text("user,item,photo\nu,i,2023/a.jpg\n")
    causes = {"flat": "a folder named after it", "site": "site.photos", "other": "reviews.csv"}
    for folder, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            listed(folder)
    Path("other/reviews.csv").write_text("dish,price\nsoup,3\n")
    assert listed("other")["item"].tolist() == ["2023", "2024"]


def test_yelps_table_as_it_is():
    rows = [
        {"photo_id": "-a", "business_id": "B1", "caption": "Fish\n& chips", "label": "food"},
        {"photo_id": "b", "business_id": "B1", "caption": "", "label": "inside"},
    ]
    Path("photos.json").write_text("".join(json.dumps(row) + "\n" for row in rows))
    Path("items.csv").write_text("business_id;Name\nB1;Casa Pepe\nB2;Elsewhere\n")
    with_vectors(".", ["-a", "b"])
    dataset = Dataset.load("photos.json", photo_path="photos/{photo}.jpg")
    assert dataset.addresses.tolist() == ["photos/-a.jpg", "photos/b.jpg"]
    assert dataset.captions.tolist() == ["Fish & chips", ""]
    assert dataset.subset([False, True]).captions.tolist() == [""]
    assert dataset.item_names.to_dict() == {"B1": "Casa Pepe"}
    assert dataset.columns["label"].tolist() == ["food", "inside"]

    keep_photo_path(Path(), TableOptions(photo_path="{item}/{photo}"))
    assert Dataset.load(".").addresses.tolist() == ["B1/-a", "B1/b"]
    for template in ("photos/", "{photo_id}.jpg", "{photo}{label}"):
        with pytest.raises(InputError, match="must hold"):
            listed(".", photo_path=template)


def test_a_column_of_users_is_not_overlooked():
    table = pd.DataFrame({"member_id": ["ana", "ana"], "item": "i", "photo": ["p", "q"]})
    with pytest.raises(InputError, match=r"'member_id' may be the user column.*--user-column"):
        Dataset.from_frame(table, np.eye(2))
    assert Dataset.from_frame(table, np.eye(2), user_column="member_id").has_users
    assert not Dataset.from_frame(table.assign(user=""), np.eye(2)).has_users


@pytest.mark.parametrize("text", ["sku,price\n1,2\n", "item,name\nother,Other\n"])
def test_names_that_do_not_fit_stop_nothing(text, caplog):
    Path("triads.csv").write_text("item,photo\ni,p\n")
    Path("items.csv").write_text(text)
    with_vectors(".", ["p"])
    assert Dataset.load(".").item_names.empty
    assert "items.csv" in caplog.text
