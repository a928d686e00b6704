"""The weekly routine against a real server: serve, click, learn, evaluate and promote.

The clicks are simulated, from a taste that is planted in the photos' vectors.
"""

from pathlib import Path

import numpy as np
import pytest
from builders import write_dataset
from mlflow import MlflowClient
from servers import ask, sample, started, until
from tastes import taste_site

from puelvis.site.feedback.log import read_log

LIVE, CANDIDATE = "models:/site@live", "models:/site@candidate"
TOKEN = {"Authorization": "Bearer sesame"}


@pytest.mark.slow
def test_clicks_reach_the_covers_of_a_running_server(cli, store, start):
    site, rng, counts = taste_site(), np.random.default_rng(0), {"impressions": 0, "clicks": 0}
    rates = dict(zip(site.table["photo"], np.where(site.merit > 0.5, 0.6, 0.05), strict=True))
    write_dataset("site", site.table, site.vectors)
    train = ["train", "site", "--model", "centroid", "--all-data"]
    assert cli(*train, "--out", "unlearnt", "--register", "site@live").status == 0
    server, url = started(start, LIVE, "--log", "log", PUELVIS_TOKEN="sesame")
    page = {"k": 1, "pairs": [{"item": item} for item in site.table["item"].unique()]}

    def covers(**options):
        rows = ask(f"{url}explain/batch", page | options, **TOKEN).json()["results"]
        return {row["impression"] or row["item"]: rates[row["photos"][0]["photo"]] for row in rows}

    def click_rate():
        return np.mean(list(covers(log=False).values()))

    def a_week_passes():
        for _ in range(50):
            shown = covers(explore=1, seed=int(rng.integers(10**9)))
            clicked = [name for name, rate in shown.items() if rng.random() < rate]
            ask(f"{url}events", [{"impression": n, "event": "click"} for n in clicked], "POST")
            counts["impressions"] += len(shown)
            counts["clicks"] += len(clicked)
        until(
            lambda: (
                read_log(Path("log"))["clicked"].agg(["size", "sum"]).tolist() == [*counts.values()]
            )
        )

    def health():
        return ask(f"{url}health").json()

    def judged(model, baseline):
        flags = ["--baseline", baseline, "--max-loss", 0.05, "--no-track", "--json"]
        return cli("evaluate", model, "--feedback", "log", *flags)

    before, generation = click_rate(), health()["generation"]
    a_week_passes()
    assert cli("learn", LIVE, "log", "--name", "clicks").status == 0
    until(lambda: health()["generation"] != generation)
    a_week_passes()
    assert cli(*train, "--register", "site@candidate").status == 0
    assert judged("unlearnt", CANDIDATE).status == 3
    estimate = judged(CANDIDATE, "unlearnt").json["policies"]["model"]
    assert cli("promote", CANDIDATE, "--alias", "live").status == 0
    until(lambda: health()["version"] == "site/2")
    assert click_rate() > before + 0.1
    assert estimate["value"] == pytest.approx(click_rate(), abs=estimate["high"] - estimate["low"])
    metrics = ask(f"{url}metrics", **TOKEN).data.decode()
    assert {name: sample(metrics, f"puelvis_{name}_total") for name in counts} == counts

    MlflowClient(store.uri).delete_registered_model_alias("site", "live")
    until(lambda: health()["status"] == "stale")
    assert click_rate() > before + 0.1
    assert cli("promote", "models:/site/1", "--alias", "live").status == 0
    until(lambda: (health()["status"], health()["version"]) == ("ok", "site/1"))
    assert "Traceback" not in server.err
