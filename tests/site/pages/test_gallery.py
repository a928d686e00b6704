import base64
import html
import io
import re
import shutil
import subprocess
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from builders import random_triads, save_model, write_dataset
from PIL import ExifTags, Image
from servers import png
from sites import model_of as untrained
from sites import saved_site, site

from puelvis import Dataset, Explainer, InputError, avoid, forget_user, pin
from puelvis.api.pages import diff, gallery
from puelvis.data.folder import load_dataset
from puelvis.encoders.download import Downloader
from puelvis.io.output import quoted
from puelvis.site.edits import decisions
from puelvis.site.model import storage
from puelvis.site.pages.html import Album


def page_of(cli, *arguments):
    ran = cli("gallery", *arguments, "--out", "g.html")
    assert ran.status == 0, ran.err
    return Path("g.html").read_text()


def picks_in(page):
    return [html.unescape(photo) for photo in re.findall(r'checkbox" value="([^"]*)', page)]


def model_of(table, name):
    return save_model(load_dataset(write_dataset(f"{name}-data", table)), "centroid", Path(name))


def test_the_gallery_is_self_contained_and_names_no_place(cli, saved_models):
    models = saved_models("elvis"), saved_models("taste")
    page = page_of(cli, *models, "--count", 1, "--sampler", "pu")
    assert page.count("<img") == page.count('src="data:image/jpeg') > 20
    for words in ("synthetic", "pu rejects", "elvis + uniform (elvis)", 'class="reason"'):
        assert words in page
    assert str(models[0].parent) not in page
    assert "--photos" in cli("gallery", models[0], "--photos", "gone", "--out", "g.html").err


def test_it_shows_the_picks_of_the_options_with_their_whys(cli, saved_models, city):
    user, item = (city.triads()[name].mode()[0] for name in ("user", "item"))
    explainer = Explainer.load(saved_models("taste"))
    first = explainer.explain(user, item, personal=1)[0].photo
    picks = explainer.explain(user, item, 5, personal=1, exclude=[first])
    flags = ["--user", user, "--item", item, "--personal", 1, "--exclude", first]
    page = page_of(cli, saved_models("taste"), *flags)
    assert picks_in(page) == [pick.photo for pick in picks]
    assert picks[0].why in html.unescape(page)


@pytest.mark.parametrize("name", ["t.csv", "notes", "model.JSON"])
def test_a_file_of_another_kind_is_not_overwritten(cli, saved_models, name):
    Path(name).write_text("user,item\n")
    assert cli("gallery", saved_models("taste"), "--out", name).refused(".html")
    assert cli("diff", saved_models("taste"), saved_models("taste"), "--out", name).refused(".html")
    assert Path(name).read_text() == "user,item\n"


def test_a_typo_is_refused_and_a_visitor_is_not(cli, saved_models, city):
    command = ["gallery", saved_models("taste"), "--out", "g.html"]
    user, item = city.user_ids[0], city.item_ids[0]
    assert cli(*command, "--user", f"{user}x").refused("no user", f"Did you mean {user!r}")
    assert cli(*command, "--item", item.upper()).refused("no item")
    assert not Path("g.html").exists()
    assert "for a visitor" in page_of(cli, saved_models("taste"), "--user", "")


def test_two_models_are_shown_on_the_items_that_they_share(cli):
    table = random_triads(0)
    whole, part = model_of(table, "whole"), model_of(table[table["item"] == "3"], "part")
    assert set(re.findall(r"<h2>(\w+), for", page_of(cli, whole, part))) == {"3"}
    assert "unknown item" in page_of(cli, whole, part, "--item", "4")
    other = model_of(table[table["item"] == "4"], "other")
    assert cli("gallery", part, other, "--out", "g.html").refused("no item in common")


def test_what_one_model_took_down_does_not_show_through_another(cli):
    old, new = (model_of(random_triads(0), name) for name in ("old", "new"))
    first = Explainer.load(old).explain("1", "2")[0]
    decisions.remove_photos(new, [first.photo])
    page = page_of(cli, old, new, "--user", "1", "--item", "2")
    assert (first.photo in page, "Taken down" in page) == (False, True)


