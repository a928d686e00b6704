"""Logged models, and their names in MLflow's registry."""

import json
import shutil
import subprocess
import sys
from functools import partial
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import mlflow
import pandas as pd
import pytest
from builders import dataset_of, random_triads, save_model
from mlflow.pyfunc.scoring_server import invocations
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from puelvis import Explainer, InputError
from puelvis.site.edits import decisions
from puelvis.site.model import storage
from puelvis.site.registry.logged_model import upload_model
from puelvis.site.registry.versions import Registry, Version
from puelvis.tracking.run import tracked
from puelvis.tracking.store import Store


def logged(store, folder, dataset=None, resume=None):
    with tracked(store, "run", {"model": "centroid"}, resume) as run:
        run.log(params={"dim": 16})
        if dataset:
            run.log_dataset(dataset)
        saved = shutil.copytree(folder, Path("saved"))
        run.log_outcome({"test_auc": 0.75}, partial(upload_model, saved=saved))
    shutil.rmtree("saved")
    assert run.is_complete
    return run.id


def load(store, uri):
    mlflow.set_tracking_uri(store.uri)
    try:
        return mlflow.pyfunc.load_model(uri)
    finally:
        mlflow.set_tracking_uri(None)


def test_a_logged_model_is_linked_to_its_run_metrics_and_dataset(store, saved_models, city):
    run_id = logged(store, saved_models("centroid"), city)
    run = store.client.get_run(run_id)
    model = store.client.get_logged_model(run.outputs.model_outputs[0].model_id)
    assert (model.source_run_id, model.status, model.params) == (run_id, "READY", {"dim": "16"})
    assert [(m.key, m.value, m.dataset_digest) for m in model.metrics] == [
        ("test_auc", 0.75, city.fingerprint)
    ]
    assert run.data.metrics["test_auc"] == 0.75
    (used,) = run.inputs.dataset_inputs
    assert (used.dataset.name, used.dataset.digest) == ("town (synthetic)", city.fingerprint)
    assert json.loads(used.dataset.profile)["num_rows"] == len(city)

    logged(store, saved_models("centroid"), city, resume=run_id)
    assert len(store.client.search_logged_models([store.experiment_id])) == 1


def test_it_answers_as_the_saved_model_and_in_valid_json(store, saved_models, city):
    folder = saved_models("centroid")
    model = load(store, f"runs:/{logged(store, folder)}/model")
    user, item = city.user_ids[0], city.triads()["item"].mode()[0]
    pairs = pd.DataFrame({"user": user, "item": [item, "nowhere"]})
    picks = model.predict(pairs, {"k": 2})
    assert list(picks) == ["user", "item", "rank", "photo", "score", "personalised", "status"]
    assert list(picks) == model.metadata.signature.outputs.input_names()
    assert picks["photo"][:2].tolist() == [
        pick.photo for pick in Explainer.load(folder).explain(user, item, 2)
    ]

    asked = json.dumps({"dataframe_records": pairs.to_dict("records")})
    served = invocations(asked, "application/json", model, model.metadata.get_input_schema())
    unknown = json.loads(served.response, parse_constant=pytest.fail)["predictions"][-1]
    assert [unknown[name] for name in ("rank", "photo", "score")] == [None] * 3
    assert unknown["status"] == "unknown item"


def test_it_takes_csv_and_json_with_ids_as_numbers_or_text(store):
    table = random_triads(0).replace({"user": {"4": "007"}})
    folder = save_model(dataset_of(table), "centroid", Path("m"))
    model = load(store, f"runs:/{logged(store, folder)}/model")
    for user in (3, "007"):
        pairs = pd.DataFrame({"user": [user], "item": [1]})
        expected = [pick.photo for pick in Explainer.load(folder).explain(str(user), "1")]
        for asked, kind in [
            (json.dumps({"dataframe_records": pairs.to_dict("records")}), "application/json"),
            (pairs.to_csv(index=False), "text/csv"),
        ]:
            served = invocations(asked, kind, model, model.metadata.get_input_schema())
            assert [row["photo"] for row in json.loads(served.response)["predictions"]] == expected


def test_an_alias_resolves_to_a_version_and_its_saved_model(store, saved_models):
    registry = Registry()
    registry.check("shop@live")
    first, second = (logged(store, saved_models(name)) for name in ("centroid", "random"))
    old, new = registry.register(first, "shop@live"), registry.register(second, "shop")
    assert registry.versions("shop") == [Version("shop", 1, first), Version("shop", 2, second)]
    assert registry.resolve("models:/shop@live") == old == registry.resolve("models:/shop/1")
    assert registry.resolve("models:/shop/latest") == new
    registry.set_alias(new, "live")
    assert Explainer.load("models:/shop@live").model.name == "random"
    assert Explainer.load("models:/shop/2")
    shutil.rmtree("mlruns/artifacts/models")
    assert Explainer.load("models:/shop/2")
    with pytest.raises(InputError, match="download models:/shop/1"):
        Explainer.load("models:/shop/1")
    assert {path.name for path in Path().iterdir()} == {"mlruns"}


