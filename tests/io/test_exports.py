"""Tables as databases and other libraries export them."""

import json
import uuid
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest

from puelvis import Dataset, InputError
from puelvis.data.triads import read_triads
from puelvis.io import formats, tables
from puelvis.io.ids import IDS, match_id
from puelvis.io.tables import VISITOR, TableOptions, find_table, read_table
from puelvis.io.values import parse_dates, split_list

USER = uuid.UUID("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")
BIG = 2**60 + 1
FEEDBACK = [("photo", "rating"), ("winner", "loser"), ("photo", "impressions", "clicks")]


def triads(source, name="triads.csv", columns=IDS, **options):
    if isinstance(source, str):
        Path(name).write_text(source, encoding="utf-8")
        source = Path(name)
    return read_triads(source, TableOptions(**options))[0][columns].to_numpy().tolist()


def relation():
    rows = f"('{USER}'::UUID, {BIG}, 'p'), ('{USER}'::UUID, NULL, 'q')"
    return duckdb.connect().sql(f"SELECT * FROM (VALUES {rows}) AS t(user, item, photo)")


def written(name):
    query = relation()
    query.query("photos", f"COPY photos TO '{name}'")
    return Path(name)


def columns(user):
    return {"user": [user] * 2, "item": [BIG, None], "photo": ["p", "q"]}


