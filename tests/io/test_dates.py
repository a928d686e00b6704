import numpy as np
import pandas as pd
import pytest
from builders import dataset_of, triads

from puelvis import InputError
from puelvis.core.settings import Protocol
from puelvis.data.split import make_split
from puelvis.io.values import parse_dates


def parse(*texts, order=None):
    return parse_dates(pd.Series(texts, dtype="str"), order).tolist()


@pytest.mark.parametrize(
    "spelling",
    [
        *("2024-03-25", "2024/03/25", "2024-03-25T01:00:00+01:00", "25/03/2024", "3/25/24"),
        *("25.03.2024 00:00", "25 March 2024", "Mar 25, 2024", "25-Mar-24", "20240325", "45376"),
        *("1711324800", "1711324800000", "1711324800000000", "1711324800000000000"),
        *("1711324800.0", "1.7113248e+18", "2024:03:25 00:00:00", "2024年3月25日"),
        *("25 de marzo de 2024", "25 mar. 2024", "Mon, 25 Mar 2024 00:00:00 GMT"),
    ],
)
def test_usual_dates(spelling):
    assert parse(spelling) == [pd.Timestamp("2024-03-25")]


def test_every_spanish_month():
    months = "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre"
    dates = parse(*(f"2 de {month} de 2018" for month in [*months.split(), "Diciembre"]))
    assert dates == [pd.Timestamp(2018, month, 2) for month in range(1, 13)]


def test_unix_time_before_1970():
    assert parse("-315619200") == [pd.Timestamp("1960-01-01")]


def test_a_reset_clock_is_no_day_number():
    assert parse("1711324800", "1711324801", "86400")[2] is pd.NaT


def test_day_and_month_are_never_guessed():
    with pytest.raises(InputError, match="--date-order"):
        parse("01/02/2024")
    assert [parse("01/02/2024", order=order)[0].month for order in ("dmy", "mdy")] == [2, 1]
    assert parse("01/02/2024", "13/02/2024", "99/99/2024")[0].month == 2


@pytest.mark.parametrize(
    "odd",
    [
        *("1934-00-01", "1934-00-01 00:00:00", "2010-05-00", "2010-13-05", "0000-00-00 00:00:00"),
        *("soon", "March 3", "31/02/2024", "7", "1e999", "", "N/A"),
    ],
)
def test_a_few_odd_dates_count_as_undated(odd, caplog):
    day = pd.Timestamp("2024-03-25")
    assert parse("2024-03-25", odd, "2024-03-25") == [day, pd.NaT, day]
    assert "line 1" in caplog.text
    assert "1 rows count as undated" in caplog.text
    with pytest.raises(InputError, match=r"not a date|no date"):
        parse(odd)


def test_an_undated_photo_is_never_the_latest():
    dates = ["1934-00-01", "1950-01-01", "", "2020-01-01"]
    dataset = dataset_of(triads(list("aaab"), list("xyzy"), date=dates))
    for seed in range(5):
        split = make_split(dataset, Protocol(holdout="latest", split_seed=seed))
        assert np.array_equal(split.refit.held_out, [1])


@pytest.mark.parametrize(
    "spelling",
    [
        *("Tue Mar 05 2024 12:00:00 GMT+0900", "Tue Mar 05 2024 12:00:00 GMT+0900 (日本標準時)"),
        *("Mon Mar 04 2024 22:00:00 GMT-0500 (EST)", "March 5, 2024 at 12:00:00\u202fPM UTC+9"),
        *("2024-03-05 08:30:00 GMT+5:30", "Tue Mar 05 12:00:00 JST 2024", "2024-03-05 04:00 CET"),
        *("2024-03-05 12:00:00 +0900 JST", "2024-03-05 12:00:00+09", "2024-03-05 03:00:00 UTC"),
        *("2024-03-05T12:00:00+09:00[Asia/Tokyo]", "2024-03-04 22:00:00 America/New_York"),
        *("05-MAR-24 12.00.00.000000 PM +09:00", "Mar  5 2024  3:00:00:000AM"),
    ],
)
def test_one_moment_as_programs_write_it(spelling):
    assert parse(spelling) == [pd.Timestamp("2024-03-05 03:00")]


@pytest.mark.parametrize("zone", ["CST", "IST", "Middle/Earth"])
def test_a_zone_is_never_guessed(zone):
    with pytest.raises(InputError, match="not a date"):
        parse(f"2024-03-05 12:00:00 {zone}")


@pytest.mark.parametrize("mark", "-/.")
def test_a_year_of_two_digits_may_come_first_or_last(mark):
    texts = [mark.join(parts) for parts in (("24", "12", "31"), ("24", "03", "15"))]
    with pytest.raises(InputError, match=r"cannot tell.*24.12.31.*--date-order"):
        parse(*texts)
    assert parse(*texts, order="ymd")[0] == pd.Timestamp("2024-12-31")
    assert parse(*texts, order="dmy")[0] == pd.Timestamp("2031-12-24")


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        *(("2024-03-25", other) for other in ("25/03/2024", "25 March 2024", "1711324800")),
        *(("2024-03-25", other) for other in ("2024-03-25 25:61", "/Date(1709607600000)/")),
        ("25/03/2024", "03/26/2024"),
        ("25/03/2024", "2024-03-25"),
        ("1711324800", "1711324800000"),
        ("45376", "2460374.625"),
    ],
)
def test_a_date_in_another_format_is_refused(usual, other):
    with pytest.raises(InputError, match="line 3: "):
        parse(usual, usual.replace("5", "6"), usual.replace("5", "7").replace("8", "9"), other)