def test_ids_stay_text(cli):
    table = random_triads(0).drop(columns="date").map('"><b id=injected>{}</b>'.format)
    page = page_of(cli, model_of(table, "m"))
    assert ("<b id" in page, "&lt;b id" in page) == (False, True)


def test_a_shell_reads_a_quoted_id_as_it_was():
    ids = ["a b.jpg", "it's", "$HOME", "`x`", '"', "a\nb", "\x1b[0m é", "\\n", "*", "!x", "~", ""]
    command = "printf '%s\\0' " + " ".join(map(quoted, ids))
    assert command.isprintable()
    assert subprocess.check_output(["bash", "-c", command]).decode().split("\0")[:-1] == ids


def test_photos_are_downloaded_side_by_side(monkeypatch):
    urls = [f"https://photos.invalid/{n}.png" for n in range(8)]
    all_asked = threading.Barrier(len(urls), timeout=30)

    def download(self, url):
        all_asked.wait()
        return png()

    monkeypatch.setattr(Downloader, "get", download)
    catalogue = random_triads(0, photos=8).assign(folder=".", photo=urls, address="", caption="")
    with Album([SimpleNamespace(catalogue=catalogue)], None) as album:
        shown = [album.tile(url) for url in urls]
    assert all(one.image.startswith("data:image/jpeg") for one in shown)


def pictures_in(page):
    found = re.findall(r'<img class="picture[^"]*" src="data:[^,]*,([^"]*)', page)
    return [Image.open(io.BytesIO(base64.b64decode(data))) for data in found]


def test_no_hidden_photo_is_anywhere_in_a_page(cli):
    table = random_triads(0).assign(status=["approved", "rejected"] * 120)
    strict, lax = model_of(table, "strict"), model_of(table, "lax")
    assert cli("update", strict, "strict-data", "--show-if", "status=approved").status == 0
    rejected = set(table["photo"][1::2])
    assert rejected & set(re.findall(r"p\d{5}", page_of(cli, lax)))
    diff(lax, strict, out="d.html")
    pages = [
        page_of(cli, *models, "--sampler", "pu")
        for models in ([strict], [lax, strict], [strict, lax])
    ]
    for page in (*pages, Path("d.html").read_text()):
        shown = set(re.findall(r"p\d{5}", page))
        assert len(shown) > 30 and not shown & rejected
    assert "pu rejects" in pages[0]


def test_a_picture_is_upright_and_tells_no_place():
    table = random_triads(0, photos=30, users=4, items=2)
    model, exif = model_of(table, "m"), Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Make] = 6, "SECRET"
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] = 43.0, 32.0, 0.0
    for photo in table["photo"]:
        Image.new("RGB", (60, 40)).save(f"m-data/{photo}", "JPEG", exif=exif, comment="SECRET")
    pictures = pictures_in(gallery(model, out="g.html").read_text())
    assert {picture.size for picture in pictures} == {(40, 60)}
    assert not any(one.getexif() or b"SECRET" in one.fp.getvalue() for one in pictures)


def test_the_functions_take_one_or_many_and_a_model_in_memory():
    explainer = Explainer.load(model_of(random_triads(0), "m"))
    page = gallery(explainer, out="g.html", user=12, item=["2", "3"], variety=0).read_text()
    assert re.findall(r"<h2>(\w+, for \w+)", page) == ["2, for 12", "3, for 12"]
    assert picks_in(page) == []  # No command could reach that model.
    assert diff(explainer, "m", max_changed=0).passed
    with pytest.raises(InputError, match="variety"):
        gallery("m", out="g.html", varietty=0)