SOURCES = {
    "duckdb": relation,
    "duckdb's parquet": lambda: written("t.parquet"),
    "duckdb's json": lambda: written("t.json"),
    "duckdb's csv": lambda: written("t.csv"),
    "polars": lambda: polars.DataFrame(columns(str(USER))),
    "polars, lazy": lambda: polars.LazyFrame(columns(str(USER))),
    "polars' objects": lambda: polars.DataFrame(columns(USER)),
    "arrow": lambda: pyarrow.table(columns(USER.bytes)),
    "arrow's batches": lambda: pyarrow.table(columns(str(USER))).to_reader(),
    "decimals": lambda: pd.DataFrame(columns(USER) | {"item": [Decimal(f"{BIG}.000"), None]}),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_uuids_and_long_numbers_keep_their_usual_text(kind):
    assert triads(SOURCES[kind]()) == [[str(USER), str(BIG), "p"]]


def test_a_dataset_from_polars_is_that_from_pandas():
    table = {"user": [1, 2], "item": ["i", "i"], "photo": ["p", "q"], "hidden": [True, None]}
    ours, theirs = (
        Dataset.from_frame(f(table), np.eye(2)) for f in (pd.DataFrame, polars.DataFrame)
    )
    assert ours.fingerprint == theirs.fingerprint
    assert theirs.columns["hidden"].tolist() == ["True", ""]


TEXTS = {
    "psql": " user | item | photo\n------+------+------\n u | i | p\n v | i | q\n(2 rows)\n",
    "mysql": "+---+\n| user | item | photo |\n+---+\n| u | i | p |\n| v | i | q |\n+---+\n"
    "2 rows in set (0.00 sec)\n",
    "copy": "user\titem\tphoto\nu\ti\tp\nv\ti\tq\n\\.\n",
    "spark": 'text,user,item,photo\n"say \\"hi, you\\"",u,i,p\n"a\\\\b \\"c",v,i,q\n',
    "json in a cell": 'text,user,item,photo\n"{""a"": ""\\""b\\"", c""}",u,i,p\n"C:\\",v,i,q\n',
    "guarded ids": 'user,item,photo\n"=""u""",i,p\n="v",i,q\n',
}


@pytest.mark.parametrize("kind", TEXTS)
def test_a_clients_text(kind):
    assert triads(TEXTS[kind]) == [["u", "i", "p"], ["v", "i", "q"]]
    assert read_triads(Path("triads.csv"), TableOptions())[1] == 2


def test_no_user_is_not_one_user(caplog):
    rows = "".join(f"{user},i,p{n}\n" for n, user in enumerate(["\\N", "\\N", "NULL", "NULL", "u"]))
    assert [row[0] for row in triads("user,item,photo\n" + rows)] == ["NULL", "NULL", "u"]
    assert "skipped 2 rows with a blank" in caplog.text
    assert "2 rows have the user 'NULL'" in caplog.text


def test_json_as_lines_as_an_array_and_from_mongodb():
    rows = [
        {"user": {"id": {"$oid": "65e7"}}, "item": 7.0, "photo": "p", "text": "\ud83c"},
        {"photo": "q", "item": BIG, "user": {"id": {"$oid": "007"}}, "tags": [1]},
    ]
    expected = [["65e7", "7", "p"], ["007", str(BIG), "q"]]
    lines = "\ufeff" + "\r\n\r\n".join(map(json.dumps, rows))
    assert triads(lines, "t.jsonl") == triads(json.dumps(rows, indent=2), "t.json") == expected
    with pytest.raises(InputError, match="line 3: this is no row of JSON"):
        triads(lines[:-5], "t.ndjson")


def test_a_json_copy_yields_to_the_table():
    for name in ("triads.json", "triads.csv"):
        Path(name).touch()
        assert find_table(Path(), "triads").name == name


def test_an_id_matches_as_its_database_exported_it():
    for known in (str(USER).upper(), USER.hex):
        assert match_id(str(USER), {known}) == known
    assert match_id("65e7" * 6, {f"ObjectId({'65e7' * 6})"}).startswith("ObjectId")


@pytest.mark.parametrize(
    "cell", ["{0}, {0}", "{0}|{0}", "{0},{0}", "{0} {0}", "['{0}']", "{{{0}}}"]
)
def test_several_urls_in_a_cell_are_named(cell, caplog):
    single = ["https://h.example/w_3,h_2/https://a.example/1.jpg", "https://h.example/a,b.jpg?c|d"]
    table = pd.DataFrame({"user": "u", "item": "i", "photo": [cell.format(single[1]), *single]})
    assert [row[2] for row in triads(table)] == single
    assert "row 0: one cell holds several photos" in caplog.text
    with pytest.raises(InputError, match="a row of its own"):
        triads(table[:1])


def test_several_files_in_a_cell_are_named(caplog):
    triads("user,item,photo\nu,i,a.jpg;b.JPG\n")
    assert "line 2: one cell holds several photos" in caplog.text


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("photo,url", {}),
        ("Photo ID,image_url", {}),
        ("key,path", {"photo_column": "key"}),
        ("photo,where", {"url_column": "where"}),
    ],
)
def test_an_address_apart_from_the_id(header, options):
    text = f"user,item,{header}\nu,i,1,https://h.example/1?sig=a\nu,i,2,a\\2.jpg\nu,i,3,NULL\n"
    found = triads(text, columns=["photo", "address"], **options)
    assert found == [["1", "https://h.example/1?sig=a"], ["2", "a/2.jpg"], ["3", "3"]]
    np.save("features.npy", np.eye(3))
    before = Dataset.load(".", **options)
    triads(text.replace("sig=a", "sig=b"), **options)
    after = Dataset.load(".", **options).subset([True, False, True])
    assert after.addresses.tolist() == ["https://h.example/1?sig=b", "3"]
    assert after.fingerprint == before.subset([True, False, True]).fingerprint


def test_a_link_to_a_page_is_no_address():
    Path("1.jpg").touch()
    for photos, pages in [(["1.jpg", "2.jpg"], "ab"), (["1", "2"], "aa")]:
        table = pd.DataFrame({"user": "u", "item": "i", "photo": photos, "url": [*pages]})
        assert Dataset.from_frame(table, np.eye(2)).addresses.tolist() == photos


def feedback(source):
    numeric = ["rating", "count", "impressions", "clicks"]
    return read_table(source, [], ["count"], TableOptions(), one_of=FEEDBACK, numeric=numeric)


