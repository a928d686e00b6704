"""An embedded dataset, its edited model and its export open with the picks that they had."""

import json
import tarfile
from pathlib import Path

import pandas as pd
import pytest

import puelvis

ARCHIVES = sorted((Path(__file__).parents[1] / "stored").glob("photos-*.tar.xz"))
assert ARCHIVES


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def expected(request):
    with tarfile.open(request.param) as archive:
        archive.extractall(filter="data")
    return json.loads(Path("expected.json").read_text())


def assert_picks(expected):
    explainer = puelvis.Explainer.load("model")
    for user, item, options, picks in expected:
        found = explainer.explain(user, item, 99, **options)
        assert [pick.photo for pick in found] == [photo for photo, _ in picks]
        assert [pick.score for pick in found] == pytest.approx([s for _, s in picks], abs=1e-3)


def test_the_model_keeps_its_picks_through_an_update(expected):
    assert_picks(expected)
    assert puelvis.update("model", "site")["added"] == 0
    assert_picks(expected)


def test_the_export_keeps_its_covers(expected):
    before = pd.read_csv("covers/covers.csv")
    puelvis.export("model", out="covers", sizes=["64x36"])
    assert pd.read_csv("covers/covers.csv")["photo"].tolist() == before["photo"].tolist()
