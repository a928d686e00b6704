"""The served page and the MLflow UI in Chromium, and the server under load."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import urllib3
from builders import random_triads, save_model, write_dataset
from playwright.sync_api import expect, sync_playwright
from processes import ROOT, answers, free_port

from puelvis.data.folder import load_dataset
from puelvis.explainer import edits

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    browser = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if not browser:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=browser).new_page(
            viewport={"width": 2000, "height": 900}
        )


def serve(start, model, **environment):
    server = start("serve", model, "--port", 0, program=[ROOT / "docker/start.sh"], **environment)
    return re.search(r"http://\S+", server.until(lambda: "http://" in server.out).out)[0]


def test_the_page_shows_photos_behind_a_token(page, start, saved_models, city):
    page.goto(serve(start, saved_models("taste"), PUELVIS_TOKEN="sesame"))
    for name, value in {
        "user": city.user_ids[0],
        "item": city.triads()["item"].mode()[0],
        "token": "x",
    }.items():
        page.fill(f"[name={name}]", value)
    page.click("button")
    expect(page.locator("#status")).to_contain_text("Bearer")
    page.fill("[name=token]", "sesame")
    page.click("button")
    expect(page.locator("#status")).to_contain_text("Personalised")
    expect(page.locator("#picks img")).to_have_count(5)
    expect(page.locator("#picks img").first).to_have_js_property("naturalWidth", 128)


def test_ids_stay_text_on_the_page(page, start):
    table = random_triads(0).map('"><b id=injected>{}</b>'.format).drop(columns="date")
    page.goto(serve(start, save_model(load_dataset(write_dataset("d", table)), "taste", Path("m"))))
    expect(page.locator("figcaption").first).to_contain_text("<b id=injected>")
    expect(page.locator("#injected")).to_have_count(0)


def test_no_request_is_dropped_while_the_model_is_replaced(start, saved_models, city):
    model = Path(shutil.copytree(saved_models("taste"), "model"))
    item = city.triads()["item"].mode()[0]
    url = f"{serve(start, model)}explain?user={city.user_ids[0]}&item={item}"
    pool = urllib3.PoolManager(maxsize=4, retries=False, timeout=60)
    best = pool.request("GET", url).json()["photos"][0]["photo"]

    def ask_until_it_is_gone():
        for _ in range(20_000):
            response = pool.request("GET", url)
            assert response.status == 200
            if response.json()["photos"][0]["photo"] != best:
                return True
        return False

    with ThreadPoolExecutor(4) as threads:
        clients = [threads.submit(ask_until_it_is_gone) for _ in range(4)]
        edits.remove_photos(model, [best])
    assert all(client.result() for client in clients)


def test_the_ui_opens_on_pu_and_non_pu_runs(page, cli, store, start):
    write_dataset("data/town", random_triads(0))
    runs = cli("benchmark", "--epochs", 1, "--min-user-photos", 1, "--json").json["runs"]
    port = free_port()
    ui = start("ui", "--port", port).until(lambda: answers(f"http://127.0.0.1:{port}/health"))
    page.goto(re.search(r"Open (\S+)", ui.out)[1])
    for name in ("town elvis+pu seed 0", "town elvis+uniform seed 0", "test_auc"):
        expect(page.get_by_text(name, exact=True).first).to_be_visible()
    expect(page.get_by_text(str(runs[-1]["metrics"]["auc"])[:5]).first).to_be_visible()
