"""Synthetic cities with the paper's counts and long tails, planted tastes and simple pictures.

Every photo shows one of a few subjects. A user's taste is one subject, or two, and most of their
photos show it. A vector mixes the subject with the appearance of the item, the user and the review.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from puelvis.core.arrays import FloatArray, IntArray, spans
from puelvis.core.console import Progress
from puelvis.core.errors import InputError, unknown_name
from puelvis.data.cities import CITIES, FEATURE_WIDTH, Counts
from puelvis.data.features import CHUNK, write_features
from puelvis.data.folder import write_triads
from puelvis.io.files import new_folder

SUBJECTS = 24
TWO_TASTES = 0.3
"""Share of users with a second taste."""
ON_TASTE = 0.6
"""Chance that a photo is drawn from its author's tastes, and not from all subjects."""
_LATENT = 64
_WEIGHTS = {"subject": 1.0, "item": 0.5, "user": 0.3, "review": 0.4, "photo": 0.9}
_SAMPLE_PHOTOS = dict(zip(CITIES, (2000, 2400, 2600, 2800, 3000, 3400), strict=True))


def synthesise(
    out: Path, like: str, scale: float = 1.0, seed: int = 0, *, pictures: bool = False
) -> Counts:
    """Write a dataset folder, with the planted truth in truth.parquet."""
    if like not in CITIES:
        raise unknown_name("city", like, CITIES)
    if not 0 < scale <= 100 or seed < 0:
        raise InputError("--scale must lie above 0 and up to 100, and --seed must not be negative.")
    counts = Counts(*(round(count * scale) for count in CITIES[like]))
    if counts.items < 2:
        raise InputError(f"--scale {scale} leaves {like} fewer than two items. Raise it.")
    rng = np.random.default_rng([seed, list(CITIES).index(like)])
    photos = _photos(counts, rng)
    ids = _ids("p", np.arange(counts.photos), counts.photos)
    ids = "photos/" + ids + ".png" if pictures else ids
    users = _ids("u", photos["user"].to_numpy(), counts.users)
    items = _ids("r", photos["item"].to_numpy(), counts.items)
    table = pd.DataFrame({"user": users, "item": items, "photo": ids, "date": photos["date"]})
    with new_folder(out) as folder:
        write_triads(folder, table, "synthetic", like=like, scale=scale, seed=seed)
        truth = photos[["subject", "taste", "second_taste"]].assign(photo=ids)
        truth.to_parquet(folder / "truth.parquet", index=False)
        write_features(folder, _vectors(photos, rng), ids.tolist(), FEATURE_WIDTH, "synthetic")
        if pictures:
            draw_pictures(folder, ids, photos["subject"].to_numpy(), photos["item"].to_numpy())
    return counts


def sample_city(home: Path, name: str) -> Path:
    """Return one of six small cities, written under `home` the first time."""
    folder = home / name
    if not folder.exists():
        scale = _SAMPLE_PHOTOS[name] / CITIES[name].photos
        synthesise(folder, name, scale, pictures=name == "gijon")
    return folder


def _ids(letter: str, numbers: IntArray, count: int) -> pd.Series:
    return letter + pd.Series(numbers).astype("str").str.zfill(len(str(count)))


def _share_out(total: int, weights: FloatArray, rng: np.random.Generator) -> IntArray:
    return rng.multinomial(total, weights / weights.sum())


