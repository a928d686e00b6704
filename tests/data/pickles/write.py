"""Writes two invented reviews as the installed pandas pickles them. Run it under each version."""

from pathlib import Path

import pandas as pd

when = pd.to_datetime(["2018-03-12", "2019-12-01"])
reviews = pd.DataFrame(
    {
        "reviewId": [1, 2],
        "userId": ["A", "B"],
        "restaurantId": [7, 8],
        "date": when,
        "images": [[{"image_url_lowres": f"https://photos.example/{n}.jpg"}] for n in (1, 2)],
        "language": pd.Categorical(["es", "en"]),
        "title": pd.array(["Rico", None], dtype="string"),
        "rating": pd.array([40, None], dtype="Int64"),
        "mean": pd.array([4.5, None], dtype="Float64"),
        "liked": pd.array([True, None], dtype="boolean"),
        "posted": when.tz_localize("UTC"),
        "local": when.tz_localize("Europe/Madrid"),
        "wait": when - when[0],
        "seen": pd.Series([when[0], pd.NaT], dtype=object),
        "day": when.date,
    }
)
reviews.index = when
reviews.to_pickle(Path(__file__).with_name(f"pandas-{pd.__version__}.pkl"))
