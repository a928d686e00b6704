"""Ticks photos in a gallery, a diff and a sheet, and runs the commands that those pages give."""

import os
import shutil
import subprocess
import uuid
from functools import partial
from pathlib import Path

import pytest
from browser import chromium, clipboard, fits, tab  # noqa: F401
from playwright.sync_api import expect
from sites import all_shown, saved_site, site

import puelvis
from puelvis import Explainer
from puelvis.site.registry.logged_model import upload_model
from puelvis.site.registry.versions import Registry
from puelvis.tracking.run import tracked
from puelvis.tracking.store import Store

# ruff: noqa: F811
pytestmark = pytest.mark.slow

TABLE, VECTORS = site()
TABLE["photo"] = "-\"><b id=injected>'$x " + TABLE["photo"]


def model_of(folder, photos=600):
    return saved_site(folder, table_and_vectors=(TABLE[:photos], VECTORS[:photos]))


def show(tab, path):
    tab.goto(Path(path).resolve().as_uri())
    expect(tab.locator("#injected")).to_have_count(0)
    assert fits(tab)


def tick(place):
    """Return the photo. It has no file, so its tile shows its id."""
    frame = place.locator(".frame:has(input:not(:checked))").first
    photo = frame.inner_text().strip()
    frame.click()
    return photo


def commands(tab, more=""):
    """Return the arguments that a real shell makes of each of the page's commands."""
    function = 'puelvis() { printf "%s\\0" "$@"; }; '
    return [
        subprocess.check_output(["bash", "-c", function + line + more]).decode().split("\0")[:-1]
        for line in tab.locator("#avoid code").all_inner_texts()
    ]


def is_shown(model, photo):
    return Explainer.load(model).index.find(photo).shown


def rules(model):
    return list(Explainer.load(model).model.record.rules)


def test_each_tick_goes_to_its_own_model_under_any_name(tab, cli):
    first, second = model_of("my model"), model_of("-other")
    puelvis.gallery([first, second], out="g.html", user="", item="i0")
    show(tab, "g.html")
    columns = tab.locator("#picks .columns > div")
    both = tick(columns.first)
    assert (tick(columns.last), len(commands(tab))) == (both, 2)
    only = tick(columns.last)
    for name in ("люди", "niños", "🍰", "it's $no `x`", "--undo"):
        tab.fill("#avoid input", name)
        for command in commands(tab):
            assert cli(*command, "--json").json["name"] == name
        assert not any(is_shown(*one) for one in [(first, both), (second, both), (second, only)])
        assert all(cli(*command).status == 0 for command in commands(tab, " --undo"))
        assert rules(first) == rules(second) == []
    assert [len([a for a in command if "injected" in a]) for command in commands(tab)] == [1, 2]

    tab.locator("#avoid button").first.click()
    assert clipboard(tab) == tab.locator("#avoid code").first.inner_text()
    before = commands(tab)
    tab.goto("about:blank")
    tab.go_back()
    expect(tab.locator("#avoid")).to_be_in_viewport()
    assert commands(tab) == before


def test_an_absolute_path_gives_that_model_or_a_refusal(tab, cli, monkeypatch):
    meant, unrelated = (model_of(Path(home, "model").absolute()) for home in ("work", "other"))
    for made_in in ("work", "other"):
        monkeypatch.chdir(meant.parents[1] / made_in)
        puelvis.gallery(meant, out="g.html", user="", item="i0")
        assert str(meant.parents[1]) not in Path("g.html").read_text()
        show(tab, "g.html")
        photo, (command,) = tick(tab.locator("#picks")), commands(tab)
        if made_in == "work":
            monkeypatch.chdir(unrelated.parent)
            assert cli(*command).refused("not the model that the page showed")
            monkeypatch.chdir(meant.parent)
        assert cli(*command).status == 0
        assert not is_shown(meant, photo) and not rules(unrelated)


def test_a_new_photo_in_a_diff_of_aliases_is_hidden_on_every_machine(
    tab, cli, _empty_database, monkeypatch, tmp_path_factory
):
    elsewhere = shutil.copy(_empty_database, tmp_path_factory.mktemp("registry"))
    uri = os.environ.get("PUELVIS_TEST_MLFLOW") or f"sqlite:///{elsewhere}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    name = f"my site {uuid.uuid4().hex}"
    for alias, photos in (("live", 300), ("candidate", 600)):
        with tracked(Store(), "run", {}) as run:
            run.log_outcome({}, partial(upload_model, saved=model_of(alias, photos)))
        Registry().register(run.id, f"{name}@{alias}")
    old, new = f"models:/{name}@live", f"models:/{name}@candidate"
    puelvis.diff(old, new, out="d.html")
    show(tab, "d.html")
    card = tab.locator(".card", has_text="the old model did not show").first
    photo, (command,) = tick(card.locator(".columns > div").last), commands(tab)
    assert photo in set(TABLE["photo"][300:])
    monkeypatch.chdir(tmp_path_factory.mktemp("another-machine"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///another.db")
    assert cli(*command).refused("MLFLOW_TRACKING_URI")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert cli(*command).status == 0
    monkeypatch.chdir(tmp_path_factory.mktemp("a-third"))
    assert not is_shown(new, photo)


def test_ticks_in_a_sheet_move_photos_across_the_line(tab, cli):
    people = TABLE["photo"][TABLE["kind"] == "person"].tolist()
    puelvis.avoid(model := model_of("m"), people[:10], name="no people", out="my sheet.html")
    show(tab, "my sheet.html")
    to_show = tick(tab.locator("section", has_text="Hidden, but only just"))
    to_hide = tick(tab.locator("section", has_text="Shown, but only just"))
    (command,) = commands(tab)
    assert cli(*command).status == 0
    assert {to_show, to_hide, people[0]} & all_shown(model) == {to_show}
    tab.reload()
    expect(tab.locator("section", has_text="The counter-examples")).to_contain_text(to_show)
