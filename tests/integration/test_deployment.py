"""A whole deployment: two workers behind nginx at a sub-path, following a registered name on a
remote MLflow server, with photos on another host. Run it under `.ci/with-services`.
"""

import os
import shutil
import signal
import uuid
from contextlib import chdir
from pathlib import Path

import pandas as pd
import psutil
import pytest
from browser import chromium, tab  # noqa: F401
from builders import random_triads, write_dataset
from photo_host import photo_host
from playwright.sync_api import expect
from processes import answers, free_port
from servers import ask, sample, started, until

from puelvis.site.feedback.log import read_log

# ruff: noqa: F811
pytestmark = pytest.mark.slow

TOKEN = {"Authorization": "Bearer sesame"}
NGINX = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    server {
        listen 127.0.0.1:%d;
        location /covers/ {
            proxy_pass %s;
            proxy_set_header Host covers.example;
            proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
        }
    }
}
"""


@pytest.fixture
def registry(monkeypatch):
    if not (uri := os.environ.get("PUELVIS_TEST_MLFLOW")):
        pytest.skip("PUELVIS_TEST_MLFLOW does not name an MLflow server")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)


@pytest.fixture
def proxy(start):
    if not (nginx := shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")):
        pytest.skip("needs nginx")

    def in_front_of(upstream):
        Path("nginx.conf").write_text(NGINX % (port := free_port(), upstream))
        url = f"http://127.0.0.1:{port}/covers/"
        process = start("-p", Path.cwd(), "-c", "nginx.conf", "-e", "stderr", program=[nginx])
        process.until(lambda: answers(f"{url}health"))
        return url

    return in_front_of


@pytest.fixture
def table():
    with photo_host() as host:
        table = random_triads(0, photos=120, users=12, items=6)
        yield table.assign(url=f"{host.url}/ok/" + table["photo"])


def test_a_week_of_a_deployment(registry, proxy, table, cli, start, tab):
    name = f"site-{uuid.uuid4().hex}"
    live, train = f"models:/{name}@live", ["train", "site", "--epochs", 1, "--all-data"]
    write_dataset("site", table)
    assert cli(*train, "--register", f"{name}@live").status == 0
    (machine := Path("another machine").absolute()).mkdir()
    with chdir(machine):
        server, upstream = started(
            start, live, "--workers", 2, "--log", "log", PUELVIS_TOKEN="sesame"
        )
    url = proxy(upstream)

    def workers():
        children = psutil.Process(server.popen.pid).children()
        return [child for child in children if "spawn_main" in " ".join(child.cmdline())]

    def on_each_worker(condition):
        for paused in until(lambda: len(found := workers()) == 2 and found):
            paused.suspend()
            try:
                until(condition)
            finally:
                paused.resume()

    def shown():
        pairs = [{"item": item} for item in table["item"].unique()]
        rows = ask(f"{url}explain/batch", {"pairs": pairs, "k": 100, "log": False}, **TOKEN).json()
        return {pick["photo"] for row in rows["results"] for pick in row["photos"]}

    def health():
        return ask(f"{url}health").json()

    # A visitor sees a cover from the other host, and clicks it.
    assert ask(f"{url}users").status == 401
    tab.add_init_script("sessionStorage.setItem('token', 'sesame')")
    tab.goto(f"{url}?user=3")
    picture = tab.locator(".cover img").first
    expect(picture).to_have_js_property("naturalWidth", 96)
    cover = picture.get_attribute("data-photo")
    assert picture.get_attribute("src") == table.set_index("photo")["url"][cover]
    picture.click()
    expect(tab.locator("#cover")).to_contain_text(cover)
    until(lambda: list(read_log(machine / "log").query("clicked > 0")["photo"]) == [cover])
    assert sample(ask(f"{url}metrics", **TOKEN).data.decode(), "puelvis_clicks_total") == 1

    # A takedown on the first machine reaches both workers, and the page that is open.
    assert cli("remove-photo", live, cover).status == 0
    on_each_worker(lambda: cover not in shown())
    expect(tab.locator(f"[data-photo={cover}]")).to_have_count(0)

    # A forgotten user leaves the server's own log, and the editors' choices.
    tab.get_by_role("link", name="Review").click()
    expect(tab.locator("#pair img")).to_have_count(2)
    winner = tab.locator("#left img").get_attribute("data-photo")
    tab.click("#left")
    expect(tab.locator("#count")).to_have_text("1 choice saved.")
    (choices,) = machine.glob("mlruns/choices/*.parquet")
    author = table.set_index("photo")["user"][winner]
    assert cli("forget-user", live, *{author, "3"}).status == 0
    on_each_worker(lambda: winner not in shown())
    until(lambda: read_log(machine / "log").empty and pd.read_parquet(choices).empty)

    # A new version goes live, and what was hidden stays hidden.
    before = health()["version"]
    assert cli(*train, "--register", f"{name}@candidate").status == 0
    assert cli("promote", f"models:/{name}@candidate", "--alias", "live").status == 0
    on_each_worker(lambda: health()["version"] != before)
    assert (health()["status"], shown() & {cover, winner}) == ("ok", set())

    server.popen.send_signal(signal.SIGTERM)
    assert (server.wait(), "Traceback" in server.err) == (0, False)