def test_a_table_may_have_one_of_several_sets_of_columns(monkeypatch):
    monkeypatch.setattr(formats, "_CELLS_AT_ONCE", 4)
    Path("f.csv").write_text("Votes\nLoser;Winner;Count\n" + "a\\1;b;1.200\nb;c;0,5\nc;a;\n" * 2)
    table = feedback(Path("f.csv"))
    assert table["loser"].tolist() == ["a/1", "b", "c"] * 2
    np.testing.assert_equal(table["count"].to_numpy(), [1200, 0.5, np.nan] * 2)
    assert table.index.tolist() == [3, 4, 5, 6, 7, 8]
    marks = feedback(polars.DataFrame({"image": [1, 2], "stars": [4, None]}))
    np.testing.assert_equal(marks.to_dict("list"), {"photo": ["1", "2"], "rating": [4, np.nan]})
    with pytest.raises(InputError, match="photo, rating; winner, loser; photo, impressions"):
        feedback(pd.DataFrame({"photo": ["p"], "clicks": [1]}))
    with pytest.raises(InputError, match="row 1: the column 'rating' must hold numbers, not 'so'"):
        feedback(pd.DataFrame({"photo": "p", "rating": ["1", "so"]}))


def test_a_reader_may_have_its_own_words_for_a_column():
    def read(header):
        table = pd.DataFrame([header], columns=header).assign(photo="p")
        asked = ["photo"], ["user", "propensity"], TableOptions()
        return read_table(table, *asked, synonyms={"user": VISITOR}).drop(columns="photo")

    assert read(["visitor", "photographer"]).to_dict("list") == {"user": ["visitor"]}
    assert read(["author", "user_id"]).to_dict("list") == {"user": ["user_id"]}
    assert read(["author", "Propensity Score"]).columns.tolist() == ["propensity"]
    with pytest.raises(InputError, match="could each be the user column"):
        read(["visitor", "viewer"])
    with pytest.raises(InputError, match="'logging_prob' may be the propensity column"):
        read(["logging_prob"])


@pytest.mark.parametrize("cell", [[], ["a.jpg"], [{"large_image_url": "https://h.example/1.jpg"}]])
def test_lists_of_photos_are_named(cell):
    reviews = pd.DataFrame({"user_id": ["u", "v"], "item_id": "i", "images": [cell, []]})
    reviews.to_json("t.jsonl", orient="records", lines=True)
    reviews.to_csv("t.csv", index=False)
    for source in (reviews, Path("t.jsonl"), Path("t.csv")):
        with pytest.raises(InputError, match=r"a list of them.*a row of its own"):
            triads(source)


def test_lists_survive_every_format():
    table = pd.DataFrame({"item": ["i", "j"], "liked": [["a,1", "é"], None]})
    table.to_parquet("t.parquet")
    table.to_csv("t.csv")
    table.to_json("t.jsonl", orient="records", lines=True)
    for source in (table, *map(Path, ["t.parquet", "t.csv", "t.jsonl"])):
        liked = read_table(source, ["item"], ["liked"], TableOptions())["liked"]
        assert list(map(split_list, liked)) == [["a,1", "é"], []]


def test_a_table_of_one_column():
    Path("t.csv").write_text("item\npizza\npasta\n")
    assert read_table(Path("t.csv"), ["item"], [], TableOptions())["item"].tolist()[1] == "pasta"


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.jsonl"])
def test_a_long_log_is_read_compactly_to_the_same_values(name, monkeypatch):
    monkeypatch.setattr(formats, "_CELLS_AT_ONCE", 9)
    monkeypatch.setattr(tables, "_BLOCKS_TO_JOIN", 2)
    times = pd.date_range("2024-03-05 12:00", periods=40, freq="min", tz="Asia/Tokyo")
    log = pd.DataFrame({"photo": [f"p{n % 7}" for n in range(40)], "clicked": True, "time": times})
    log.to_csv("t.csv", index=False)
    log.to_parquet("t.parquet", row_group_size=6)
    log.to_json("t.jsonl", orient="records", lines=True, date_format="iso")
    asked = ["photo", "clicked"], ["time"], TableOptions()
    table = read_table(Path(name), *asked, numeric=["clicked"], compact=True)
    assert (table["photo"].tolist(), len(table["photo"].cat.categories)) == ([*log["photo"]], 7)
    assert table["clicked"].sum() == 40
    read = table["time"] if name == "t.parquet" else parse_dates(table["time"], None)
    assert read.tolist() == pd.date_range("2024-03-05 03:00", periods=40, freq="min").tolist()
