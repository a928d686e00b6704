"""`embed`'s bookkeeping, with a stand-in for the encoder."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from builders import random_vectors, triads
from photo_host import photo_host, picture, saved
from PIL import ExifTags, Image

import puelvis
from puelvis.core.hashing import digest
from puelvis.data import cities
from puelvis.data.features import write_features
from puelvis.data.folder import load_dataset, write_triads
from puelvis.data.quality import read_quality
from puelvis.encoders import embed, names
from puelvis.encoders.encoder import Encoder
from puelvis.encoders.options import Downloading, Embedding
from puelvis.io.images import open_image
from puelvis.io.tables import TableOptions

SMALL = ("--encoder", "small")


class Thumbnails(Encoder):
    """Encodes a picture as its own 2 x 2 thumbnail, and counts."""

    encoded, fail_after = 0, None

    def prepare(self, picture):
        return np.asarray(picture.resize((2, 2)), dtype=np.float32).ravel() + 1

    def encode(self, prepared):
        if Thumbnails.encoded == Thumbnails.fail_after:
            raise OSError("No space left on device")
        Thumbnails.encoded += len(prepared)
        return np.stack(prepared)


@pytest.fixture
def host():
    with photo_host() as running:
        yield running


@pytest.fixture
def album(monkeypatch):
    monkeypatch.setattr(embed, "load_encoder", lambda *arguments: Thumbnails())
    monkeypatch.setattr(Thumbnails, "encoded", 0)
    monkeypatch.setitem(names.STAGES, names.DEFAULT, (3, 9))
    Path("d").mkdir()
    table = triads(np.arange(20) // 2, np.arange(20) % 3)
    table.to_csv("d/triads.csv", index=False)
    for seed, photo in enumerate(table["photo"]):
        Path("d", photo).write_bytes(saved(picture(seed), "BMP"))
    return table


def vectors_of(photos):
    return np.stack([Thumbnails().prepare(open_image(Path("d", photo))) for photo in photos])


def assert_each_photo_has_its_own_vector(count):
    dataset = load_dataset(Path("d"))
    assert len(dataset) == count
    assert np.array_equal(dataset.features[:], vectors_of(dataset.photo_ids))


def with_urls(album, urls):
    album.loc[: len(urls) - 1, "photo"] = urls
    album.to_csv("d/triads.csv", index=False)


def test_embed_does_only_what_is_new(cli, album):
    assert cli("embed", "d", *SMALL, "--sample-users", 3, "--json").json["photos"] == 6
    assert_each_photo_has_its_own_vector(6)
    assert cli("embed", "d", "--json").json == {
        "encoder": "small",
        "photos": 20,
        "embedded": 14,
        "unreadable": 0,
        "flawed": 20,
    }
    assert cli("embed", "d/triads.csv", "--json").json["embedded"] == 0
    assert Thumbnails.encoded == 20
    assert_each_photo_has_its_own_vector(20)
    assert not list(Path("d").glob("*.old-*"))
    assert cli("embed", "d", "--encoder", "large").refused("small", "--replace")
    assert cli("embed", "d", "--encoder", "large", "--replace", "--json").json["embedded"] == 20


def test_a_new_dataset_gets_the_default_encoder_and_a_published_city_the_papers(album):
    shutil.copytree("d", "city")
    write_triads(Path("city"), album, "own")
    result = puelvis.embed("d", batch_size=3)
    assert repr(result) == (
        "d: 20 photos with vectors from siglip2-stages-v1, 20 of them new. Unreadable: 0. "
        "Flawed: 20 tiny."
    )
    assert load_dataset(Path("d")).features.stages == (3, 9)
    assert puelvis.embed("city").encoder == cities.ENCODER
    assert puelvis.embed("d", encoder="paper", replace=True).encoder == cities.ENCODER
    with pytest.raises(puelvis.InputError, match="per_host"):
        puelvis.embed("d", per_hosts=2)


def test_names_tell_local_weights_from_a_revision():
    Path("w").write_text("weights")
    local = names.encoder_name("hf-hub:org/name@v2", Path("w"))
    assert names.encoder_name("hf-hub:org/name@v2", None) == names.architecture(local, Path("w"))
    assert local == names.encoder_name(local, Path("w")) == "hf-hub:org/name@v2@9a129038d9a0"
    assert names.default_encoder(Path("w")) == cities.ENCODER
    with pytest.raises(puelvis.InputError, match="--weights"):
        names.encoder_name(local, None)
    commit = "hf-hub:org/name@0123456789ab"
    assert names.architecture(names.encoder_name(commit, None), None) == commit
    assert names.architecture(names.encoder_name(commit, Path("w")), Path("w")) == commit
    for weights in (None, Path("w")):
        with pytest.raises(puelvis.InputError, match="that same file"):
            names.encoder_name("resnet50@0123456789ab", weights)


def test_embed_resumes_after_a_failure_in_the_middle(cli, album, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr(Thumbnails, "fail_after", 8)
        assert cli("embed", "d", "--batch-size", 4).status == 1
    assert cli("embed", "d", "--json").json["embedded"] == 12
    assert_each_photo_has_its_own_vector(20)
    assert len(read_quality(Path("d"))) == 20


@pytest.mark.parametrize("cut_at", ["features.json", "quality.parquet", "features.npy"])
def test_a_merge_that_is_cut_off_is_finished_and_never_misread(cli, album, monkeypatch, cut_at):
    def replace(source, target, whole=Path.replace):
        if target == Path("d", cut_at):
            raise OSError("Cut off")
        return whole(source, target)

    assert cli("embed", "d").status == 0
    Path("d/p00003").write_bytes(saved(picture(99)))  # Its row moves to the end.
    with monkeypatch.context() as broken:
        broken.setattr(Path, "replace", replace)
        assert cli("embed", "d").status == 1
    assert cli("info", "d").refused("puelvis embed")
    assert cli("embed", "d", "--json").json["embedded"] == 0
    assert_each_photo_has_its_own_vector(20)


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads Linux's list of mappings")
def test_no_file_is_mapped_while_it_is_replaced(cli, album, monkeypatch):
    def replace(source, target, whole=Path.replace):
        mapped.append(str(Path("d").resolve()) in Path("/proc/self/maps").read_text())
        return whole(source, target)

    mapped = []
    assert cli("embed", "d", "--sample-users", 3).status == 0
    monkeypatch.setattr(Path, "replace", replace)
    assert cli("embed", "d").status == 0
    assert set(mapped) == {False}


def test_the_first_releases_unfinished_work_is_resumed(cli, album):
    """It was cut off between listing eight photos and writing the last three of their vectors."""
    photos = album["photo"].tolist()[:8]
    write_features(Path("d"), [vectors_of(photos[:5])], photos[:5], 12, "small")
    Path("d/features.json").write_text(json.dumps({"encoder": "small", "photos": photos}))
    shard = Path(f"d/.embed/pieces-{digest('small')}/00000000-0a1b2c3d.npz")
    shard.parent.mkdir(parents=True)
    np.savez(shard, format=1, photos=np.array(photos[5:]), vectors=vectors_of(photos[5:]))
    assert cli("embed", "d", "--json").json["embedded"] == 12
    assert_each_photo_has_its_own_vector(20)


def test_shards_of_format_1_are_resumed_and_completed(cli, album):
    photos, zeros = np.array(["p00000", "p00001"]), np.zeros(2, np.uint64)
    measured = dict.fromkeys(("hash", "checksum", "stamp", "redirect"), zeros)
    measured |= {"photo": photos, "flaw": np.array(["", "tiny"])}
    shard = Path(f"d/.embed/pieces-{digest('small')}/00000000-0a1b2c3d.npz")
    shard.parent.mkdir(parents=True)
    columns = {f"quality.{name}": values for name, values in measured.items()}
    np.savez(shard, format=1, photos=photos, vectors=vectors_of(photos), **columns)
    assert cli("embed", "d", *SMALL, "--json").json["embedded"] == 18
    assert_each_photo_has_its_own_vector(20)
    assert read_quality(Path("d"))["width"].tolist() == [96] * 20


def test_an_earlier_releases_measurements_are_completed_without_encoding(cli, album, host):
    with_urls(album, [f"{host.url}/gone/1"])
    host.mended = True
    assert cli("embed", "d", "--cache-mb", 0).status == 0
    whole, host.mended = read_quality(Path("d")), False
    old = whole[["flaw", "hash", "checksum", "stamp", "redirect"]].reset_index()
    old.attrs = {"format": 1}
    old.to_parquet("d/quality.parquet")
    assert not read_quality(Path("d"))["width"].any()
    assert cli("embed", "d", "--json").json["photos"] == Thumbnails.encoded == 20
    completed = read_quality(Path("d"))
    assert completed[1:].equals(whole[1:])
    assert completed[["hash", "width"]][:1].to_numpy(object).tolist() == [[old["hash"][0], 0]]


def test_a_photos_size_is_that_of_the_upright_original(album):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Path("d/p00000").write_bytes(saved(picture(0, (2400, 1200)), "JPEG", exif=exif))
    Path("d/p00001").write_bytes(saved(Image.new("1", (60_000, 60))))
    puelvis.embed("d")
    sizes = read_quality(Path("d"))[["width", "height"]][:3]
    assert sizes.to_numpy().tolist() == [[1200, 2400], [60_000, 60], [96, 64]]


def test_new_signatures_on_the_addresses_download_nothing(album, host):
    for signature in ("monday", "tuesday"):
        urls = f"{host.url}/ok/" + album["photo"] + f"?signature={signature}"
        album.assign(photo="id-" + album["photo"], url=urls).to_csv("d/triads.csv", index=False)
        assert puelvis.embed("d", cache_mb=0).photos == 20
    assert len(host.requests) == Thumbnails.encoded == 20
    assert read_quality(Path("d")).index.tolist() == ("id-" + album["photo"]).tolist()


def test_a_file_that_is_named_apart_from_its_id_is_seen_to_change(album):
    album.assign(photo="id-" + album["photo"], path=album["photo"]).to_csv(
        "d/triads.csv", index=False
    )
    assert puelvis.embed("d").embedded == 20
    Path("d/p00003").write_bytes(saved(picture(99)))
    assert [puelvis.embed("d").embedded for _ in range(2)] == [1, 0]


def test_a_killed_runs_scratch_files_are_swept_and_no_others(album):
    ours = [
        ".0a1b2c3d.partial.quality.parquet",
        ".0a1b2c3d.partial.flawed.csv",
        ".embed/.0a1b2c3d.partial.ready/features.npy",
        ".embed/pieces-0123/.0a1b2c3d.partial.00000000-0a1b2c3d.npz",
        f".embed/cache/{'0' * 64}.partial",
    ]
    for name in [*ours, ".0a1b2c3d.partial.picks.csv"]:
        Path("d", name).parent.mkdir(parents=True, exist_ok=True)
        Path("d", name).write_text("half")
    puelvis.embed("d")
    assert [path.name for path in Path("d").rglob("*partial*")] == [".0a1b2c3d.partial.picks.csv"]


def test_replace_keeps_every_former_file(cli, album):
    np.save("d/features.npy", random_vectors(20))
    mine = Path("d/features.npy").read_bytes()
    for photo in album["photo"][2:]:
        Path("d", photo).unlink()
    assert "features.old-1.npy" in cli("embed", "d", "--replace").err
    assert cli("embed", "d", "--replace", "--json").json["photos"] == 2
    assert Path("d/features.old-1.npy").read_bytes() == mine
    assert len(json.loads(Path("d/features.old-2.json").read_text())["photos"]) == 2
    for photo in album["photo"][:2]:
        Path("d", photo).write_text("no picture")
    assert cli("embed", "d", "--replace").refused("No photo could be read")
    assert len(np.load("d/features.npy")) == 2


def test_a_replaced_file_gets_a_new_vector_and_a_copied_one_does_not(cli, album):
    assert cli("embed", "d").status == 0
    path = Path("d/p00003")
    before = path.stat()
    path.write_bytes(saved(picture(99), "BMP"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # Same size, same time.
    Path("d/p00004").touch()
    assert cli("embed", "d", "--json").json["embedded"] == 1
    assert_each_photo_has_its_own_vector(20)
    shutil.copytree("d", "copy", copy_function=shutil.copy)
    assert cli("embed", "copy", "--json").json["embedded"] == 0
    path.write_text("no picture")
    assert cli("embed", "d", "--json").json["unreadable"] == 1
    assert_each_photo_has_its_own_vector(19)


def test_a_file_that_has_gone_is_marked_until_it_is_back(album):
    puelvis.embed("d")
    for name in ("p00003", "p00004"):
        Path("d", name).rename(name)
    for _ in range(2):
        flawed = puelvis.embed("d").flawed
        assert [photo for photo in flawed if flawed[photo] == "gone"] == ["p00003", "p00004"]
    Path("p00003").rename("d/p00003")
    Path("d/p00004").write_bytes(saved(picture(99)))
    result = puelvis.embed("d")
    assert (result.embedded, set(result.flawed.values())) == (1, {"tiny"})
    assert_each_photo_has_its_own_vector(20)


def test_vectors_that_travel_without_their_photos_are_not_marked(album):
    puelvis.embed("d")
    shutil.copytree("d", "copy", ignore=shutil.ignore_patterns("p0*"))
    assert set(puelvis.embed("copy").flawed.values()) == {"tiny"}


def test_with_a_store_nothing_is_written_beside_the_photos(album):
    before, arguments = set(Path("d").iterdir()), (Embedding(), TableOptions(), Downloading())
    results = [embed.embed_dataset(Path("d"), *arguments, Path("store")) for _ in range(2)]
    assert [result.embedded for result in results] == [20, 0]
    assert set(Path("d").iterdir()) == before
    assert len(read_quality(Path("store"))) == 20


@pytest.mark.parametrize(("newer", "embedded"), [(1, 1), (20, 0)])
def test_without_checksums_a_few_newer_files_count_as_replaced(cli, album, newer, embedded):
    write_features(Path("d"), [vectors_of(album["photo"])], album["photo"], 12, "small")
    for photo in album["photo"][:newer]:
        os.utime(Path("d", photo), (4e9, 4e9))
    assert cli("embed", "d", "--json").json["embedded"] == embedded
    assert cli("embed", "d", "--json").json["embedded"] == 0


@pytest.mark.parametrize("listing", [None, {"encoder": "clip"}, {"encoder": "synthetic"}])
def test_a_users_own_vectors_are_measured_and_left_alone(cli, album, listing):
    np.save("d/features.npy", random_vectors(20))
    if listing:
        Path("d/features.json").write_text(json.dumps(listing))
    mine = Path("d/features.npy").read_bytes()
    Path("d/p00000").unlink()
    assert cli("embed", "d", "--json").json["photos"] == 20
    assert len(read_quality(Path("d"))) == len(pd.read_csv("d/flawed.csv")) == 19
    Path("d/p00003").write_bytes(saved(picture(99)))
    assert "compute them again" in cli("embed", "d").err
    assert (Path("d/features.npy").read_bytes(), Thumbnails.encoded) == (mine, 0)
    album[:19].to_csv("d/triads.csv", index=False)
    assert cli("embed", "d").refused("20 rows", "table's 19")


def test_without_pixels_nothing_is_written(cli, album):
    np.save("d/features.npy", random_vectors(20))
    for photo in album["photo"]:
        Path("d", photo).unlink()
    Path("d/flawed.csv").write_text("someone's notes")
    assert cli("embed", "d", "--json").json["unreadable"] == 0
    names = {path.name for path in Path("d").iterdir()}
    assert names == {".embed", "features.npy", "triads.csv", "flawed.csv"}
    assert read_quality(Path("d")).empty


def test_unreadable_photos_are_listed_left_out_and_retried(cli, album, host):
    url = host.url.replace("//", "//me:secret@")
    with_urls(album, ["absent.jpg", *(f"{url}/{kind}/1" for kind in ("ok", "gone", "page"))])
    ran = cli("embed", "d", "--json")
    reasons = pd.read_csv("d/unreadable.csv")["reason"].str[:8]
    assert (ran.json["unreadable"], set(reasons)) == (3, {"no such ", "HTTP 404", "not an i"})
    assert "secret" not in ran.err + Path("d/unreadable.csv").read_text()
    assert cli("info", "d", "--json").json["photos"] == 17
    host.mended = True
    assert cli("embed", "d", "--json").json["embedded"] == 1
    assert len(pd.read_csv("d/unreadable.csv")) == 2


def test_replace_takes_a_urls_present_picture(album, host):
    with_urls(album, [f"{host.url}/{kind}/1" for kind in ("edited", "ok", "tagged")])
    puelvis.embed("d")
    before, host.mended = load_dataset(Path("d")).features[:3], True
    puelvis.embed("d", replace=True)
    assert (load_dataset(Path("d")).features[:3] != before).any(1).tolist() == [True, False, True]


@pytest.mark.parametrize(("is_flat", "removed"), [(True, 1), (False, 4)])
def test_placeholders_are_left_out_and_other_redirects_are_not(album, host, is_flat, removed):
    host.card = host.card if is_flat else picture(99)
    cards = [f"{host.url}/removed/{n}" for n in range(removed)]
    with_urls(album, cards + [f"{host.url}/signed/{n}" for n in range(4)])
    for user in range(1, 11):  # One card may get a vector before the others show what it is.
        result = puelvis.embed("d", sample_users=user)
    assert sorted(result.unreadable) == cards
    assert pd.read_csv("d/unreadable.csv")["reason"].str.startswith("placeholder").all()
    assert len(load_dataset(Path("d"))) == 20 - removed
    host.mended = True
    assert puelvis.embed("d").photos == 20
