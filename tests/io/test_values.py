"""Numbers, truth values and lists mean the same, whichever program wrote them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from puelvis import Dataset, InputError
from puelvis.io.values import equals, numbers, split_list, truth


def column(*cells, delimiter=",", **options):
    """Return the cells as a site's policy gets them: from a dataset's file."""
    table = pd.DataFrame({"user": "u", "item": "i", "photo": range(len(cells)), "likes": cells})
    table.to_csv("triads.csv", sep=delimiter, index=False)
    np.save("features.npy", np.ones((len(cells), 1)))
    return Dataset.load(Path(), **options).columns["likes"]


@pytest.mark.parametrize(
    ("cells", "delimiter", "expected"),
    [
        (["1.5", "-2", "1e3", ".5", "+3"], ",", [1.5, -2, 1000, 0.5, 3]),
        (["4.125", "3", "2.375"], ",", [4.125, 3, 2.375]),
        (["4.120", "3.000"], ",", [4.12, 3]),
        (["1.200", "0.125"], ";", [1.2, 0.125]),
        (["1.200", "4,5"], ";", [1200, 4.5]),
        (["1.200", "1.234.567"], ";", [1200, 1234567]),
        (["1,200", "1,234.5"], ",", [1200, 1234.5]),
        (["1,200", "0,125"], ";", [1.2, 0.125]),
        (["1 200", "1\u202f200,5", "1'200", "\u22123"], ";", [1200, 1200.5, 1200, -3]),
        (["12%", "0.5 %"], ",", [0.12, 0.005]),
        (["t", "F", "Yes", "FALSE", "good", "bad"], ",", [1, 0, 1, 0, 1, 0]),
        (["\\N", "NULL", "", "#N/A", "undefined", "7"], "\t", [*[np.nan] * 5, 7]),
    ],
)
def test_numbers(cells, delimiter, expected):
    np.testing.assert_allclose(numbers(column(*cells, delimiter=delimiter), "it"), expected)


@pytest.mark.parametrize(
    ("cell", "delimiter"),
    [("1.200", ";"), ("1.234", ";"), ("1.234", "\t"), ("1.200", ","), ("1,200", ",")],
)
def test_a_number_that_reads_two_ways_needs_the_decimal_mark(cell, delimiter):
    with pytest.raises(InputError, match=f"'likes' holds '{cell}', which is ambiguous.*--decimal"):
        numbers(column(cell, "15", delimiter=delimiter), "it")
    read = [numbers(column(cell, delimiter=delimiter, decimal=mark), "it")[0] for mark in ".,"]
    whole = int(cell[0] + cell[2:])
    assert read == ([whole / 1000, whole] if "." in cell else [whole, whole / 1000])


@pytest.mark.parametrize("cell", ["many", "1.2K", "inf", "1e999", "1,2,3", "$5", "1.2.3"])
def test_other_text_is_no_number(cell):
    with pytest.raises(InputError, match="must hold numbers"):
        numbers(column("1", cell), "it")


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_floats_come_back_exactly_with_either_mark(values):
    for mark in ".,":
        texts = pd.Series([repr(value).replace(".", mark) for value in [*values, 0.5]])
        assert numbers(texts, "it").tolist() == [*values, 0.5]


@pytest.mark.parametrize("cells", ["t f", "TRUE FALSE", "1 0", "1.0 0.0", "Y N", "yes no", "-1 0"])
def test_truth_values_are_one_however_they_are_spelt(cells):
    hidden = column(*cells.split(), "\\N")
    assert equals(hidden, "true").tolist() == [True, False, False]
    assert equals(hidden, "False").tolist() == [False, True, False]
    assert equals(hidden, "").tolist() == [False, False, True]


def test_truth_in_another_language_is_refused():
    with pytest.raises(InputError, match="'wahr', 'falsch', which is neither true nor false"):
        equals(column("WAHR", "FALSCH"), "true")
    with pytest.raises(InputError, match="'sí', which is neither"):
        equals(column("sí", "no"), "true")
    with pytest.raises(InputError, match="'wahr', which is neither"):
        equals(column("true", "false", "WAHR"), "true")
    with pytest.raises(InputError, match="'WAHR' is neither"):
        equals(column("true", "false"), "WAHR")
    assert equals(column("WAHR", "FALSCH"), "wahr").tolist() == [True, False]
    assert equals(column("false", "NA"), "true").tolist() == [False, False]


def test_other_values_stay_apart():
    assert equals(column("Approved", "none", "-1", "10"), "approved").tolist() == [1, 0, 0, 0]
    assert equals(column("-1", "0", "1"), "true").tolist() == [False, False, True]
    assert equals(column("ja", "si", "en"), "ja").tolist() == [True, False, False]
    assert equals(column("en\xa0revisio\u0301n\u200b", "ok"), "En revisión").tolist() == [1, 0]
    assert [truth(text) for text in ("On", "0", "2", "")] == [True, False, None, None]


@pytest.mark.parametrize(
    "cell",
    [
        *('["a b", "c"]', "['a b', 'c']", "['a b' 'c']", '{"a b",c}', "[a b, c]"),
        *("a b|c", "a b; c", "a b, c", " a b,c, "),
    ],
)
def test_a_list_in_a_cell(cell):
    assert split_list(cell) == ["a b", "c"]


def test_lists_of_other_kinds():
    urls = ["https://h.example/w_3,h_2/a.jpg", "https://h.example/b.jpg"]
    assert [split_list(mark.join(urls)) for mark in (",", " | ", " ")] == [urls] * 3
    assert [split_list(cell) for cell in ("", "[]", "{}", "NULL")] == [[]] * 4
    assert split_list('[{"item": "a", "weight": 2}]') == [{"item": "a", "weight": 2}]
    assert split_list("{007,8}") == ["007", "8"]
