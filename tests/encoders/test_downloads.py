"""Downloading photos from a host on loopback."""

from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from photo_host import photo_host

from puelvis.encoders.download import Cache, Downloader
from puelvis.encoders.options import Downloading
from puelvis.io.images import UnreadablePhoto, open_image


@pytest.fixture
def host():
    with photo_host() as running:
        yield running


def downloader(**limits):
    return Downloader(Downloading(**limits), Path("cache"))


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
        ("dribble", "timed out", 2),
        ("loop", "too many redirects", 6),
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


def test_the_cache_deletes_only_its_own_files():
    Path("cache").mkdir()
    Path("cache/mine.txt").write_text("mine")
    downloader(cache_mb=0)
    assert Path("cache/mine.txt").exists()


@pytest.mark.parametrize("url", ["http://", "http://[::1/a.jpg", "http://127.0.0.1:port/a.jpg"])
def test_malformed_urls_are_not_retried(url):
    with pytest.raises(UnreadablePhoto, match=r"not a valid http\(s\) URL$"):
        downloader().get(url)


def test_a_redirect_in_raw_utf8_and_a_password_in_the_url(host):
    download = downloader().fetch(host.url.replace("//", "//me:secret@") + "/accent/1")
    assert download.redirect.endswith("/ok/caf%C3%A9")
    assert host.last_headers["Authorization"] == "Basic " + b64encode(b"me:secret").decode()


def test_proxies_are_taken_from_the_environment(host, monkeypatch):
    monkeypatch.delenv("NO_PROXY", raising=False)
    with photo_host() as proxy:
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("http_proxy", proxy.url.removeprefix("http://"))
        downloader().get(f"{host.url}/ok/1")
        monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//me:secret@"))
        downloader().get(f"{host.url}/ok/2")
        monkeypatch.setenv("no_proxy", host.url.removeprefix("http://"))
        downloader().get(f"{host.url}/ok/3")
    assert (len(proxy.requests), list(host.requests)) == (2, ["/ok/3"])
    assert proxy.last_headers["Proxy-Authorization"] == "Basic " + b64encode(b"me:secret").decode()


def test_a_fresh_download_takes_the_cache_only_on_the_hosts_word(host):
    fetch, url = downloader().fetch, f"{host.url}/tagged/1"
    first = fetch(url).data
    assert (fetch(url, fresh=True).data, host.bytes_sent) == (first, len(first))
    host.mended = True
    assert first != fetch(url, fresh=True).data == fetch(url).data
