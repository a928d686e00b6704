"""A table gives the same triads however it was saved, or a message that names the cause."""

from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from puelvis import InputError
from puelvis.data.triads import IDS, read_triads
from puelvis.io.dates import parse_dates
from puelvis.io.options import TableOptions

ROWS = [["007", "Café Ñ", "a/1.jpg"], ["7", "NA", "a/2.jpg"], ["NA", "null", "a/3.jpg"]]
CLEAN = "user,item,photo\n" + "".join(",".join(row) + "\n" for row in ROWS)
BODY = CLEAN.partition("\n")[2]


def read(content, name="triads.csv", **table_options):
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_triads(Path(name), TableOptions(**table_options))[0][IDS].to_numpy().tolist()


SAME = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Photos by user, exported today\n\n" + CLEAN,
    "header case": " USER , Item,Photo \n" + BODY,
    "synonyms": "User ID,restaurant,image\n" + BODY,
    "extra columns": "".join(f'{line},"a, b\nc"\n' for line in CLEAN.splitlines()),
    "trailing delimiter": "user,item,photo\n" + BODY.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", ", "),
    "windows paths": CLEAN.replace("/", "\\"),
    "header twice": CLEAN + "user,item,photo\n",
}


@pytest.mark.parametrize("kind", SAME)
def test_saved_forms_read_alike(kind):
    assert read(SAME[kind]) == ROWS


def test_a_flag_names_a_column():
    assert read("who,item,photo\n" + BODY, user_column="Who") == ROWS


def test_workbook_and_parquet_keep_ids_as_shown():
    book = openpyxl.Workbook()
    for row in [["Export"], [], IDS, [7, *ROWS[0][1:]], [7.0, *ROWS[1][1:]], ROWS[2]]:
        book.active.append(row)
    book.active["A4"].number_format = "000"
    book.save("triads.xlsx")
    assert read(None, "triads.xlsx") == ROWS
    pd.DataFrame({"user": [1.0, None], "item": [2, 3], "photo": ["a", "b"]}).to_parquet("t.parquet")
    assert read(None, "t.parquet") == [["1", "2", "a"]]


def test_blank_rows_are_counted_and_keep_their_place(caplog):
    Path("t.csv").write_text("user,item,photo\n,i,p\nu, ,q\nu,i,r\n")
    table, data_rows = read_triads(Path("t.csv"), TableOptions())
    assert (table["row"].tolist(), data_rows) == ([2], 3)
    assert "skipped 2 rows" in caplog.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("user,photo\nu,p\n", "no 'item' column"),
        ("author,customer,item,photo\na,b,i,p\n", "--user-column"),
        ("user,item,photo\nu,Fish, chips,p\n", "line 2: 4 values"),
        ('user,item,photo\nu,"i,p\nv,j,q\n', "line 2: a quote"),
        ('user,item,photo\nu,"i,p\nv,j",q\n', "stray quote"),
        ("user,item,photo\n1.23457E+15,i,p\n", "spreadsheet has rounded"),
        ("user,item,photo\nu,i,p\nv,i,p\n", "more than one user"),
        ("user,item,photo,split\nu,i,p,holdout\n", "'holdout'"),
        (CLEAN.encode() + "x,Café,y\n".encode("cp1252"), "mixes encodings"),
    ],
)
def test_what_is_ambiguous_is_refused(content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


@pytest.mark.parametrize(
    "spelling",
    [
        *("2024-03-25", "2024/03/25", "2024-03-25T01:00:00+01:00", "25/03/2024", "3/25/24"),
        *("25.03.2024 00:00", "25 March 2024", "Mar 25, 2024", "25-Mar-24", "20240325", "45376"),
        *("1711324800", "1711324800000"),
    ],
)
def test_usual_dates(spelling):
    assert parse_dates(pd.Series([spelling], dtype="str"), None)[0] == pd.Timestamp("2024-03-25")


def test_day_and_month_are_never_guessed():
    unclear = pd.Series(["01/02/2024"], dtype="str")
    with pytest.raises(InputError, match="--date-order"):
        parse_dates(unclear, None)
    assert [parse_dates(unclear, order)[0].month for order in ("dmy", "mdy")] == [2, 1]
    assert parse_dates(pd.Series(["01/02/2024", "13/02/2024"], dtype="str"), None)[0].month == 2
    for nonsense in ("soon", "March 3", "31/02/2024"):
        with pytest.raises(InputError, match="not a date"):
            parse_dates(pd.Series([nonsense], dtype="str"), None)
