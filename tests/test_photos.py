"""Images, downloads and `embed`'s bookkeeping, with a stand-in for the encoder."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from builders import triads
from photo_host import photo_host, picture, saved
from PIL import Image

from puelvis.data import features
from puelvis.data.folder import load_dataset
from puelvis.embedding import embed
from puelvis.embedding.cache import Cache
from puelvis.embedding.download import Downloader
from puelvis.embedding.options import Downloading
from puelvis.io import images
from puelvis.io.images import UnreadablePhoto, open_image


@pytest.fixture
def host():
    with photo_host() as running:
        yield running


def downloader(**limits):
    return Downloader(Downloading(**limits), Path("cache"))


def pixels(image):
    return np.asarray(image, dtype=float)


def test_usual_kinds_of_image_open_alike():
    plain, turned = picture(), Image.Exif()
    turned[0x0112] = 6
    grey = plain.convert("L")
    kinds = [
        (saved(plain.rotate(90, expand=True), "JPEG", exif=turned, quality=95), plain),
        (saved(plain.convert("CMYK"), "JPEG", quality=95), plain),
        (saved(plain, "WEBP", lossless=True), plain),
        (saved(grey), grey),
        (saved(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)), grey),
        (saved(Image.new("RGBA", plain.size, (9, 9, 9, 0))), Image.new("RGB", plain.size, "white")),
    ]
    for data, expected in kinds:
        assert abs(pixels(open_image(data)) - pixels(expected.convert("RGB"))).mean() < 4


def test_unreadable_images_say_why(monkeypatch):
    with pytest.raises(UnreadablePhoto, match="not an image"):
        open_image(b"text")
    with pytest.raises(UnreadablePhoto, match="damaged"):
        open_image(saved(picture(), "JPEG")[:-200])
    monkeypatch.setattr(images, "MOST_PIXELS", 100)
    with pytest.raises(UnreadablePhoto, match="100 pixels"):
        open_image(saved(picture()))


def test_downloads_are_limited_per_host_and_cached(host):
    urls, fetch = [f"{host.url}/ok/{n}" for n in range(30)], downloader(per_host=3).get
    with ThreadPoolExecutor(12) as pool:
        first = list(pool.map(fetch, urls))
    assert host.most_active <= 3
    assert list(map(downloader().get, urls)) == first
    assert sum(map(len, host.requests.values())) == 30


def test_retries_honour_retry_after_and_redirects_are_followed(host):
    fetch = downloader().get
    assert all(open_image(fetch(f"{host.url}/{kind}/1")) for kind in ("busy", "flaky", "moved"))
    refused, retried = host.requests["/busy/1"]
    assert retried - refused >= 1


@pytest.mark.parametrize(
    ("kind", "why", "tries"),
    [
        ("gone", "HTTP 404", 1),
        ("huge", "--max-mb", 1),
        ("slow", "timed out", 2),
        ("cut", "Incomplete", 2),
    ],
)
def test_failed_downloads_say_why(host, kind, why, tries):
    with pytest.raises(UnreadablePhoto, match=why):
        downloader(max_mb=1, timeout=0.5, retries=1).get(f"{host.url}/{kind}/1")
    assert len(host.requests[f"/{kind}/1"]) == tries


def test_the_cache_drops_what_was_used_longest_ago():
    cache = Cache(Path("cache"), 25)
    for name in "abc":
        cache.put(name, b"x" * 10)
        cache.get("a")
    assert [cache.get(name) is not None for name in "abc"] == [True, False, True]
    assert sum(path.stat().st_size for path in Path("cache").iterdir()) == 20


class Thumbnails:
    """Encodes a picture as its own 2 x 2 thumbnail, and counts."""

    encoded, fail_after = 0, None

    def __init__(self, name, weights):
        pass

    def prepare(self, source):
        return torch.tensor(pixels(open_image(source).resize((2, 2))) + 1).float().flatten()

    def encode(self, pictures):
        if Thumbnails.encoded == Thumbnails.fail_after:
            raise OSError("No space left on device")
        Thumbnails.encoded += len(pictures)
        return torch.stack(pictures).numpy()


@pytest.fixture
def album(monkeypatch):
    monkeypatch.setattr(embed, "Encoder", Thumbnails)
    monkeypatch.setattr(Thumbnails, "encoded", 0)
    Path("d").mkdir()
    table = triads(np.arange(20) // 2, np.arange(20) % 3)
    table.to_csv("d/triads.csv", index=False)
    for seed, photo in enumerate(table["photo"]):
        Path("d", photo).write_bytes(saved(picture(seed)))
    return table


def assert_each_photo_has_its_own_vector(count):
    dataset = load_dataset(Path("d"))
    expected = [Thumbnails(None, None).prepare(Path("d", photo)) for photo in dataset.photo_ids]
    assert len(dataset) == count
    assert np.array_equal(dataset.features[:], torch.stack(expected))


def test_embed_does_only_what_is_new(cli, album):
    assert (
        cli("embed", "d", "--encoder", "small", "--sample-users", 3, "--json").json["photos"] == 6
    )
    assert_each_photo_has_its_own_vector(6)
    assert cli("embed", "d", "--json").json == {
        "encoder": "small",
        "photos": 20,
        "embedded": 14,
        "unreadable": 0,
    }
    assert cli("embed", "d", "--json").json["embedded"] == 0
    assert Thumbnails.encoded == 20
    assert_each_photo_has_its_own_vector(20)
    assert cli("embed", "d", "--encoder", "large").refused("small", "--replace")
    assert cli("embed", "d", "--encoder", "large", "--replace", "--json").json["embedded"] == 20


def test_embed_resumes_after_a_failure_in_the_middle(cli, album, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr(Thumbnails, "fail_after", 8)
        assert cli("embed", "d", "--batch-size", 4).status == 1
    assert cli("embed", "d", "--json").json["embedded"] == 12
    assert_each_photo_has_its_own_vector(20)


def test_embed_recovers_from_a_merge_cut_between_its_two_files(cli, album, monkeypatch):
    write_json = features.write_json

    def write_and_fail(*arguments):
        write_json(*arguments)
        raise OSError("No space left on device")

    assert cli("embed", "d", "--sample-users", 3).status == 0
    with monkeypatch.context() as broken:
        broken.setattr(features, "write_json", write_and_fail)
        assert cli("embed", "d").status == 1
    assert cli("info", "d").refused("run it again")
    assert cli("embed", "d", "--json").json["embedded"] == 0
    assert_each_photo_has_its_own_vector(20)


def test_unreadable_photos_are_listed_left_out_and_retried(cli, album, host):
    album.loc[:3, "photo"] = [
        "absent.jpg",
        *(f"{host.url}/{kind}/1" for kind in ("ok", "gone", "page")),
    ]
    album.to_csv("d/triads.csv", index=False)
    assert cli("embed", "d", "--json").json["unreadable"] == 3
    assert set(pd.read_csv("d/unreadable.csv")["reason"].str[:8]) == {
        "no such ",
        "HTTP 404",
        "not an i",
    }
    assert cli("info", "d", "--json").json["photos"] == 17
    host.mended = True
    assert cli("embed", "d", "--json").json["embedded"] == 1
    assert len(pd.read_csv("d/unreadable.csv")) == 2
