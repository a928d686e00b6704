"""The manual's code runs as written, and its links lead somewhere."""

import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import puelvis
from puelvis import Explainer

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_page_on_plug_ins(cli, store, city_folder, monkeypatch):
    Path("mine.py").write_text("\n".join(blocks("extending.md", "python")[1:-1]))
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    shutil.copytree(city_folder, "data/town")
    (commands,) = blocks("extending.md", "sh")
    for command in commands.splitlines()[1:]:
        ran = cli(*command.split()[1:], *([] if " update " in command else ["--epochs", 1]))
        assert ran.status == 0, ran.err
    easier, harder = sorted(store.find(sampler="mine:Hard"), key=lambda run: run.info.start_time)
    rejected = [run.data.metrics["sampler_rejected"] for run in (easier, harder)]
    assert rejected == pytest.approx([0.5, 0.9], abs=0.1)
    explainer = Explainer.load("model")
    catalogue = explainer.model.catalogue.assign(width=256)
    catalogue.loc[catalogue["photo"] == explainer.explain("", "r01", 9)[-1].photo, "width"] = 2048
    (cover,) = Explainer(replace(explainer.model, catalogue=catalogue)).explain(
        "", "r01", 1, screen=999
    )
    assert cover.width == 2048 and "large enough for any screen" in cover.why.lower()

    contracts = [value() for name, value in vars(sys.modules["mine"]).items() if name[:4] == "Test"]
    tests = [getattr(each, name) for each in contracts for name in dir(each) if name[:5] == "test_"]
    assert len(tests) == 10
    for test in tests:
        test()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_page_on_python_and_lightning(store, city_folder):
    shutil.copytree(city_folder, "data/town")
    library, *_, lightning = blocks("extending.md", "python")
    exec(library + lightning, names := {})
    assert len(names["picks"]) == 3
    assert Explainer.load("model-2").explain("u001", "r01")


def test_every_public_name_is_in_the_manual():
    manual = (ROOT / "docs/extending.md").read_text()
    assert not [name for name in puelvis.__all__ if not re.search(rf"`{name}\b", manual)]


@pytest.mark.slow
def test_the_notebook():
    notebook = nbformat.read(ROOT / "docs/tour.ipynb", as_version=4)
    NotebookClient(notebook, timeout=600).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    *_, comparison, picks = (o["data"]["text/html"] for o in outputs if "data" in o)
    assert "verdict" in comparison
    assert "a visitor" in picks
    assert not list(Path().iterdir())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}
