"""The served page, the API's docs and the gallery in Chromium."""

import shlex
from pathlib import Path

import pytest
from browser import page  # noqa: F401
from builders import random_triads, save_model, write_dataset
from playwright.sync_api import expect
from servers import encode_by_colour, png, running

from puelvis import Explainer
from puelvis.data.folder import load_dataset
from puelvis.serving.app import create_app

pytestmark = pytest.mark.slow


@pytest.fixture
def tab(page):  # noqa: F811
    """A phone's page, on which no script may fail and nothing may come from outside."""
    faults = []
    page.set_viewport_size({"width": 360, "height": 740})
    page.on("pageerror", faults.append)
    ours = ("http://127.0.0.1:", "data:", "blob:", "file:")
    page.on("request", lambda request: request.url.startswith(ours) or faults.append(request.url))
    yield page
    assert not faults


def under_a_sub_path(app):
    """Do what a proxy does that serves the app at /picks/."""

    async def proxy(scope, receive, send):
        if scope["type"] == "http":
            is_ours = scope["path"].startswith("/picks/")
            scope["path"] = scope["path"].removeprefix("/picks") if is_ours else "/elsewhere"
        await app(scope, receive, send)

    return proxy


def fits(tab):
    return tab.evaluate("document.documentElement.scrollWidth <= innerWidth")


def shows(tab, section, picks):
    pictures = tab.locator(f"{section} figure > img")
    expect(pictures).to_have_count(len(picks))
    for place, pick in enumerate(picks):
        expect(pictures.nth(place)).to_have_attribute("alt", pick.photo)
    return True


def ask(tab, **values):
    for name, value in values.items():
        tab.locator(f"[name={name}]").press("Control+a")
        tab.keyboard.type(value)
    tab.keyboard.press("Enter")


def test_a_first_visit_behind_a_token_and_a_proxy(tab, saved_models, city):
    explainer = Explainer.load(saved_models("taste"))
    user, item = (city.triads()[name].mode()[0] for name in ("user", "item"))
    with running(under_a_sub_path(create_app(saved_models("taste"), token="sesame"))) as server:
        tab.goto(f"{server.url}picks/")
        ask(tab, token="x")
        expect(tab.locator("#status")).to_have_text("That token is wrong.")
        ask(tab, token="sesame")
        expect(tab.locator("#picks")).to_contain_text("Personalised from")

        ask(tab, user=user, item=item.upper())
        expect(tab.locator("#results")).to_be_hidden()
        tab.locator("#status").get_by_role("button", name=item).click()
        picks, personal = (explainer.explain(user, item, 6, personal=p) for p in (None, 1))
        assert shows(tab, "#picks", picks)
        assert shows(tab, "#visitor", explainer.explain("", item, 6))
        expect(tab.locator("#picks .why").first).to_have_text(picks[0].why)
        for picture in ("#taste img", "#picks figure > img", "#picks .reason img"):
            tab.locator(picture).first.scroll_into_view_if_needed()
            expect(tab.locator(picture).first).to_have_js_property("naturalWidth", 128)
        assert fits(tab)

        tab.fill("#personal", "1")
        assert shows(tab, "#picks", personal)
        tab.reload()
        assert personal != picks and shows(tab, "#picks", personal)
        tab.go_back()
        assert shows(tab, "#picks", picks)
        ask(tab, k="1001")
        expect(tab.locator("#status")).to_have_text("Ask for 1 to 1,000 photos.")

        tab.goto(f"{server.url}picks/docs")
        expect(tab.get_by_text("Explain Batch")).to_be_visible()


def test_own_photos_likes_late_answers_and_a_stopped_server(tab, saved_models, city, monkeypatch):
    explainer, vectors = Explainer.load(saved_models("taste")), city.features[:2]
    user, item = (city.triads()[name].mode()[0] for name in ("user", "item"))
    encode_by_colour(monkeypatch, vectors)
    files = {"a.png": png(0), "notes.txt": b"notes", "empty.jpg": b"", "b.png": png(1)}
    for name, content in files.items():
        Path(name).write_bytes(content)
    with running(create_app(saved_models("taste"))) as server:
        tab.goto(f"{server.url}?user={user}&item={item}")
        tab.set_input_files("#own", list(files))
        expect(tab.locator("#picks")).to_contain_text("Personalised from your 2 photos.")
        assert shows(tab, "#picks", explainer.explain("", item, 6, vectors=vectors))
        for name in ("notes.txt", "empty.jpg"):
            expect(tab.locator("#status")).to_contain_text(name)
        tab.get_by_label("Remove a.png").click()
        assert shows(tab, "#picks", explainer.explain("", item, 6, vectors=vectors[1:]))
        expect(tab.locator("#picks .reason img").first).to_have_attribute("alt", "b.png")
        tab.get_by_label("Remove b.png").click()
        expect(tab.locator("#picks")).to_be_hidden()

        tab.locator("#visitor").get_by_label("Like this photo").last.click()
        liked = [explainer.explain("", item, 6)[-1].photo]
        assert shows(tab, "#picks", explainer.explain("", item, 6, liked=liked))

        held = []
        tab.route("**/explain", lambda route: held.append(route), times=2)
        ask(tab, item=city.item_ids[0])
        ask(tab, user=user, item=item)
        expect(tab.locator("#picks h2")).to_have_text(f"{item}, for {user}")
        assert len(held) == 2
        for route in held:
            route.continue_()
        tab.wait_for_timeout(300)
        expect(tab.locator("#picks h2")).to_have_text(f"{item}, for {user}")
    ask(tab, item=city.item_ids[0])
    expect(tab.locator("#status")).to_contain_text("The server does not answer")
    expect(tab.locator("#results")).to_be_hidden()


def test_ids_stay_text_and_ticked_picks_give_a_command_that_runs(tab, cli):
    table = random_triads(0).drop(columns="date").map("-\"><b id=injected>'$x {}</b>".format)
    model = save_model(load_dataset(write_dataset("d", table)), "taste", Path("my model"))
    with running(create_app(model)) as server:
        tab.goto(server.url)
        expect(tab.locator("#picks h2")).to_contain_text("<b id=injected>")
        expect(tab.locator("#injected")).to_have_count(0)
        assert fits(tab)

    assert cli("gallery", model, model, "--out", "g.html").status == 0
    tab.goto(Path("g.html").resolve().as_uri())
    left, right = (tab.locator(".columns > div").nth(n).bounding_box() for n in (0, 1))
    assert (left["y"] == right["y"], left["x"] < right["x"], fits(tab)) == (True, True, True)
    ticked = tab.locator(".frame:has(input)").all()[:2]
    for frame in ticked:
        frame.click()
    tab.fill("#avoid input", "no $people")
    command = shlex.split(tab.inner_text("#avoid code"))
    photos = [frame.inner_text().strip() for frame in ticked]
    assert command == ["puelvis", "avoid", "--name", "no-people", "--", "my model", *photos]
    assert cli(*command[1:]).status == 0
    assert not any(Explainer.load(model).index.find(photo).shown for photo in photos)
