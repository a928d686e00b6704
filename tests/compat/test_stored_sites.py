"""A live site's models, registry, served copy and checkpoint open with the answers they had."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

from puelvis import Dataset, Explainer, RankingModule
from puelvis.api.edit import avoid, promote, remove_photo, update
from puelvis.site.edits.sources import load_model
from puelvis.site.moderation.apply import caught_by
from puelvis.site.registry.mirror import Mirror

ARCHIVES = sorted((Path(__file__).parents[1] / "stored").glob("site-*.tar.xz"))
assert ARCHIVES
LIVE = "models:/site@live"


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def expected(request):
    with tarfile.open(request.param) as archive:
        archive.extractall(filter="data")
    return json.loads(Path("expected.json").read_text())


def assert_answers(model, stored, but_for=()):
    explainer = Explainer.load(model)
    scores = explainer.score("u3", np.load("site/features.npy"))
    assert scores == pytest.approx(stored["scores"], abs=1e-4)
    for user, item, options, picks in stored["picks"]:
        # What is liked is compared over the whole site, so an edit of any item moves it a little.
        if item not in but_for and not (but_for and "liked" in options):
            found = explainer.explain(user, item, 99, **options)
            assert [[p.photo, p.reason] for p in found] == [[p[0], p[2]] for p in picks]
            assert [p.score for p in found] == pytest.approx([p[1] for p in picks], abs=1e-3)


def hidden(model):
    shown = load_model(model).catalogue.query("allowed and not avoided")["photo"]
    return {f"p{n:03}" for n in range(180)} - set(shown)


def test_folders_keep_their_picks_and_decisions_through_an_edit(expected):
    for folder, stored in expected["folders"].items():
        assert_answers(folder, stored)
    for folder in ("taste", "elvis"):
        before = hidden(folder)
        assert update(folder, Dataset.load("site"))["added"] == 0
        # The table has since rejected p021, of the item i1.
        assert hidden(folder) == before | {"p021"}
        assert_answers(folder, expected["folders"][folder], but_for=["i1"])
        assert avoid(folder, name="people", undo=True)["restored"] > 10
        assert update(folder, Dataset.load("site"), restore=True)["added"] == 7


def test_the_registry_and_its_served_copy_go_on(expected):
    (served,) = Path("mlruns/served").glob("*/model")
    local, on_the_copy = load_model(served).record.rules["local"], hidden(served)
    served.rename("set-aside")
    for address, stored in expected["versions"].items():
        # In i1, p026 was taken down, and p021 is rejected in the first version too.
        assert_answers(address, stored, but_for=["i1"])
        assert {"p007", "p010", "p021", "p026"} <= hidden(address)
    Path("set-aside").rename(served)
    assert (mirror := Mirror(LIVE)).follow()
    assert hidden(served) == on_the_copy | {"p021"}
    remove_photo(LIVE, "p026", undo=True)
    promote("models:/site/2", "live")
    assert mirror.follow()
    assert load_model(served).record.rules["local"] == local
    assert {"p010", "p021", "p061"} <= hidden(served)
    assert "p026" in set(load_model(served).catalogue["photo"])


def test_the_checkpoint_gives_its_scores(expected):
    scorer = RankingModule.load_from_checkpoint("module.ckpt").scorer.eval()
    encoded = scorer.encode(torch.from_numpy(np.load("site/features.npy")[:3]))
    torch.testing.assert_close(encoded, torch.tensor(expected["encoded"]))


def test_a_name_that_the_second_release_taught_answers_as_its_served_copy():
    with tarfile.open(ARCHIVES[0].with_name("site-2.tar.xz")) as archive:
        archive.extractall(filter="data")
    (served,) = Path("mlruns/served").glob("*/model")
    copy = load_model(served)
    rule = copy.record.rules["local"]
    assert set(rule.matches) == set(copy.catalogue["key"][caught_by(copy, copy.catalogue)["local"]])
    version = f"models:/{copy.about['version']}"
    assert hidden(version) >= hidden(served)
    ours, theirs = (
        load_model(model).catalogue.query("item != 'i1'") for model in (version, served)
    )
    assert ours["typicality"].tolist() == theirs["typicality"].tolist()
