"""A table gives the same triads however it was saved, or a message that names the cause."""

import gzip
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from puelvis import Dataset, InputError
from puelvis.data.triads import read_triads
from puelvis.io.files import COMPRESSIONS, read_text
from puelvis.io.ids import IDS, match_ids
from puelvis.io.output import write_table
from puelvis.io.tables import TableOptions, read_other_columns, read_table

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
    "utf-32": CLEAN.encode("utf-32"),
    "padded title": "Export;;\n;;\n" + CLEAN.replace(",", ";"),
    "total": "user,item,photo\n,,3,Grand total\n" + BODY,
    "two users": "author,user_id,item,photo\n" + "".join(f"x,{n}\n" for n in BODY.splitlines()),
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
    "markdown fence": f"```csv\n{CLEAN}```\n",
    "header twice": CLEAN + "user,item,photo\n",
    "rule under the header": "user,item,photo\n---,---,---\n" + BODY,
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
        ("Title\nuser,item,photo\nu,Fish, chips, peas,p\n", "line 3: 5 values"),
        ('user,item,photo,note\nu,i,p,"a\nb"\n1.2E+15,i,q\n', "line 4: the user"),
        ("user,item,photo\nann\0a,i,p\n", "line 2 holds a NUL"),
        (CLEAN.encode("utf-16-be"), "--encoding utf-16"),
        (b"user,item,photo\n%s,i,p\n" % "Юлия".encode("cp1251"), "name its --encoding"),
        ("user,item,photo\nFrançois,i,p\n".encode("mac_roman"), "name its --encoding"),
        ('user,item,photo\nu,"i,p\nv,j,q\n', "line 2: a quote"),
        ('user,item,photo\nu,"i,p\nv,j",q\n', "stray quote"),
        ("user,item,photo\n1.23457E+15,i,p\n", "spreadsheet has rounded"),
        ("user,item,photo\nu,i,p\nv,i,p\n", "more than one user"),
        ("user,item,photo,split\nu,i,p,holdout\n", "'holdout'"),
        (CLEAN.encode() + "x,Café,y\n".encode("cp1252"), "mixes encodings"),
        ("user,item,photo\nЮлия,i,p\n".encode() + "Юлия,i,q\n".encode("cp1251"), "mixes encodings"),
        pytest.param(gzip.compress(CLEAN.encode()), "packed file", id="gzip"),
        pytest.param(f"user,item,photo\n{'x' * 40_000},i,p\n", "longer than 32,767", id="long id"),
    ],
)
def test_what_is_ambiguous_is_refused(content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


@pytest.mark.parametrize("name", ["Peña Güell", "São João", "Müller", "a\xa0b", "£5", "½ price ©"])
def test_windows_1252_is_read_and_named(name, caplog):
    rows = "".join(f"u{n},i,photos/{n}.jpg\n" for n in range(500))
    assert read(f"user,item,photo\n{rows}{name},i,p\n".encode("cp1252"))[-1][0] == name
    assert "read as cp1252" in caplog.text
    assert "--encoding" in caplog.text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\x1a\ufeff")))
def test_utf_8_is_never_taken_for_anything_else(text):
    Path("t.txt").write_bytes(f"item\n{text}".encode())
    assert read_text(Path("t.txt")) == f"item\n{text}"


def test_a_named_encoding_is_taken_without_a_word(caplog):
    content = "user,item,photo\nŁukasz,i,p\n".encode("cp1250")
    assert read(content, encoding="cp1250") == [["Łukasz", "i", "p"]]
    assert not caplog.text
    assert read(CLEAN.encode("utf-16-be"), encoding="UTF-16-BE") == ROWS
    assert read(CLEAN.encode("utf-8-sig"), encoding="cp1250") == ROWS
    assert read(CLEAN.encode("latin-1"), encoding="latin-1") == ROWS
    for encoding in ("klingon", "utf-8", "zip"):
        with pytest.raises(InputError, match=f"no text in {encoding}"):
            read(content, encoding=encoding)


@pytest.mark.parametrize("packed", COMPRESSIONS)
def test_every_compression_that_pandas_writes(packed):
    path = Path(f"triads.csv{packed}")
    pd.DataFrame(ROWS, columns=IDS).to_csv(path, index=False)
    assert read(None, path) == ROWS
    with pytest.raises(InputError, match="cannot be unpacked"):
        read(path.read_bytes()[:30], path)


def test_parquet_parts_keep_their_text_and_match_no_vectors_by_position():
    table = pd.DataFrame({"user": "007", "item": "i", "photo": [f"p{n}" for n in range(12)]})
    Path("parts.parquet").mkdir()
    Path("parts.parquet/_SUCCESS").touch()
    for n in range(12):
        table[n : n + 1].to_parquet(f"parts.parquet/part.{n}.parquet")
    table.to_parquet("by-user.parquet", partition_cols=["user"])
    for folder in ("parts.parquet", "by-user.parquet"):
        assert sorted(read(None, folder)) == sorted(table.values.tolist())
    np.save("features.npy", np.eye(12))
    with pytest.raises(InputError, match=r"list the photo of each vector in features\.json"):
        Dataset.load("parts.parquet")
    with pytest.raises(InputError, match="not a whole Parquet"):
        read(Path("parts.parquet/part.0.parquet").read_bytes()[:-9], "cut.parquet")


def workbook(edit, last_cells=0):
    """Save the clean table as a workbook, with its sheet's XML edited."""
    book = openpyxl.Workbook()
    for row in [IDS, *ROWS]:
        book.active.append(row)
    for row in range(last_cells):
        book.active.cell(9 + row, 16_384).number_format = "0"
    book.save("plain.xlsx")
    with (
        zipfile.ZipFile("plain.xlsx") as plain,
        zipfile.ZipFile("t.xlsx", "w", zipfile.ZIP_DEFLATED) as edited,
    ):
        for name in plain.namelist():
            edited.writestr(name, edit(plain.read(name)) if "sheet1" in name else plain.read(name))
    return "t.xlsx"


def test_a_workbook_is_read_whatever_size_it_claims():
    assert read(None, workbook(bytes, last_cells=2000)) == ROWS
    assert read(None, workbook(lambda xml: xml.replace(b"A1:C4", b"A1:A1"))) == ROWS


@pytest.mark.parametrize("kept", [100, -60, -250])
def test_a_cut_sheet_is_named(kept):
    with pytest.raises(InputError, match=r"t\.xlsx is not a whole"):
        read(None, workbook(lambda xml: xml[:kept]))


def test_what_unpacks_beyond_the_limit_is_refused():
    padding = b" " * 40_000_000
    Path("t.csv.gz").write_bytes(gzip.compress(CLEAN.encode() + padding))
    for name in (workbook(lambda xml: xml + padding), "t.csv.gz"):
        with pytest.raises(InputError, match="32 MB and 200 times its size"):
            read(None, name)


def test_wide_tables_and_long_cells_give_short_messages():
    header = ",".join(f"c{n}" for n in range(2_000))
    with pytest.raises(InputError, match="no 'item'") as refusal:
        read(f"{'x' * 10**6},{header}\n")
    assert len(str(refusal.value)) < 500
    assert read(f"user,item,photo,{header}\nu,i,p,{'x' * 10**6}\n") == [["u", "i", "p"]]
    assert read_other_columns(Path("triads.csv"), TableOptions()).shape == (1, 2_000)


def test_a_workbook_cannot_hold_a_control_character():
    with pytest.raises(InputError, match=r"the user 'u\\x1b\[0m'"):
        write_table(pd.DataFrame({"user": ["u\x1b[0m"], "rank": [1]}), Path("o.xlsx"))
    assert not list(Path().iterdir())


AWKWARD = st.text("ab07=+-@ ,;|\t\"'é#", min_size=1, max_size=5).map(
    lambda text: f"{text}x".strip()
)


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
@given(users=st.lists(AWKWARD.filter(lambda text: text[0] != "'"), min_size=1, max_size=4))
def test_what_we_write_we_read_back(suffix, users):
    path = Path(f"picks{suffix}")
    write_table(pd.DataFrame({"user": pd.Series(users, dtype=object), "item": "i"}), path)
    pairs = read_table(path, ["user", "item"], [], TableOptions())
    assert match_ids(pairs["user"], pd.Index(users).unique()).tolist() == users
    assert suffix != ".csv" or not pairs["user"].str.match(r"[=+\-@]").any()
