"""An export holds each item's covers, stays in step with the model, and harms no other file."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from builders import write_dataset
from photo_host import photo_host, picture
from PIL import Image
from sites import model_of, site

from puelvis import Dataset, Explainer, InputError
from puelvis.api.pages import export
from puelvis.data.quality import Quality, quality_table, write_quality
from puelvis.site.model import storage
from puelvis.site.pages import export as exporting

ITEMS = ["../up", "Café", "CAFÉ", "寿司", "=CON", "x" * 400]
SIZES = ["64x36", "30x40"]
OUT = Path("out")


@pytest.fixture
def model():
    """Half of the photos are wide, with their subject at the right. The others are upright."""
    table, vectors = site(photos=48, users=20)
    table["item"], table["photo"] = ITEMS * 8, table["photo"] + ".png"
    folder, measured = write_dataset("site", table, vectors), []
    for n, photo in enumerate(table["photo"]):
        width, height = (96, 48) if n < 24 else (48, 96)
        picture(n, (width, height)).save(folder / photo)
        where = {"width": width, "height": height, "subject_x": 0.9, "subject_y": 0.1}
        measured.append(Quality(photo, "", 0, checksum=n + 1, **where))
    write_quality(folder, quality_table(measured))
    credits = table[["photo"]].assign(author="By " + table["user"], licence="CC BY 4.0")
    credits.to_csv(folder / "attribution.csv", index=False)
    storage.save(model_of(Dataset.load(folder)), Path("model"))
    return "model"


def files():
    paths = filter(Path.is_file, OUT.rglob("*"))
    return {path.relative_to(OUT).as_posix(): path.stat().st_mtime_ns for path in paths}


def test_each_size_has_its_own_pick_cut_to_its_crop(model, cli):
    result = cli("export", model, "--out", OUT, "--sizes", *SIZES, "--json").json
    table, explainer = pd.read_csv(OUT / "covers.csv"), Explainer.load(model)
    assert (result["covers"], result["written"]) == (12, 12)
    assert set(files()) == {*table["file"], "covers.csv", "export.json"}
    assert table["file"].str.lower().nunique() == 12
    assert table.groupby("item")["photo"].nunique().max() == 2
    for row in table.itertuples():
        (pick,) = explainer.explain("", row.item, 1, aspect=row.size)
        cover, whole = Image.open(OUT / row.file), Image.open(Path("site", pick.photo))
        expected = whole.crop([*np.multiply(pick.crop, whole.size * 2)]).resize(cover.size)
        assert (row.photo, "{}x{}".format(*cover.size)) == (pick.photo, row.size)
        assert abs(np.asarray(cover, float) - np.asarray(expected)).mean() < 10
        assert row.credit == f"By {explainer.index.find(pick.photo).author}"
        assert (row.licence, str(row.generation)) == ("CC BY 4.0", explainer.model.id)
    assert "'=CON" in set(table["item"])


def test_a_second_run_does_only_what_changed(model, monkeypatch):
    first, before = export(model, out=OUT, sizes=SIZES, k=2), files()
    with monkeypatch.context() as patch:
        patch.delattr(exporting, "render_photo")
        again = export(model, out=OUT, sizes=[(64, 36), *SIZES], k=2)
    assert (again.written, again.unchanged, again.removed, files()) == (0, 24, 0, before)

    edited, lost = first.table.drop_duplicates("photo", keep=False).iloc[:2].itertuples()
    picture(99, Image.open(Path("site", edited.photo)).size).save(Path("site", edited.photo))
    (OUT / lost.file).unlink()
    assert export(model, out=OUT, sizes=SIZES, k=2).written == 2
    changed = {file for file, time in files().items() if time != before[file]}
    assert changed == {edited.file, lost.file, "export.json"}


def test_only_its_own_files_go_after_a_takedown(model, cli):
    gone = export(model, out=OUT, sizes=SIZES).table.iloc[0]
    others = [OUT / "index.html", OUT / "64x36/item-0123456789ab.jpg", Path("outside.jpg")]
    for path in others:
        path.write_text("mine")
    manifest = json.loads((OUT / "export.json").read_text())
    manifest["files"] |= {"../outside.jpg": ["p", ""], "index.html": ["p", ""]}
    (OUT / "export.json").write_text(json.dumps(manifest))
    assert cli("remove-photo", model, gone["photo"]).status == 0

    table = export(model, out=OUT, sizes=SIZES).table
    assert (len(table), (OUT / gone["file"]).exists()) == (12, False)
    assert gone["photo"] not in (OUT / "covers.csv").read_text() + (OUT / "export.json").read_text()
    assert export(model, out=OUT, sizes="30x40").removed == 6
    assert [path.read_text() for path in others] == ["mine"] * 3


def test_a_run_that_fails_keeps_the_table_and_loses_track_of_nothing(model, cli, monkeypatch):
    gone = export(model, out=OUT, sizes=SIZES).table.iloc[0]
    cli("remove-photo", model, gone["photo"])
    listed, write = (OUT / "covers.csv").read_bytes(), exporting.write_bytes

    def until_the_table(path, data):
        if path.suffix == ".csv":
            raise OSError("No space left on device")
        return write(path, data)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(exporting, "write_bytes", until_the_table)
        export(model, out=OUT, sizes=[*SIZES, "20x20"])
    assert ((OUT / "covers.csv").read_bytes(), (OUT / gone["file"]).exists()) == (listed, False)
    (OUT / "20x20/.0123abcd.partial.cut.jpg").touch()
    table = export(model, out=OUT, sizes=SIZES).table
    assert set(files()) == {*table["file"], "covers.csv", "export.json"}


def test_the_next_pick_steps_in_for_an_unreadable_photo(model, caplog):
    best, second = Explainer.load(model).explain("", "Café", 2, aspect="64:36")
    Path("site", best.photo).write_text("no picture")
    done = export(model, out=OUT, sizes="64x36")
    assert done.table.set_index("item").loc["Café", ["rank", "photo"]].tolist() == [1, second.photo]
    assert list(done.unreadable) == [best.photo]
    assert "not an image" in caplog.text


def test_a_photo_whose_file_has_gone_is_no_cover(model):
    before = export(model, out=OUT, sizes="64x36").table.set_index("item").loc["Café"]
    *best, last = Explainer.load(model).explain("", "Café", 8, aspect="64:36")
    for pick in best:
        Path("site", pick.photo).unlink()
    after = export(model, out=OUT, sizes="64x36").table.set_index("item").loc["Café"]
    assert (after["photo"], (OUT / before["file"]).exists()) == (last.photo, False)


def test_hidden_covers_go_although_the_query_fails(model, cli):
    gone = export(model, out=OUT, sizes=SIZES).table.iloc[0]
    cli("remove-photo", model, gone["photo"])
    assert cli("export", model, "--out", OUT, "--sizes", *SIZES, "--query", "x").refused("'x'")
    assert not (OUT / gone["file"]).exists()


def test_it_says_what_it_enlarged(model):
    done = export(model, out=OUT, sizes=["40x20", "192x96"])
    wide = done.table[done.table["size"] == "192x96"]
    widths = [Image.open(Path("site", photo)).width for photo in wide["photo"]]
    assert done.enlarged == dict(zip(wide["file"], 192 / np.array(widths), strict=True))
    assert "6 of the covers had to be enlarged" in str(done)


def test_photos_that_have_moved(model):
    export(model, out=OUT, sizes=SIZES)
    Path("site").rename("moved")
    with pytest.raises(InputError, match="--photos"):
        export(model, out="other", sizes=SIZES)
    assert export(model, out=OUT, sizes=SIZES).removed == 0
    assert export(model, out="other", sizes=SIZES, photos="moved").table["credit"].all()


def test_photos_that_are_urls_are_fetched_once():
    table, vectors = site(photos=24)
    with photo_host() as host:
        table["url"] = f"{host.url}/ok/" + table["photo"]
        storage.save(model_of(Dataset.from_frame(table, vectors)), Path("model"))
        assert [export("model", out=OUT, sizes=SIZES).written for _ in range(2)] == [12, 0]
        assert [len(times) for times in host.requests.values()] == [1] * 6


def test_what_is_refused(model, cli):
    def run(out=OUT, size="64x36"):
        return cli("export", model, "--out", out, "--sizes", size)

    for size in ("640", "0x10", "16:9", "99999x99999"):
        assert run(size=size).refused("640x360")
    assert run(out="model/covers").refused("part of the model")
    OUT.mkdir()
    for name, text in [("covers.csv", "mine"), ("export.json", "{}")]:
        (OUT / name).write_text(text)
        assert run().refused(name, "not from this command")
        assert (OUT / name).read_text() == text
    (OUT / "export.json").write_text('{"format": 2}')
    assert run().refused("Upgrade")
    with exporting._lock(OUT):
        assert run().refused("Another `export`")


def test_a_folder_of_format_1_is_known_for_ours(model):
    (OUT / "10x10").mkdir(parents=True)
    (OUT / "10x10/cafe-0123456789ab.jpg").touch()
    (OUT / "export.json").write_text(
        '{"format": 1, "written_by": "pu-elvis", "generation": "0", '
        '"files": {"10x10/cafe-0123456789ab.jpg": ["p00001.png", "7 1700000000000000000"]}}'
    )
    assert export(model, out=OUT, sizes=SIZES).removed == 1
