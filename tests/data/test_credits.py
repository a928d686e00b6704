from pathlib import Path

import pytest

from puelvis import InputError
from puelvis.data.credits import credits_in, read_credits

DEED = "https://creativecommons.org/licenses/by-sa/4.0/"


def write(author="Ann", source="", licence=""):
    row = f"p.jpg,{author},{source},{licence}"
    Path("attribution.csv").write_text(f"photo,author,source,license\n{row}\n", encoding="utf-8")


@pytest.mark.parametrize(
    ("written", "name", "link"),
    [
        (DEED, "CC BY-SA 4.0", DEED),
        ("CC BY-SA 4.0", "CC BY-SA 4.0", DEED),
        ("https://site.example/terms", "licence", "https://site.example/terms"),
        ("Used with permission", "Used with permission", ""),
        ("", "", ""),
    ],
)
def test_a_licence_is_a_link_or_a_name(written, name, link):
    write(licence=written)
    credit = credits_in(Path())["p.jpg"]
    assert (credit.licence, credit.licence_name, credit.licence_url) == (written, name, link)


def test_a_missing_column_goes_by_its_documented_name():
    Path("attribution.csv").write_text("photo,source\np.jpg,https://site.example\n")
    with pytest.raises(InputError, match="has no 'author' column"):
        read_credits(Path())
    Path("attribution.csv").write_text("photo,credit\np.jpg,Ann\n")
    assert read_credits(Path())["p.jpg"].author == "Ann"


def test_a_credit_holds_no_script_and_no_colour_code():
    write("\x1b[32mAnn\xa0Lee\x1b[0m", "javascript:go()", "javascript:go()")
    assert read_credits(Path()) == {"p.jpg": ("Ann Lee", "", "javascript go()")}


def test_credits_follow_their_file_and_outlast_a_bad_one(caplog):
    assert credits_in(Path()) == {}
    for author in ("Ann", "Bobby"):
        write(author)
        assert credits_in(Path())["p.jpg"].author == author
    write('"never closed')
    assert [credits_in(Path())["p.jpg"].author for _ in range(2)] == ["Bobby", "Bobby"]
    assert caplog.text.count("never closed") == 1
    with pytest.raises(InputError, match="line 2"):
        read_credits(Path())