def test_a_name_adopts_the_takedowns_of_each_model_registered_there(store, saved_models):
    whole = saved_models("centroid")
    edited, gone = Path(shutil.copytree(whole, "edited")), storage.load(whole).catalogue["photo"][0]
    decisions.remove_photos(edited, [gone])
    for folder in (edited, whole):
        Registry().register(logged(store, folder), "shop")
    assert Explainer.load("models:/shop/2").index.find(gone) is None


def test_what_cannot_be_registered_or_found_is_refused(store):
    registry = Registry()
    for target in ("", "a/b", "it's", "..", "shop@", "shop@latest", "shop@v2", "shop@é"):
        with pytest.raises(InputError, match="NAME@ALIAS"):
            registry.check(target)
    for uri, words in {"models:/shop": "NAME@ALIAS", "models:/shop@live": "cannot find"}.items():
        with pytest.raises(InputError, match=words):
            registry.resolve(uri)
    with tracked(store, "search", {}) as run:
        pass
    with pytest.raises(InputError, match="has no model"):
        registry.register(run.id, "shop")


@pytest.mark.parametrize("name", ["moved here", "p 100%"])
def test_models_follow_a_project_that_moves(store, saved_models, tmp_path, monkeypatch, name):
    run_id = logged(store, saved_models("centroid"))
    Registry().register(run_id, "shop@live")
    shutil.copytree("mlruns", tmp_path / name / "mlruns")
    shutil.rmtree("mlruns/artifacts")
    monkeypatch.chdir(name)
    registry, moved = Registry(), Store()
    assert Explainer.load("models:/shop@live")
    for uri in (f"runs:/{run_id}/model", "models:/shop@live"):
        assert load(moved, uri).metadata.run_id == run_id
    registry.register(logged(moved, saved_models("centroid")), "shop")
    assert Explainer.load("models:/shop/2")
    assert {path.name for path in tmp_path.iterdir()} == {"mlruns", name}
    assert not (tmp_path / "mlruns/artifacts").exists()


PLUG_IN = """
from puelvis.models.mf_elvis import MFElvis
from shop_helper import double

class Doubled(MFElvis):
    def score(self, users, candidates, mask):
        return double(super().score(users, candidates, mask))
"""
ELSEWHERE = """
import importlib.util, json, os, sys
sys.path[:] = [path for path in sys.path if not os.path.isdir(path + "/puelvis")]
assert not importlib.util.find_spec("puelvis")
sys.modules |= dict.fromkeys(sys.argv[4:])  # These cannot be imported.
import mlflow, pandas
model = mlflow.pyfunc.load_model(sys.argv[1])
picks = model.predict(pandas.DataFrame({"user": [sys.argv[2]], "item": [sys.argv[3]]}))
print(json.dumps(picks["photo"].tolist()))
"""


def installed_with(names):
    """Return the distributions that pip would install for these."""
    names = list(names)
    for name in names:
        for needed in map(Requirement, requires(name) or []):
            applies = not needed.marker or needed.marker.evaluate({"extra": ""})
            if applies and canonicalize_name(needed.name) not in names:
                names.append(canonicalize_name(needed.name))
    return set(names)


def picks_where_only_its_requirements_are_installed(user, item):
    (packed,) = (path.parent for path in Path("mlruns").rglob("MLmodel"))
    listed = [Requirement(line).name for line in (packed / "requirements.txt").read_text().split()]
    assert "pu-elvis" not in listed
    installed = installed_with(listed)
    absent = [
        module
        for module, names in packages_distributions().items()
        if installed.isdisjoint(map(canonicalize_name, names)) and module != "puelvis"
    ]
    assert "optuna" in absent
    command = [sys.executable, "-I", "-c", ELSEWHERE, packed, user, item, *absent]
    return json.loads(subprocess.check_output(command)), absent


def test_a_built_in_model_needs_only_what_it_lists_and_no_torch(store, saved_models, city):
    Registry().register(logged(store, folder := saved_models("centroid")), "shop")
    user, item = city.user_ids[0], city.triads()["item"].mode()[0]
    photos, absent = picks_where_only_its_requirements_are_installed(user, item)
    assert photos == [pick.photo for pick in Explainer.load(folder).explain(user, item)]
    assert "torch" in absent


@pytest.mark.slow
def test_a_model_loads_with_its_plug_in_where_puelvis_is_not_installed(store, city, monkeypatch):
    Path("own").mkdir()
    Path("own/shop_model.py").write_text(PLUG_IN)
    Path("own/shop_helper.py").write_text("def double(scores):\n    return 2 * scores\n")
    monkeypatch.syspath_prepend("own")
    folder = save_model(city, "shop_model:Doubled", Path("model"))
    logged(store, folder)
    shutil.rmtree("own")
    user, item = city.user_ids[0], city.triads()["item"].mode()[0]
    photos, _ = picks_where_only_its_requirements_are_installed(user, item)
    assert photos == [pick.photo for pick in Explainer.load(folder).explain(user, item)]
