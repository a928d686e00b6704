"""Which search's settings the benchmark takes."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from builders import dataset_of, random_triads, write_dataset

from puelvis.core.settings import Protocol, Settings
from puelvis.data.split import make_split
from puelvis.studies.findings import findings_tags
from puelvis.studies.tuned import tuned_settings
from puelvis.tracking.run import tracked
from puelvis.training.job import Job

ELVIS = Settings(model="elvis")


def city(name, seed):
    return replace(dataset_of(random_triads(seed)), name=name)


def searched(store, dataset, lr, cells=25, epochs=30, protocol=None, sampler="uniform", **tags):
    """Log a search that found `lr` best, without training."""
    protocol, asked = protocol or Protocol(), ELVIS.but(max_epochs=epochs, sampler=sampler)
    job = Job(dataset, make_split(dataset, protocol), asked, protocol)
    ranked = [({"lr": lr, "dim": n + 1}, 1 / (n + 2)) for n in range(cells)]
    found = findings_tags(dataset, ranked) | {"kind": "search", "beats_chance": True}
    with tracked(store, "search", job.tags | found | tags) as run:
        run.log(params=job.params)
    return run.id


def tuned(store, dataset, asked=ELVIS):
    (overrides,), notes = tuned_settings(store, [asked], dataset, make_split(dataset, Protocol()))
    values, source = overrides or ({}, "")
    return SimpleNamespace(values=values, source=source, passed_over=notes)


def rates(store, dataset, *samplers):
    methods = [ELVIS.but(sampler=sampler) for sampler in samplers]
    found, _ = tuned_settings(store, methods, dataset, make_split(dataset, Protocol()))
    return [overrides and overrides[0]["lr"] for overrides in found]


def test_each_method_has_its_own_search_or_all_share_one_that_favours_none(store):
    town = city("town", 0)
    searched(store, town, 0.1, sampler="pu")
    searched(store, town, 0.2, sampler="soft")
    assert rates(store, town, "pu", "soft") == [0.1, 0.2]
    assert rates(store, town, "uniform", "pu", "soft") == [None] * 3
    assert "--tune" in tuned(store, town).passed_over[0]
    searched(store, town, 0.3, cells=6)
    assert rates(store, town, "uniform", "pu", "soft") == [0.3] * 3
    searched(store, town, 0.4, cells=50, loss="nnpu")
    searched(store, town, 0.5)
    assert rates(store, town, "uniform", "pu", "soft") == [0.5, 0.1, 0.2]
    assert rates(store, town, "published", "uniform", "pu") == [0.5] * 3


def test_a_search_that_did_not_beat_chance_is_not_used(store):
    searched(store, city("snacks", 0), 1e-5, beats_chance=False)
    found = tuned(store, city("omniglot", 1))
    assert not found.values
    assert "no better than chance" in found.passed_over[0]


def test_the_nearest_search_wins_unless_it_is_a_smoke_test(store):
    town, barcelona = city("town", 0), city("barcelona", 1)
    searched(store, town, 0.1, cells=1, epochs=1)
    assert tuned(store, town).values == {"lr": 0.1, "dim": 1}
    searched(store, city("paris", 2), 0.2, cells=50)
    assert tuned(store, town).values["lr"] == 0.2
    searched(store, barcelona, 0.3)
    assert tuned(store, town).values["lr"] == 0.3
    own = searched(store, town, 0.4, cells=6)
    lesser = [searched(store, town, 0.5, cells=n, epochs=e) for n, e in ((3, 30), (99, 2))]
    found = tuned(store, town)
    assert (found.values["lr"], own in found.source) == (0.4, True)
    assert all(run_id in " ".join(found.passed_over) for run_id in lesser)
    assert tuned(store, town, ELVIS.but(dim=3)).values == {"lr": 0.4}
    assert not tuned(store, town, Settings(model="brie")).values
    assert not tuned(store, replace(town, origin="synthetic")).values


def test_a_search_that_may_have_read_test_photos_is_passed_over_with_the_reason(store):
    town = city("town", 0)
    searched(store, town, 0.1, protocol=Protocol(split_seed=1))
    edited, sample = town.subset(np.arange(len(town)) > 0), town.subset(town.user < 5)
    for dataset, why in (
        (town, "another split"),
        (edited, "another version"),
        (replace(edited, name="renamed"), "another version"),
        (replace(sample, name="sample"), "another version"),
    ):
        found = tuned(store, dataset)
        assert not found.values
        assert [why in line for line in found.passed_over] == [True]
    assert tuned(store, city("paris", 1)).values["lr"] == 0.1


def test_the_cells_fit_their_tag_and_a_cut_one_is_read(store):
    town = city("town", 0)
    ranked = [({"lr": 0.1, "dim": n + 1, "loss.name": "x" * 300}, 0.5) for n in range(50)]
    kept = findings_tags(town, ranked)["cells"]
    assert 7000 < len(kept) <= 8000
    assert json.loads(kept)[0] == list(ranked[0])
    run_id = searched(store, town, 0.2)
    store.client.set_tag(run_id, "cells", json.dumps(ranked)[:8000])
    assert tuned(store, town).values == {"lr": 0.1, "dim": 1}  # This loss has no such setting.


def test_a_search_that_is_reopened_and_stopped_keeps_its_findings(store):
    run_id = searched(store, town := city("town", 0), 0.1)
    with pytest.raises(KeyboardInterrupt), tracked(store, "search", {}, run_id):
        raise KeyboardInterrupt
    assert tuned(store, town).values["lr"] == 0.1


def test_the_benchmark_trains_with_what_tune_found(cli, store):
    for seed, name in enumerate(("barcelona", "town")):
        write_dataset(f"data/{name}", random_triads(seed))
    quick = ("--epochs", 1, "--min-user-photos", 1, "--dim", 4)
    Path("space.toml").write_text("lr = [0.02]")
    found = cli("tune", *quick, "--space", "space.toml", "--json").json
    store.client.set_tag(found["run_id"], "beats_chance", "true")  # The toy has nothing to learn.
    command = ("benchmark", *quick, "--models", "elvis+uniform", "--cities")
    assert found["run_id"] in cli(*command, "town").err
    (run,) = store.find(kind="test")
    assert float(run.data.params["lr"]) == found["best"]["lr"] != 1e-3
    assert "another split" in cli(*command, "barcelona", "--split-seed", 1).err
