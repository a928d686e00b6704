"""The MLflow UI in Chromium."""
# ruff: noqa: F811 (fixtures are imported)

import re

import pytest
from browser import page  # noqa: F401
from builders import random_triads, write_dataset
from playwright.sync_api import expect
from processes import answers, fork, free_port  # noqa: F401

import puelvis

pytestmark = pytest.mark.slow


def test_one_link_opens_on_pu_and_non_pu_runs(page, store, fork):
    town = write_dataset("town", random_triads(0))
    runs = [
        puelvis.train(town, model="elvis", sampler=sampler, epochs=1, min_user_photos=1)
        for sampler in ("pu", "uniform")
    ]
    port = free_port()
    ui = fork("ui", "--port", port).until(lambda: answers(f"http://127.0.0.1:{port}/health"))
    (link,) = re.findall(r"http://\S+", ui.out + ui.err)
    page.goto(link)
    for text in ("elvis+pu on town, seed 0", "elvis+uniform on town, seed 0", "test_auc"):
        expect(page.get_by_text(text, exact=True).first).to_be_visible()
    expect(page.get_by_text(str(runs[0].metrics["auc"])[:5]).first).to_be_visible()