def _reviews(counts: Counts, rng: np.random.Generator) -> pd.DataFrame:
    """Most users review one item, mostly a popular one. A few review many, and range wider."""
    regulars = counts.test_users
    total = round(counts.photos * counts.test_users / counts.test_photos)
    spare = max(total - counts.users - regulars, 0)
    extra = _share_out(spare, rng.lognormal(0, 1.5, regulars), rng)
    per_user, most = np.ones(counts.users, dtype=int), max(counts.items // 2, 2)
    per_user[rng.permutation(counts.users)[:regulars]] = np.minimum(2 + extra, most)
    user = np.repeat(np.arange(counts.users), per_user)

    fame = rng.permutation(np.arange(counts.items) + 2.0 + counts.items / 1500) ** -0.9
    item = np.empty(len(user), dtype=int)
    redraw = np.ones(len(user), dtype=bool)
    for _ in range(20):  # A user reviews an item once. Any repeat left after this merges.
        for kind, weights in ((per_user[user] == 1, fame), (per_user[user] > 1, fame**0.72)):
            chosen = redraw & kind
            item[chosen] = rng.choice(counts.items, chosen.sum(), p=weights / weights.sum())
        redraw = pd.Index(user * counts.items + item).duplicated()
    singles = rng.permutation(np.flatnonzero(per_user[user] == 1))
    item[singles[: counts.items]] = np.arange(counts.items)  # So that every item has a review.
    day = (np.sqrt(rng.random(len(user))) * 3650).astype(int)
    return pd.DataFrame({"user": user, "item": item, "date": np.datetime64("2010-01-01") + day})


def _photos(counts: Counts, rng: np.random.Generator) -> pd.DataFrame:
    reviews = _reviews(counts, rng)
    sizes = 1 + _share_out(counts.photos - len(reviews), rng.gamma(0.8, size=len(reviews)), rng)
    photos = reviews.loc[reviews.index.repeat(sizes)].reset_index(names="review")

    appeal = 1 / np.sqrt(np.arange(1, SUBJECTS + 1))
    appeal /= appeal.sum()
    first, second = rng.choice(SUBJECTS, (2, counts.users), p=appeal)
    second = np.where(rng.random(counts.users) < TWO_TASTES, second, first)
    photos["taste"], photos["second_taste"] = first[photos["user"]], second[photos["user"]]
    own = np.where(rng.random(len(photos)) < 0.5, photos["taste"], photos["second_taste"])
    any_subject = rng.choice(SUBJECTS, len(photos), p=appeal)
    photos["subject"] = np.where(rng.random(len(photos)) < ON_TASTE, own, any_subject)
    return photos


def _vectors(photos: pd.DataFrame, rng: np.random.Generator) -> Iterator[FloatArray]:
    """Yield non-negative vectors: a rectified random projection of each photo's latent mix."""

    def normal(*shape: int) -> FloatArray:
        return rng.standard_normal(shape, dtype=np.float32)

    photos = photos.assign(photo=photos.index)
    effects = {cause: normal(photos[cause].max() + 1, _LATENT) for cause in _WEIGHTS}
    length = np.sqrt(_LATENT * sum(weight**2 for weight in _WEIGHTS.values()))
    projection = normal(_LATENT, FEATURE_WIDTH) / np.float32(length)
    offset = 0.5 * normal(FEATURE_WIDTH)
    progress = Progress("Writing vectors", len(photos))
    for span in spans(len(photos), CHUNK):
        chunk = photos.iloc[span]
        latent = sum(weight * effects[cause][chunk[cause]] for cause, weight in _WEIGHTS.items())
        noise = rng.random((len(chunk), FEATURE_WIDTH), dtype=np.float32)
        yield 0.4 * np.maximum(latent @ projection + offset + noise, 0)
        progress.advance(len(chunk))


_COLOURS = ["#d1495b", "#edae49", "#00798c", "#66a182", "#6f4e9c", "#2e4057"]
_CORNERS = [40, 3, 4, 6]
_SIZE = 128


def draw_pictures(folder: Path, paths: Iterable[str], subjects: IntArray, items: IntArray) -> None:
    (folder / "photos").mkdir()
    rng = np.random.default_rng(0)
    for path, subject, item in zip(paths, subjects, items, strict=True):
        picture = Image.new("RGB", (_SIZE, _SIZE), f"hsl({item * 47 % 360}, 35%, 88%)")
        x, y = (_SIZE * rng.uniform(0.44, 0.56, 2)).tolist()
        plate = _SIZE * rng.uniform(0.34, 0.42)
        pen = ImageDraw.Draw(picture)
        pen.circle((x, y), plate, fill="white")
        pen.regular_polygon(
            (x, y, plate * 0.72),
            _CORNERS[subject % len(_CORNERS)],
            rotation=rng.uniform(-20, 20),
            fill=_COLOURS[(subject + subject // 12) % len(_COLOURS)],
        )
        picture.save(folder / path)
