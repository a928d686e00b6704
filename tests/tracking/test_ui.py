"""The MLflow UI in Chromium."""
# ruff: noqa: F811 (fixtures are imported)

import json
import re
import signal

import pytest
from browser import page  # noqa: F401
from playwright.sync_api import expect
from processes import answers, fork  # noqa: F401
from runs import toy, train  # noqa: F401

import puelvis

pytestmark = pytest.mark.slow


def test_one_link_opens_on_the_runs_and_their_headline_metrics(page, store, fork, toy):
    runs = [train(toy, sampler=sampler, track=True) for sampler in ("pu", "uniform")]
    train(toy, all_data=True, track=True)
    found = puelvis.tune(toy, space={"dim": [4]}, epochs=1)
    ui = fork("ui", "--port", 0)
    ui.until(lambda: "Open" in ui.out)
    ((link, home),) = re.findall(r"((https?://[^/\s]+)\S+)", ui.out + ui.err)
    assert home.startswith("http://127.0.0.1:")
    assert answers(f"{home}/health")

    page.route(lambda url: not url.startswith(home), lambda route: route.abort())
    page.goto(link)
    for text in (
        "mf-elvis+pu on toy, seed 0 (dim 8",
        "mf-elvis+uniform on toy, seed 0 (dim 8",
        "mf-elvis+uniform on toy, seed 0 (all data",
        str(runs[0].metrics["auc"])[:5],
    ):
        expect(page.get_by_text(text).first).to_be_in_viewport()
    expect(page.get_by_text(str(found.value)[:6]).first).to_be_in_viewport()

    ids = json.dumps([run.run_id for run in runs])
    page.goto("about:blank")
    page.goto(f'{home}/#/compare-runs?runs={ids}&experiments=["{store.experiment_id}"]')
    first_three = page.locator('main a[href*="/metric"]').nth
    for number, name in enumerate(("AUC", "NDCG at 10", "Recall at 10")):
        expect(first_three(number)).to_have_text(f"{name} on test")

    ui.popen.send_signal(signal.SIGTERM)
    assert (ui.wait(), "error" in ui.err) == (0, False)
    assert not answers(f"{home}/health")
