"""Every function reads a path alike."""

from pathlib import Path

import pandas as pd
import pytest

import puelvis


@pytest.fixture
def home(tmp_path, monkeypatch):
    (folder := tmp_path / "home").mkdir()
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(folder))
    return folder


def test_a_tilde_is_the_home_folder(home):
    puelvis.synth("~/town", like="gijon", scale=0.03, pictures=True)
    result = puelvis.train("~/town", model="centroid", out="~/old", track=False, all_data=True)
    result.explainer.save("~/new")
    table = pd.read_csv(home / "town/triads.csv")
    table.head().to_csv(home / "pairs.csv", index=False)
    table.assign(rating=range(len(table))).to_csv(home / "marks.csv", index=False)

    puelvis.explain("~/new", pairs="~/pairs.csv", out="~/picks.csv")
    puelvis.gallery("~/new", out="~/gallery.html", count=1)
    puelvis.evaluate("~/old", feedback="~/marks.csv", out="~/answer.html", track=False)
    puelvis.learn("~/new", "~/marks.csv")
    puelvis.diff("~/old", "~/new", pairs="~/pairs.csv", out="~/diff.html")
    puelvis.benchmark(
        "~/town", models=["centroid"], out="~/report", track=False, min_user_photos=1, seeds=1
    )

    written = {"picks.csv", "gallery.html", "answer.html", "diff.html", "report"}
    assert written <= {path.name for path in home.iterdir()}
    assert not Path("~").exists()


def test_a_name_may_start_with_a_tilde():
    puelvis.synth("~no such user", like="gijon", scale=0.03)
    assert Path("~no such user/triads.csv").exists()
