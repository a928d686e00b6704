"""The server's pages in Chromium, on a phone, behind a proxy's sub-path and with a token."""

import re
import shlex
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode

import numpy as np
import pandas as pd
import pytest
from browser import chromium, clipboard, fits, tab  # noqa: F401
from builders import triads, write_dataset
from PIL import Image
from playwright.sync_api import expect
from servers import app_of, encode_by_colour, png, running, until
from sites import model_of
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Route

import puelvis
from puelvis import Explainer
from puelvis.data.folder import load_dataset
from puelvis.site.feedback.log import read_log
from puelvis.site.model import storage

# ruff: noqa: F811
pytestmark = pytest.mark.slow

HOSTILE = "\"><b id=injected>'$x & #?%20"
ITEMS = [HOSTILE, *(f"r{n:02}" for n in range(1, 70))]

NAMES = [{"r40": "Casa Peña"}.get(item, item) for item in ITEMS]
COVERS_IN_VIEW = """[...document.querySelectorAll(".card")].filter(card => {
    const {top, bottom} = card.querySelector(".cover").getBoundingClientRect();
    return (top + bottom) / 2 > 0 && (top + bottom) / 2 < innerHeight;
}).map(card => [card.querySelector("h2").textContent, card.dataset.photo])"""


def under_a_sub_path(app):
    """Do what a proxy does that serves the app at /picks/."""

    async def proxy(scope, receive, send):
        if scope["type"] == "http":
            is_ours = scope["path"].startswith("/picks/")
            scope["path"] = scope["path"].removeprefix("/picks") if is_ours else "/elsewhere"
        await app(scope, receive, send)

    return proxy


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Serve 70 places. Half of a place's photos show its own dish, and the rest any of four."""
    home, rng = tmp_path_factory.mktemp("site"), np.random.default_rng(0)
    item = np.arange(840) % len(ITEMS)
    dish = np.where(rng.random(len(item)) < 0.5, item % 4, rng.integers(4, size=len(item)))
    user = rng.integers(40, size=len(item))
    looks = 1.2 * rng.normal(size=(4, 32))[dish] + 0.5 * rng.normal(size=(40, 32))[user]
    vectors = (looks + 0.6 * rng.normal(size=looks.shape)).astype(np.float32)
    table = triads([f"u{n}" for n in user], [ITEMS[n] for n in item])
    table["caption"] = HOSTILE + table["photo"]
    data = write_dataset(home / "data", table, vectors)
    (data / "items.csv").write_text("item,name\nr40,Casa Peña\n", encoding="utf-8")
    for photo, kind in zip(table["photo"], dish, strict=True):
        Image.new("RGB", (64, 64), (60 * kind, 120, 90)).save(data / photo, "PNG")
    credits = table[["photo"]].assign(credit="Author of " + table["photo"], licence="CC BY 4.0")
    credits.to_csv(data / "attribution.csv", index=False)
    storage.save(model_of(load_dataset(data)), model := home / "my model")
    puelvis.topic(model, table["photo"][dish == 3][-12:].tolist(), name="Desserts")
    app = app_of(model, token="sesame", log=home / "log")
    with running(under_a_sub_path(app)) as server:
        yield SimpleNamespace(
            url=f"{server.url}picks/", model=model, log=home / "log", table=table, vectors=vectors
        )


def visit(tab, site, page="", **query):
    """Open a page with the token, and return the model that answers it."""
    explainer = Explainer.load(site.model)
    until(lambda: tab.request.get(f"{site.url}health").json()["generation"] == explainer.model.id)
    tab.add_init_script("sessionStorage.setItem('token', 'sesame')")
    tab.goto(f"{site.url}{page}?{urlencode(query, doseq=True)}")
    expect(tab.locator("#content")).to_have_attribute("aria-busy", "false")
    return explainer


def ask(tab, **values):
    for name, value in values.items():
        tab.fill(f"[name={name}]", value)
    tab.keyboard.press("Enter")


def shows(tab, where, picks):
    alts = f"[...document.querySelectorAll('{where} > img')].map(image => image.dataset.photo)"
    wanted = [pick.photo for pick in picks]
    expect(tab.locator("#content")).to_have_attribute("aria-busy", "false")
    until(lambda: tab.evaluate(alts) == wanted)
    return True


def covers(tab, explainer, **options):
    pairs = [("", item) for item in tab.locator(".card h2").all_inner_texts()]
    options = {"aspect": "4:3", "page_variety": 0.25, "fallback": True} | options
    return [answer.picks[0] for answer in explainer.answer(pairs, 1, **options)]


