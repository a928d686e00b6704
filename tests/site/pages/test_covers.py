"""`covers` takes a folder of photos to files and a page, and then does only what is new."""

import html
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from photo_host import picture

from puelvis import Explainer, InputError, pin, remove_photo
from puelvis.api.pages import covers
from puelvis.encoders import embed, names
from puelvis.encoders.encoder import Encoder

ITEMS = ["007", "casa", "<b>&"]
OUT = Path("out")


class Thumbnails(Encoder):
    """Encodes a picture as its own 4 x 4 thumbnail."""

    def prepare(self, picture):
        return np.asarray(picture.resize((4, 4)), dtype=np.float32).ravel() + 1

    def encode(self, prepared):
        return np.stack(prepared)


def add(item, seeds):
    Path("photos", item).mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        picture(seed, (96, 64)).save(Path("photos", item, f"{seed}.png"))


@pytest.fixture(autouse=True)
def _photos(monkeypatch):
    monkeypatch.setattr(embed, "load_encoder", lambda *_: Thumbnails())
    monkeypatch.setitem(names.STAGES, names.FAST, (12, 36))
    for n, item in enumerate(ITEMS):
        add(item, range(4 * n, 4 * n + 4))


def run(photos="photos", **options):
    return covers(photos, **{"out": OUT, "sizes": ["48x27"], "encoder": "fast"} | options)


def cover_of(done, item):
    return done.table.set_index("item")["photo"][item]


def files(folder=OUT):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*.*") if path.is_file()}


def test_a_folder_becomes_covers_and_a_page():
    Path("photos/items.csv").write_text('item,name\ncasa,"Casa <i>Pepe</i>"\n')
    listed = [path.relative_to("photos").as_posix() for path in Path("photos").glob("*/*")]
    credits = pd.DataFrame({"photo": listed, "author": "Ana", "licence": "CC BY 4.0"})
    credits.to_csv("photos/attribution.csv", index=False)
    done = run(sizes=["48x27", "200x200"])
    page = done.page.read_text()
    assert (done.embedded, sorted(set(done.table["item"]))) == (12, sorted(ITEMS))
    assert sorted(re.findall(r'<img src="([^"]*)', page)) == sorted(done.table["file"])
    assert html.escape("Casa <i>Pepe</i>") in page and "<i>" not in page and "<b>" not in page
    assert page.count("CC BY 4.0") == 6
    assert set(done.enlarged) == set(done.table["file"][done.table["size"] == "200x200"])
    assert "3 of the covers had to be enlarged, by up to 3.1" in str(done)
    assert "no user" not in page + (OUT / "covers.csv").read_text()
    assert str(Path.cwd()) not in page and not Path("mlruns").exists()
    assert done.model.stat().st_mode & 0o077 == 0


def test_a_second_run_does_only_what_is_new():
    first, before = run(), files()
    again = run()
    assert (again.embedded, again.written, again.generation) == (0, 0, first.generation)
    assert files() == before

    add("new", [20, 21])
    Path("photos", cover_of(first, "casa")).unlink()
    shutil.rmtree("photos/007")
    done = run()
    assert (done.embedded, set(done.table["item"])) == (2, {"casa", "<b>&", "new"})
    assert cover_of(done, "casa") != cover_of(first, "casa")
    assert {path.name for path in OUT.glob("48x27/*")} == {Path(f).name for f in done.table["file"]}


def test_pins_and_takedowns_outlive_a_new_fit():
    first = run()
    pinned = next(
        f"casa/{n}.png" for n in range(4, 8) if f"casa/{n}.png" != cover_of(first, "casa")
    )
    pin(first.model, pinned)
    remove_photo(first.model, gone := cover_of(first, "007"))
    for seeds, fitted_on in (([], 12), (range(30, 50), 31)):
        add("new", seeds)
        done = run()
        assert cover_of(done, "casa") == pinned and gone not in done.page.read_text()
        assert Explainer.load(done.model).model.projection.photos == fitted_on


def test_a_takedown_does_not_wait_for_the_photos(monkeypatch):
    first = run()
    remove_photo(first.model, first.table["photo"][0])
    with pytest.raises(InputError, match="cannot be added"):
        run(encoder="accurate")
    assert not (OUT / first.table["file"][0]).exists()


def test_a_folder_that_cannot_be_written_stays_as_it_is(monkeypatch):
    access, before = os.access, files("photos")
    monkeypatch.setattr(
        os, "access", lambda path, mode: path != Path("photos") and access(path, mode)
    )
    assert [run().embedded for _ in range(2)] == [12, 0]
    assert files("photos") == before and len(list(Path("photos").iterdir())) == 3


def test_covers_among_the_photos_are_no_item():
    assert [len(run(out="photos/covers").table) for _ in range(2)] == [3, 3]


def test_a_table_with_users_captions_and_a_status():
    rows = [(f"u{n % 5}", ITEMS[n // 4], n, f'Dish "{n}"', n % 4) for n in range(12)]
    pd.DataFrame(rows, columns=["user", "item", "photo", "caption", "status"]).to_csv("t.csv")
    done = run("t.csv", photo_path="photos/{item}/{photo}.png", show_if=["status=1"])
    assert sorted(done.table["caption"]) == ['Dish "1"', 'Dish "5"', 'Dish "9"']
    assert 'alt="Dish &#34;5&#34;"' in done.page.read_text()
    assert run("t.csv").written == 0


@pytest.mark.parametrize("name", ["index.html", "covers.csv", "model/notes.txt"])
def test_other_files_are_not_overwritten(name):
    (OUT / name).parent.mkdir(parents=True)
    (OUT / name).write_text("mine")
    with pytest.raises(InputError, match=Path(name).name):
        run()
    assert (OUT / name).read_text() == "mine" and not Path("photos/features.npy").exists()
    with pytest.raises(InputError, match="holds the photos"):
        run(out="photos")