def test_a_diff_names_old_and_new_and_counts_each_cause():
    table = random_triads(0)
    old, new = model_of(table[:200], "before"), model_of(table[40:], "after")
    found = diff(old, new, max_changed=0.01, out="d.html")
    page, pairs = Path("d.html").read_text(), found.pairs
    changed = pairs[pairs["old"] != pairs["new"]]
    is_gone = changed["old"].isin(table["photo"][:40])
    is_new = changed["new"].isin(table["photo"][200:]) & ~is_gone
    counts = [is_gone.sum(), is_new.sum(), len(changed) - is_gone.sum() - is_new.sum()]
    assert list(map(int, re.findall(r"</th><td>(\d+)</td>", page))) == counts
    assert len(set(re.findall(r'class="cause">([^<]*)', page))) == 3
    assert sorted(re.findall(r"<h2>(\w+), for", page)) == sorted(set(changed["item"]))
    for words in (
        f"diff: {len(changed)} of {len(pairs)} first picks changed",
        f"{changed['item'].nunique()} of {len(changed)} changes",
        "--max-changed allows",
    ):
        assert words in page
    assert re.search(r"Old: [^<]*\(before\)", page) and re.search(r"New: [^<]*\(after\)", page)
    assert (found.passed, "pu-elvis gallery" in page) == (False, False)
    diff(old, old, out="d.html")
    assert f"0 of {len(pairs)} first picks" in Path("d.html").read_text()


def test_a_shape_shows_each_picks_crop():
    table = random_triads(0, photos=30, users=4, items=2)
    dataset = write_dataset("d", table)
    for photo in table["photo"]:
        Image.new("RGB", (90, 120)).save(dataset / photo, "PNG")
    loaded = storage.load(save_model(load_dataset(dataset), "centroid", Path("m")))
    sized = loaded.catalogue.assign(width=90, height=120)
    page = gallery(Explainer(replace(loaded, catalogue=sized)), out="g.html", user="", aspect="3:1")
    assert [picture.size for picture in pictures_in(page.read_text())] == [(90, 30)] * 5


def test_a_diff_uses_the_options_in_its_table_of_pairs():
    table = random_triads(0)
    old, new = model_of(table, "old"), model_of(table, "new")
    first, second = (pick.photo for pick in Explainer.load(old).explain("", "2", 2, variety=0))
    decisions.remove_photos(new, [second])
    pairs = pd.DataFrame({"user": "", "item": "2", "exclude": ["", first], "k": 3})
    found = diff(old, new, pairs=pairs, out="d.html")
    assert found.pairs["old"].tolist() == [first, second]
    assert found.changes[1] == "old_pick_gone" and "Taken down" in Path("d.html").read_text()


def test_a_diff_compares_every_item(monkeypatch):
    monkeypatch.setattr("puelvis.site.pages.diff.PAIRS", 1)
    table, vectors = site(photos=120, items=40)
    old = saved_site("old", table_and_vectors=(table, vectors))
    pin(new := shutil.copytree(old, "new"), Explainer.load(old).explain("", "i7")[-1].photo)
    found = diff(old, new, max_changed=0, out="d.html")
    assert (found.as_dict()["changed_items"], found.passed) == (["i7"], False)
    assert "1 of 40 items changed" in Path("d.html").read_text()


def test_a_diff_shows_what_a_new_rule_hid_and_no_forgotten_user():
    old = saved_site("old")
    hidden = Explainer.load(old).explain("", "i0")[0].photo
    avoid(new := shutil.copytree(old, "new"), hidden, name="blurry")
    forget_user(new, "u1")
    pairs = pd.DataFrame({"user": ["u1", ""], "item": "i0"})
    page = diff(old, new, pairs=pairs, out="d.html").page.read_text()
    assert f'class="id">{hidden}<' in page and "the rule 'blurry' hides it" in html.unescape(page)
    assert "u1" not in re.findall(r"for (\w+)", page)


def test_pages_of_a_model_without_users_have_names_and_captions():
    table = random_triads(0, photos=12, items=2).drop(columns="user").assign(caption="A <dish>")
    folder = write_dataset("d", table)
    (folder / "items.csv").write_text("item,name\n0,Casa Pepe\n")
    for photo in table["photo"]:
        Image.new("RGB", (9, 9)).save(folder / photo, "PNG")
    storage.save(untrained(Dataset.load(folder)), Path("old"))
    pin(new := shutil.copytree("old", "new"), Explainer.load("old").explain("", "0")[-1].photo)
    for path in (gallery("old", out="g.html"), diff("old", new, out="d.html").page):
        page = path.read_text()
        assert "<h2>Casa Pepe, for a visitor" in page and 'alt="A &lt;dish&gt;"' in page
        assert "no user" not in page and "Their own" not in page
