"""Serving from the registry, week after week."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from builders import random_triads
from PIL import Image
from processes import ROOT
from servers import ask, started, until

from puelvis.site.feedback.log import read_log

LIVE = "models:/site@live"


def test_serving_a_folder_imports_no_training_library():
    code = "import sys, puelvis.site.serving.server, puelvis.site.serving.app; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not imported & {"mlflow", "optuna", "pytorch_lightning"}


@pytest.mark.slow
def test_the_weekly_routine_runs_as_written(cli, store, start):
    manual = (ROOT / "docs/moderation.md").read_text()
    weekly = next(b for b in re.findall(r"```sh\n(.*?)```", manual, re.DOTALL) if "set -e" in b)
    table, rng = random_triads(0, 206, 40, 20), np.random.default_rng(0)
    table["photo"] += ".png"
    Path("site").mkdir()
    for photo in table["photo"]:
        pixels = rng.integers(256, size=(6, 6, 3), dtype=np.uint8)
        smooth = np.asarray(Image.fromarray(pixels).resize((160, 160)))
        grain = rng.normal(0, 25, (160, 160, 1))  # A blurred photo is never explored.
        Image.fromarray((smooth + grain).clip(0, 255).astype(np.uint8)).save(f"site/{photo}")
    table[:200].to_csv("site/triads.csv", index=False)
    assert cli("embed", "site", "--encoder", "fast").status == 0
    assert cli("train", "site", "--all-data", "--register", "site@live").status == 0
    url = started(start, LIVE, "--log", "log")[1]

    def first():
        answer = ask(f"{url}explain?user=1&item=1").json()
        return answer["version"], answer["photos"][0]["photo"]

    gone = first()[1]
    assert cli("remove-photo", LIVE, gone).status == 0
    until(lambda: first()[1] != gone)

    # The simulated visitors like every other photo.
    pairs = [{"user": f"visitor{n}", "item": str(n % 20)} for n in range(10_000)]
    shown = ask(f"{url}explain/batch", {"pairs": pairs, "k": 1, "explore": 1}).json()["results"]
    liked = [row for row in shown if row["photos"][0]["photo"][-5] in "02468"]
    for part in np.array_split(liked, 10):
        ask(f"{url}events", [{"impression": row["impression"], "event": "click"} for row in part])
    until(lambda: read_log(Path("log"))["clicked"].sum() == len(liked))

    table.to_csv("site/triads.csv", index=False)
    for line in weekly.splitlines()[1:]:
        ran = cli(*shlex.split(line.partition("||")[0])[1:])
        assert ran.status == 0, (line, ran.out, ran.err)
    assert Path("changes.html").exists() and Path("week.html").exists()
    for version in ("site/2", "site/1"):
        until(lambda: first()[0] == version)  # noqa: B023
        covers = ask(f"{url}explain/batch", {"pairs": pairs[:20], "k": 1}).json()["results"]
        assert sum(row["photos"][0]["photo"][-5] in "02468" for row in covers) >= 18
        assert ask(f"{url}photos/{gone}").status == 404
        assert cli("promote", "models:/site/1", "--alias", "live").status == 0
