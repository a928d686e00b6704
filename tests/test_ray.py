"""experiments/on_ray.py on two local workers gives what one process gives."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from builders import random_triads, save_model
from huggingface_hub.constants import HF_HOME
from photo_host import picture, saved
from processes import ROOT

import puelvis
from puelvis.data.quality import read_quality

pytestmark = [pytest.mark.slow, pytest.mark.encoder]
ON_ONE_CLUSTER = """
import runpy, sys
app = runpy.run_path(sys.argv[1])["app"]
for command in sys.argv[2:]:
    app(command.split(), standalone_mode=False)
"""


def test_two_workers_embed_and_explain_as_one_process_does(start):
    table = random_triads(0, photos=60, users=12, items=4)
    Path("one").mkdir()
    table.to_csv("one/triads.csv", index=False)
    for seed, photo in enumerate(table["photo"]):
        Path("one", photo).write_bytes(saved(picture(seed)))
    shutil.copytree("one", "many")
    one = puelvis.Dataset.load(puelvis.embed("one", encoder="fast").folder)
    model = save_model(one, "taste", Path("model"))
    pairs = table[["user", "item"]].drop_duplicates()
    Path("pairs").mkdir()
    for half in (0, 1):
        pairs[half::2].to_parquet(f"pairs/{half}.parquet", index=False)

    # Without this file in its home, Ray asks the clouds' metadata services where it runs.
    Path("ray_bootstrap_config.yaml").write_text("{}")
    process = start(
        ROOT / "experiments/on_ray.py",
        "embed many --parts 2 --encoder fast",
        f"explain {model} pairs picks",
        program=(sys.executable, "-c", ON_ONE_CLUSTER),
        HOME=str(Path.cwd()),
        HF_HOME=HF_HOME,
        RAY_ADDRESS="local",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # Loopback only, on any system.
        RAY_OVERRIDE_RESOURCES='{"CPU": 2}',
    )
    assert process.wait() == 0, process.err

    many = puelvis.Dataset.load("many")
    assert (many.encoder, many.features.stages) == (one.encoder, one.features.stages)
    assert np.array_equal(many.features[:], one.features[:])
    assert read_quality(Path("many"))["hash"].sort_index().equals(read_quality(Path("one"))["hash"])
    expected, found = (
        sorted(picks[["user", "item", "rank", "photo"]].itertuples(index=False, name=None))
        for picks in (puelvis.Explainer.load(model).explain_many(pairs), pd.read_parquet("picks"))
    )
    assert found == expected
    assert len(found) > len(pairs)