def says(tab, words):
    expect(tab.locator("#status")).to_contain_text(words)
    expect(tab.locator("#status")).to_be_in_viewport(ratio=0.99)
    return True


def has_loaded(picture):
    picture.scroll_into_view_if_needed()
    return until(lambda: picture.evaluate("image => image.naturalWidth"))


def test_a_first_visit_leads_from_the_results_to_an_id_and_logs_the_click(tab, site):
    tab.goto(site.url)
    ask(tab, token="x")
    assert says(tab, "That token is wrong.")
    ask(tab, token="sesame")
    expect(tab.locator(".card")).to_have_count(24)
    picks = covers(tab, Explainer.load(site.model))
    assert shows(tab, ".cover", picks) and fits(tab)
    card = tab.locator(".card").first
    expect(card).to_contain_text(f"by Author of {picks[0].photo}, CC BY 4.0")
    expect(card.locator("h2")).to_have_text(HOSTILE)
    expect(card.locator("img")).to_have_attribute("alt", HOSTILE + picks[0].photo)
    width = has_loaded(card.locator("img"))
    expect(card.locator("img")).to_have_js_property("naturalHeight", width * 3 // 4)

    card.locator("a.open").click()
    expect(tab.locator("#visitor h2")).to_have_text(f"{HOSTILE}, for a visitor")
    tab.locator("#cover").get_by_text("Copy id").click()
    assert (clipboard(tab), fits(tab)) == (picks[0].photo, True)
    expect(tab.locator("#injected")).to_have_count(0)
    clicked = until(lambda: list(read_log(site.log).query("clicked > 0")["photo"]))
    assert clicked == [picks[0].photo]

    tab.goto(f"{site.url}item?user=u1&item=r01")
    expect(tab.locator("#picks h2")).to_have_text("r01, for u1")


def test_the_references_examples_work(tab, site):
    tab.set_viewport_size({"width": 1200, "height": 900})
    tab.goto(f"{site.url}docs")
    tab.get_by_role("button", name="Authorize", exact=True).click()
    tab.locator(".modal-ux input").fill("sesame")
    with tab.expect_response("**/openapi.json*"):
        tab.get_by_label("Apply credentials").click()
    tab.locator(".close-modal").click()
    for title in ("Explain Batch", "Explain With Own Photos"):
        operation = tab.locator(".opblock", has_text=title)
        operation.get_by_text(title).click()
        operation.get_by_role("button", name="Try it out").click()
        with tab.expect_response("**/picks/explain**") as answer:
            operation.get_by_role("button", name="Execute").click()
        assert answer.value.status == 200 and '"status":"ok"' in answer.value.text()


def test_a_click_from_another_sites_page_counts(tab, site):
    headers = {"Authorization": "Bearer sesame"}
    impression = tab.request.get(f"{site.url}explain?item=r05", headers=headers).json()[
        "impression"
    ]
    shop_app = Starlette(routes=[Route("/", HTMLResponse("<title>A shop</title>"))])
    with running(shop_app) as shop:
        tab.goto(shop.url)
        tab.evaluate(
            """([url, impression]) => navigator.sendBeacon(url, new Blob(
                [JSON.stringify({impression, event: "click"})], {type: "application/json"}))""",
            [f"{site.url}events", impression],
        )
        until(
            lambda: (
                impression
                in set(
                    read_log(site.log, ["impression", "clicked"]).query("clicked > 0")["impression"]
                )
            )
        )


def test_an_impression_is_a_cover_that_was_seen(tab, site):
    def logged():
        tab.wait_for_timeout(1500)  # For what must not come. The log is written twice a second.
        return read_log(site.log).query("user == 'watcher'")

    def on_screen():
        return set(map(tuple, tab.evaluate(COVERS_IN_VIEW)))

    def rows():
        return sorted(logged()[["item", "photo"]].itertuples(False, None))

    visit(tab, site, user="watcher", explore=0.5)
    seen = until(on_screen)
    until(lambda: rows() == sorted(seen))
    assert len(seen) <= 6 and logged()["propensity"].max() < 1

    tab.locator(".heart").first.evaluate("heart => heart.click()")
    expect(tab.locator("#saved button")).to_have_count(1)
    seen |= until(lambda: tab.wait_for_timeout(500) or on_screen())
    puelvis.topic(site.model, site.table["photo"][:12].tolist(), name="Another")
    expect(tab.locator("#topics")).to_contain_text("Another")
    until(lambda: rows() == sorted(seen | on_screen()))

    seen |= on_screen()
    tab.locator(".card").last.scroll_into_view_if_needed()
    until(lambda: rows() == sorted(seen | on_screen()))
    assert 24 in set(logged()["position"]) and len(logged()) < 24


def test_hearts_and_half_typed_text_stay(tab, site):
    visit(tab, site, history=["r03", "r40"])
    for link in ("Review", "Results", "Results", "One item", "Results"):
        tab.get_by_role("link", name=link, exact=True).click()
        expect(tab.locator("#content")).to_have_attribute("aria-busy", "false")
    expect(tab.locator("#saved button")).to_have_text(["r03", "Casa Peña"])

    tab.fill("#user", "u1")
    tab.fill("#q", "casa pen")
    puelvis.topic(site.model, site.table["photo"][12:24].tolist(), name="Later")
    expect(tab.locator("#topics")).to_contain_text("Later")
    expect(tab.locator("#content")).to_have_attribute("aria-busy", "false")
    assert (tab.input_value("#user"), tab.input_value("#q")) == ("u1", "casa pen")
    tab.get_by_role("option", name="Casa Peña").click()
    expect(tab.locator("#picks h2")).to_have_text("Casa Peña, for you")
    expect(tab.locator("#context")).to_contain_text("2 saved items")
    ask(tab, item="r01")
    expect(tab.locator("#picks h2")).to_have_text("r01, for you")
    ask(tab, item="casa peña")
    expect(tab.locator("#picks h2")).to_have_text("Casa Peña, for you")


def test_a_picture_that_failed_is_tried_again(tab, site):
    tab.route("**/photos/**", lambda route: route.abort())
    visit(tab, site)
    cover = tab.locator(".cover").first
    expect(cover.locator("span.picture")).to_be_visible()
    tab.unroute("**/photos/**")
    assert has_loaded(cover.locator("img"))


def test_a_rejected_upload_leaves_the_user_and_their_likes(tab, site, monkeypatch):
    encode_by_colour(monkeypatch, site.vectors)
    Path("notes.jpg").write_text("no photo")
    explainer = visit(tab, site, "item", user="u1", item="r01", liked="p00005")
    tab.set_input_files("#own", "notes.jpg")
    assert says(tab, "Left out notes.jpg")
    assert shows(tab, "#picks figure", explainer.explain("u1", "r01", 6, liked=["p00005"]))
    assert tab.input_value("#user") == "u1"


def test_hearts_change_the_other_cards_and_keep_the_focus(tab, site):
    explainer = visit(tab, site)
    before, saved = covers(tab, explainer), ["r03", "r07", "r11"]
    tab.evaluate("for (const n of [3, 7]) document.querySelectorAll('.heart')[n].click()")
    tab.get_by_label("Save r11").press("Enter")
    after = covers(tab, explainer, history=saved)
    assert shows(tab, ".cover", after)
    assert sum(a.photo != b.photo for a, b in zip(before, after, strict=True)) > 3
    expect(tab.get_by_label("Save r11")).to_be_focused()
    expect(tab.locator(".heart[aria-pressed=true]")).to_have_count(3)
    tab.reload()
    assert shows(tab, ".cover", after)
    tab.go_back()
    assert shows(tab, ".cover", covers(tab, explainer, history=saved[:2]))
    tab.get_by_title("All picks of r20").click()
    expect(tab.locator("#picks")).to_contain_text("Personalised from 2 saved items.")
    tab.go_back()
    expect(tab.get_by_title("All picks of r20")).to_be_in_viewport()


def test_the_search_box_takes_topics_and_items_and_always_offers_a_way_on(tab, site):
    explainer = visit(tab, site, page_variety=7)
    assert says(tab, "“Page variety” goes from 0 to 1")
    ask(tab, q="pizza")
    tab.locator("#status").get_by_role("button", name="Desserts").click()
    expect(tab.locator(".card")).to_have_count(24)
    assert shows(tab, ".cover", covers(tab, explainer, query="Desserts"))
    expect(tab.locator("#topics [aria-pressed=true]")).to_have_text("Desserts")
    ask(tab, q="R6")
    expect(tab.locator(".card h2")).to_have_text(ITEMS[60:])
    ask(tab, q="")
    for first in (24, 48):
        tab.get_by_role("button", name="Next").click()
        expect(tab.locator(".card h2")).to_have_text(NAMES[first : first + 24])
    expect(tab.get_by_role("button", name="Next")).to_be_disabled()


def test_items_are_suggested_listed_in_full_and_drawn_anew(tab, site):
    explainer = visit(tab, site, "item", user="u1", item="r01")
    assert shows(tab, "#picks figure", explainer.explain("u1", "r01", 6))
    assert shows(tab, "#visitor figure", explainer.explain("", "r01", 6))
    assert has_loaded(tab.locator("#theirs img").first) and fits(tab)
    tab.click("#item")
    options = tab.locator("#item-list li")
    options.nth(49).scroll_into_view_if_needed()
    expect(options.locator("span")).to_have_text(NAMES)
    for key in ("ArrowDown", "ArrowDown", "ArrowDown", "Enter"):
        tab.keyboard.press(key)
    heading = tab.locator("#picks h2")
    expect(heading).to_have_text("r02, for u1")
    for _ in range(3):
        before = heading.inner_text()
        tab.get_by_label("Draw a random item").click()
        expect(heading).not_to_have_text(before)
    ask(tab, item="pizza")
    assert says(tab, "There is no item “pizza”.")
    expect(tab.locator("#results")).to_be_hidden()
    tab.locator("#status").get_by_role("button", name="r03").click()
    expect(heading).to_have_text("r03, for u1")


def test_the_labels_of_personal_are_true(tab, site):
    explainer = visit(tab, site, "item", user="u1", item="r01", personal=2, k="many")
    assert says(tab, "“Personal” goes from 0 to 1") and says(tab, "“Photos” goes from 1 to 1,000")
    assert shows(tab, "#picks figure", explainer.explain("u1", "r01", 6))
    author = explainer.index.find(explainer.explain("", "r01")[0].photo).author
    tab.fill("#user", author)
    tab.fill("#personal", "0")
    label = tab.locator("#picks .soft")
    expect(label).to_contain_text("Not personalised, since Personal is at 0. It differs")
    stranger = min(set(site.table["user"]) - set(site.table.query("item == 'r01'")["user"]))
    ask(tab, user=stranger)
    expect(label).to_contain_text("the same as for a visitor")
    assert shows(tab, "#picks figure", explainer.explain("", "r01", 6))


def test_likes_survive_haste_and_a_reload_and_leave_with_a_takedown(tab, site):
    explainer = visit(tab, site, "item", user="u1", item="r69")
    liked = [pick.photo for pick in explainer.explain("", "r69", 6)[3:]]
    tab.evaluate("for (const n of [3, 4]) document.querySelectorAll('#visitor .heart')[n].click()")
    tab.locator("#visitor .heart").nth(5).press("Enter")
    assert shows(tab, "#picks figure", explainer.explain("u1", "r69", 6, liked=liked))
    expect(tab.locator("#liked figure")).to_have_count(3)
    expect(tab.locator("#visitor .heart").nth(5)).to_be_focused()
    expect(tab.locator("#theirs .heart")).to_have_count(0)
    tab.reload()
    expect(tab.locator("#liked figure").first).to_contain_text(f"Author of {liked[0]}")
    assert has_loaded(tab.locator("#liked img").first)
    puelvis.remove_photo(site.model, [liked[0]])
    assert says(tab, "1 liked photo that the site no longer shows")
    assert liked[0] not in tab.content() + tab.url and liked[1] in tab.url


def test_good_uploads_are_used_and_nothing_is_dropped_without_a_word(tab, site, monkeypatch):
    vectors = site.vectors[:2]
    encode_by_colour(monkeypatch, vectors)
    files = {"a.png": png(0), "notes.txt": b"notes", "empty.jpg": b"", "b.png": png(1)}
    for name, content in (files | {"clip.mp4": b"", "clip": b""}).items():
        Path(name).write_bytes(content)
    for name in ("clip.mp4", "clip"):
        with Path(name).open("wb") as file:
            file.truncate(70 * 2**20)
    explainer = visit(tab, site, "item", user="u1", item="r01")
    tab.locator("footer").scroll_into_view_if_needed()
    tab.set_input_files("#own", [*files, "clip.mp4", "clip"])
    with_both = explainer.explain("", "r01", 6, vectors=vectors)
    expect(tab.locator("#picks")).to_contain_text("Personalised from your 2 photos.")
    assert shows(tab, "#picks figure", with_both)
    assert all(says(tab, f"{name}:") for name in ("notes.txt", "empty.jpg", "clip.mp4", "clip"))
    tab.click("#share")
    assert says(tab, "The link does not hold your 2 uploaded photos")
    tab.go_back()
    assert says(tab, "without your 2 uploaded photos")
    tab.go_forward()
    assert shows(tab, "#picks figure", with_both)
    tab.get_by_label("Remove a.png").click()
    assert shows(tab, "#picks figure", explainer.explain("", "r01", 6, vectors=vectors[1:]))
    tab.reload()
    assert says(tab, "made with uploaded photos")


def test_a_late_answer_is_dropped_and_a_silent_server_is_named(tab, site):
    visit(tab, site, "item", user="u1", item="r01")
    held = []
    tab.route("**/explain", lambda route: held.append(route), times=2)
    ask(tab, item="r02")
    until(lambda: tab.wait_for_timeout(10) or len(held) == 2)
    ask(tab, item="r03")
    expect(tab.locator("#picks h2")).to_have_text("r03, for u1")
    for route in held:
        route.continue_()
    tab.wait_for_timeout(300)
    expect(tab.locator("#picks h2")).to_have_text("r03, for u1")
    tab.route("**/explain", lambda route: route.abort())
    ask(tab, item="r04")
    assert says(tab, "The server does not answer")
    expect(tab.locator("#results")).to_be_hidden()
    tab.unroute("**/explain")
    tab.get_by_role("button", name="Try again").click()
    expect(tab.locator("#picks h2")).to_have_text("r04, for u1")


def on_screen(tab):
    expect(tab.locator("#pair img")).to_have_count(2)
    sources = tab.locator("#pair img").evaluate_all("images => images.map(image => image.src)")
    return [re.search(r"p\d{5}", source)[0] for source in sources]


def test_an_editor_chooses_by_key_and_tap_and_the_pages_command_learns(tab, site, cli):
    explainer, made = visit(tab, site, "review"), []
    assert fits(tab)
    for key in ("ArrowLeft", "ArrowRight", "ArrowDown", "ArrowRight", "ArrowLeft"):
        left, right = on_screen(tab)
        tab.keyboard.press(key)
        made += {"ArrowLeft": [(left, right)], "ArrowRight": [(right, left)]}.get(key, [])
    expect(tab.locator("#count")).to_have_text("4 choices saved.")
    tab.keyboard.press("Backspace")
    expect(tab.locator("#count")).to_have_text("3 choices saved.")
    assert tuple(on_screen(tab)) == made[-1]
    tab.route("**/choose", lambda route: route.abort(), times=1)
    tab.click("#right")
    assert says(tab, "not saved") and tuple(on_screen(tab)) == made[-1]
    tab.click("#right")
    made[-1] = made[-1][::-1]
    expect(tab.locator("#count")).to_have_text("4 choices saved.")

    tab.reload()
    items = site.table.set_index("photo")["item"]
    agreed = sum(explainer.explain("", items[a], among=[a, b])[0].photo == a for a, b in made)
    expect(tab.locator("#agreed")).to_have_text(f"The model agreed with {agreed} ({25 * agreed}%).")
    assert set(on_screen(tab)) not in map(set, made)
    command = shlex.split(tab.inner_text("#command"))
    assert list(pd.read_parquet(command[3])[["winner", "loser"]].itertuples(False, None)) == made
    assert cli(*command[1:]).status == 0
    assert list(Explainer.load(site.model).model.record.feedback) == ["editors"]


def test_an_editor_saves_and_undoes_only_what_they_meant(tab, site):
    (site.model / "choices.parquet").unlink(missing_ok=True)
    visit(tab, site, "review")

    def saved(count):
        expect(tab.locator("#count")).to_contain_text(f"{count} choice")
        tab.wait_for_load_state("networkidle")
        tab.wait_for_timeout(500)  # For what must not come.
        return len(pd.read_parquet(site.model / "choices.parquet")) == count

    on_screen(tab)
    tab.dblclick("#left")
    assert saved(1)
    for _ in range(2):
        on_screen(tab)
        tab.keyboard.press("ArrowLeft")
    assert saved(3)

    skipped = on_screen(tab)
    tab.keyboard.press("ArrowDown")
    tab.keyboard.press("Backspace")
    until(lambda: on_screen(tab) == skipped)
    assert saved(3)

    def lose_the_answer(route):
        route.fetch()
        route.abort()

    tab.route("**/undo", lose_the_answer, times=2)
    tab.keyboard.press("Backspace")
    for _ in range(2):
        tab.get_by_role("button", name="Try again").click()
    assert saved(2)
    expect(tab.locator("#status")).to_be_hidden()


def test_an_editor_goes_on_after_the_pictures_failed(tab, site):
    tab.route("**/photos/**", lambda route: route.abort())
    visit(tab, site, "review")
    assert says(tab, "The photos cannot be loaded")
    tab.unroute("**/photos/**")
    tab.get_by_role("button", name="Try again").click()
    item = site.table.set_index("photo")["item"][on_screen(tab)[0]]
    expect(tab.locator("#asked")).to_contain_text(NAMES[ITEMS.index(item)])
