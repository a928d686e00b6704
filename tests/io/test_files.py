"""Files are whole or absent, and nothing that was there is lost."""

import os
from pathlib import Path

import pytest

from puelvis import InputError
from puelvis.io.files import (
    atomic,
    check_format,
    check_output,
    home,
    new_folder,
    read_json,
    read_toml,
    write_json,
    write_text,
)


def listing(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


def test_a_failed_write_leaves_the_old_file():
    Path("f").write_text("old")
    with pytest.raises(OSError, match="full"), atomic(Path("f")) as scratch:
        scratch.write_text("half")
        raise OSError("full")
    assert (listing(), Path("f").read_text()) == (["f"], "old")


def test_a_replaced_file_stays_private_and_may_have_a_long_name():
    path = Path("x" * 250)
    path.touch(0o600)
    write_text(path, "new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


def test_a_pipe_is_not_replaced_by_a_file():
    os.mkfifo("pipe")
    with pytest.raises(InputError, match="Name a file"):
        write_text(Path("pipe"), "text")
    assert Path("pipe").is_fifo()


def test_an_empty_folder_is_filled_in_place():
    with pytest.raises(OSError, match="full"), new_folder(Path()) as scratch:
        (scratch / "half").touch()
        raise OSError("full")
    assert listing() == []
    with new_folder(Path()) as scratch:
        (scratch / "whole").touch()
    assert listing() == ["whole"]  # A working folder that had been replaced would list nothing.
    with pytest.raises(InputError, match="already exists"), new_folder(Path()):
        pass


def test_an_output_may_not_be_an_input():
    Path("model").mkdir()
    inputs = [Path("pairs.csv"), None, Path("model")]
    for name in ("pairs.csv", "model/weights", "picks.csv"):
        Path(name).touch()
    Path("soft").symlink_to("pairs.csv")
    Path("hard").hardlink_to("pairs.csv")
    for out in ("model/../pairs.csv", "soft", "hard", "model", "model/weights"):
        with pytest.raises(InputError, match="which this command reads"):
            check_output(Path(out), *inputs)
    for out in ("picks.csv", "model/new.csv", "absent/new.csv"):
        check_output(Path(out), *inputs)


def test_looking_for_runs_creates_nothing():
    assert not home(create=False).exists()
    assert home().is_dir()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_toml_as_editors_save_it(encoding):
    Path("c.toml").write_bytes('# Réglages\r\nuser_column = "Año"\r\n'.encode(encoding))
    assert read_toml(Path("c.toml")) == {"user_column": "Año"}


@pytest.mark.parametrize(
    ("read", "text", "cause"),
    [
        pytest.param(read_json, "[" * 100_000, "not valid JSON", id="deep JSON"),
        pytest.param(read_toml, "a = " + "[" * 100_000, "not valid TOML", id="deep TOML"),
        pytest.param(read_toml, "a = " + "9" * 5000, "not valid TOML", id="long number"),
        (read_toml, "lr\xa0= 1", "no-break spaces"),
    ],
)
def test_unreadable_settings_name_the_cause(read, text, cause):
    Path("f").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=cause):
        read(Path("f"))


def test_json_holds_a_name_that_is_not_unicode():
    write_json(Path("f"), {"folder": "caf\udce9"})
    assert read_json(Path("f")) == {"folder": "caf\udce9"}


@pytest.mark.parametrize(("version", "cause"), [(2, "Upgrade"), (None, "damaged")])
def test_a_newer_format_is_told_from_a_damaged_one(version, cause):
    with pytest.raises(InputError, match=cause):
        check_format({"format": version}, 1, "f")
