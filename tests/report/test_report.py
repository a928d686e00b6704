"""The report, on ranks that are made up so that the right answer is known."""

import base64
import re
import shutil
import subprocess
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from builders import ranked_cases
from matplotlib.figure import Figure

from puelvis import InputError
from puelvis.core.settings import Protocol
from puelvis.data.cities import CITIES
from puelvis.evaluation import paired
from puelvis.evaluation.paired import Estimate
from puelvis.evaluation.ranking import summarise
from puelvis.io.output import Table
from puelvis.report import figures
from puelvis.report.figures import style
from puelvis.report.paper import curves_table, published_for
from puelvis.report.report import Benchmark, check_folder
from puelvis.report.results import DatasetResults, FailedRun, Method, Run
from puelvis.report.summaries import interval, number

RANDOM = Method("random")
PUBLISHED, UNIFORM, PU = (Method("elvis", name) for name in ("published", "uniform", "pu"))
ODD = "*[a<b>&c_$1$|\n100%"


def run(worst, seed, users):
    """A run whose ranks are spread evenly from the best to the `worst`, of 40."""
    above, wrong = np.random.default_rng([worst, seed]).integers([[worst], [40]], size=(2, users))
    cases = ranked_cases(above, 40).assign(
        wrong_above=wrong, wrong_tied=0, history=12, counted=True
    )
    return Run(None, seed, 1, "blocked", "bce", "none", cases, summarise(cases), {})


def city(name, worst, seeds=5, users=80):
    runs = {m: [run(rank, seed, users) for seed in range(seeds)] for m, rank in worst.items()}
    return DatasetResults(
        name, False, defaultdict(int, test_photos=users), defaultdict(str), results=runs
    )


def report(*cities, baseline=None, varied=()):
    return Benchmark(cities, Protocol(), baseline, keywords={"vary": {name: [] for name in varied}})


def svg_texts(page):
    images = re.findall(r'src="data:image/svg\+xml;base64,(.*?)"', page.read_text())
    trees = (ElementTree.fromstring(base64.b64decode(image)) for image in images)
    return [{text.strip() for text in tree.itertext()} for tree in trees]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    found = report(
        city("won", {RANDOM: 40, PUBLISHED: 30, UNIFORM: 30, PU: 10}),
        city(ODD, {RANDOM: 40, UNIFORM: 10, replace(PU, title="_PU & $"): 30}),
    )
    return found.save(tmp_path_factory.mktemp("report")).parent


def test_the_report_leads_with_its_answer(saved):
    page = (saved / "index.html").read_text()
    assert re.findall("<h2>(.*?)</h2>", page)[:2] == [
        "PU beat non-PU in 1 of 2 cities",
        "PU against non-PU",
    ]
    assert "PU beat the published negatives in 1 of 1 city" in page
    assert "Non-PU beat the published negatives in 0 of 1 city" in page
    for words in ("It lost in 1.", "<b>uniform</b> is non-PU", "is pu against published"):
        assert words in page
    assert "a<b>" not in page
    assert "(in the paper)" not in page


def test_one_seed_and_few_users_give_no_verdict():
    found = report(
        city("one seed", {UNIFORM: 40, PU: 5}, seeds=1), city("few", {UNIFORM: 40, PU: 5}, users=4)
    )
    assert set(found.differences["verdict"]) == {"inconclusive"}
    assert found.answer[0].startswith("PU beat non-PU in 1 of 2 cities, in these runs.")
    assert found.summary["users"].tolist() == [80, 80, 4, 4]
    assert found.summary["auc_high"].max() <= 1
    assert "too few users" in str(found)
    assert "textsuperscript" not in found.latex()


def test_more_methods_change_no_verdict_on_pu():
    more = [Method("elvis", "soft"), Method("brie", "uniform"), Method("brie", "pu"), RANDOM]
    cities = (city("c", {UNIFORM: 20, PU: 17} | dict.fromkeys(rest, 21)) for rest in ([], more))
    alone, among = (
        report(each).differences.query("method == 'elvis + pu' and against == 'elvis + uniform'")
        for each in cities
    )
    assert len(alone) == 2
    assert alone.to_numpy().tolist() == among.to_numpy().tolist()


def test_two_samplers_are_compared_without_uniform():
    found = report(city("c", {PU: 30, Method("elvis", "pu-calibrated"): 10})).differences
    assert found[["method", "against", "verdict"]].iloc[0].tolist() == [
        "elvis + pu-calibrated",
        "elvis + pu",
        "better",
    ]


def test_a_missing_seed_is_left_out_on_both_sides():
    town = city("c", {UNIFORM: 10, PU: 12}, seeds=1, users=300)
    town.results[UNIFORM].append(run(40, 1, 300))
    assert report(town).differences["difference"].max() < 0
    assert float(curves_table(town, "ndcg", None).rows[1][-1]) < 0


def test_the_papers_table_has_the_best_in_bold_and_marks():
    town = city("c", {RANDOM: 40, UNIFORM: 20, PU: 8})
    auc = [f"{town.mean(method, 'auc'):.3f}" for method in town.results]
    rows = re.findall(r"^ (\w) .*& (\S+) *\\\\", report(town, baseline=UNIFORM).latex(), re.M)
    assert rows[:3] == [
        ("a", auc[0]),
        ("b", auc[1] + r"\textsuperscript{a}"),
        ("c", rf"\textbf{{{auc[2]}}}\textsuperscript{{b}}"),
    ]


def test_the_papers_table_has_each_interval_below_its_mean():
    found = report(city("c", {UNIFORM: 20, PU: 8}))
    shown = re.findall(r"\[([\d.]+),\\,([\d.]+)\]", found.latex())
    ends = [found.summary[[f"{name}_low", f"{name}_high"]] for name in paired.MEASURES]
    assert np.array(shown, float) == pytest.approx(np.vstack(ends), abs=5e-4)


@pytest.mark.parametrize("worst", [{RANDOM: 39, UNIFORM: 40, PU: 38}, {UNIFORM: 40, PU: 39}])
def test_where_nothing_beats_chance_nothing_wins(worst):
    found = report(city("flat", worst, users=30), city("fine", {UNIFORM: 20, PU: 8}))
    assert found.summary.query("city == 'flat'")["auc"].between(0.45, 0.56).all()
    (warning,) = found.as_dict()["warnings"]
    assert warning.startswith("Nothing beat chance in flat")
    assert not re.search(r"textbf\{\d.*&", found.latex())
    assert len(re.findall(r"textbf\{\d", found.latex())) == 3
    folder = found.save("out").parent
    files = (folder / name for name in ("index.html", "table.md", "table.tex", "paper.tex"))
    for text in (str(found), found._repr_html_(), *(path.read_text() for path in files)):
        assert "Nothing beat chance in flat" in text


def test_one_notice_names_every_city_and_asks_for_seeds():
    found = report(*(city(name, {UNIFORM: 40, PU: 39}, seeds=2) for name in ("one", "two")))
    (warning,) = found.warnings
    assert "in one, two" in warning
    assert "--seeds 5" in warning
    assert found.save("out").read_text().count('class="notice') == 1


def test_every_verdict_agrees_with_its_interval():
    ranks = {RANDOM: 40, PUBLISHED: 35, UNIFORM: 34, PU: 31, Method("elvis", "soft"): 28}
    cities = [
        city(f"{seeds}, {users}", ranks, seeds, users)
        for seeds in (2, 5)
        for users in (25, 60, 150)
    ]
    found = report(*cities)
    pairs = found.differences
    assert ((pairs["p"] < 0.05) & (pairs["verdict"] == "inconclusive")).any()
    assert (pairs["verdict"] == "better").equals(pairs["low"] > 0)
    assert (pairs["verdict"] == "worse").equals(pairs["high"] < 0)
    lows = found.summary.query("method != 'random'").groupby("city")["auc_low"].max()
    assert 0 < (lows > 0.5).sum() < len(lows)
    assert [name in found.warnings[0] for name in lows.index] == (lows <= 0.5).tolist()


def test_a_broken_city_is_marked_in_every_file():
    broken = DatasetResults("wreck", failures=[FailedRun("It has no table.")])
    folder = report(city("fine", {UNIFORM: 20, PU: 8}), broken).save("out").parent
    for path in folder.glob("*.*"):
        assert "wreck" in path.read_text(), path
    tables = (folder / "paper.tex").read_text().split(r"\begin{table}")[1:]
    assert all("wreck has no results" in table for table in tables)
    assert all(
        "Incomplete: wreck has no results." in texts for texts in svg_texts(folder / "index.html")
    )


def test_the_cost_stands_beside_the_accuracy():
    town = city("c", {UNIFORM: 20, PU: 8}, seeds=2)
    for n, seed in enumerate(town.results[PU]):
        seed.metrics.update(train_seconds=10 + n, peak_memory_mb=1200)
    found = report(town)
    assert found.summary.loc[1, ["train_seconds", "peak_memory_mb"]].tolist() == [10.5, 1200]
    for text in (str(found), found.latex()):
        assert "10.5" in text
        assert "1,200" in text


def test_being_ahead_of_what_is_worse_than_chance_is_no_win():
    town = city("c", {UNIFORM: 5, PU: 40})
    for seed in town.results[UNIFORM]:
        seed.cases["above"] = 39 - seed.cases["above"]
    assert report(town).answer[0].startswith("PU beat non-PU in 0 of 1 city")


def test_commands_are_code_and_addresses_are_links():
    town = replace(city("c", {UNIFORM: 20}), synthetic=True, notes=["Run `puelvis tune <b>`."])
    town.failures.append(FailedRun('See https://a.example/x?y&z="1". Try `this`.', PU, 0))
    page = report(town).save("out").read_text()
    assert "`" not in page
    assert "<code>puelvis tune &lt;b&gt;</code>" in page
    assert '<a href="https://zenodo.org/record/5644892">' in page
    assert "http" not in re.sub(r"<a href=\"[^\"]*\">[^<]*</a>", "", page)


def test_what_rounds_to_zero_has_no_minus():
    assert interval(Estimate(-1e-4, -0.01, -0.0, 1), "+.3f") == "+0.000 [-0.010, +0.000]"
    assert (number(-1e-9), number(-1e-9, ".1%")) == ("0.000", "0.0%")


def swept(setting, values):
    methods = {replace(PU, varied=((setting, value),)): 10 + n for n, value in enumerate(values)}
    town = city("c", {RANDOM: 40, UNIFORM: 20} | methods, seeds=2)
    for n, method in enumerate(methods):
        for seed in town.results[method]:
            seed.diagnostics.update(rejected=n / 10 * (setting == "percentile"), masked=0.5)
    return report(town, varied=[setting])


def test_the_rejected_share_is_in_the_results():
    found = swept("percentile", [0.0, 50.0])
    rows = pd.read_csv(found.save("out").with_name("results.csv")).query("metric == 'rejected'")
    assert rows.groupby("varied")["value"].agg(list).to_dict() == {
        "percentile=0.0": [0, 0],
        "percentile=50.0": [0.1, 0.1],
    }
    assert found.summary["rejected"].tolist()[2:] == [0, 0.1]


def test_a_varied_setting_is_plotted_and_the_old_plot_goes():
    def plots():
        return {path.stem for path in Path("out/figures").glob("*-by-*")}

    auc, *_ = svg_texts(swept("percentile", [50.0, 0.0, 10.0]).save("out"))
    assert {"percentile", "AUC", "0", "10", "50", "elvis + pu", "elvis + uniform"} < auc
    assert plots() == {f"{name}-by-percentile" for name in ("auc", "ndcg_at_10", "rejected")}

    Path("out/figures/auc-by-lr.pdf").write_text("mine")
    auc, *_ = svg_texts(swept("batching", ["paper", "blocked"]).save("out"))
    assert {"batching", "paper", "blocked"} < auc
    assert plots() == {"auc-by-batching", "ndcg_at_10-by-batching", "auc-by-lr"}
    with pytest.raises(InputError, match="auc-by-lr"):
        check_folder(Path("out"), ["lr"])


def test_a_varied_loss_is_plotted_too():
    town = city("c", {replace(UNIFORM, loss=loss): 20 for loss in ("bce", "bpr")}, seeds=1)
    auc, *_ = svg_texts(report(town, varied=["loss"]).save("out"))
    assert {"loss", "bce", "bpr", "elvis + uniform"} < auc


@pytest.mark.parametrize("name", ["table.md", "table.tex", "paper.tex"])
def test_each_table_carries_its_note(saved, name):
    text = (saved / name).read_text()
    assert text.count("10 or more photos") >= 2
    assert "Holm" in text


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_tables_and_figures_compile(saved):
    shutil.copytree(saved, "r")
    six = [city(name, {RANDOM: 40, PUBLISHED: 30, UNIFORM: 30, PU: 10}) for name in CITIES]
    for town in six:  # With the paper's counts, its published rows stand beside ours.
        town.statistics.update(CITIES[town.name]._asdict())
    Path("six.tex").write_text(report(*six).latex())
    Path("main.tex").write_text(
        r"\documentclass{article}\usepackage{graphicx}\begin{document}"
        r"\input{r/paper}\input{r/table}\includegraphics{r/figures/ndcg}\end{document}"
    )
    ran = subprocess.run(["pdflatex", "-interaction=nonstopmode", "main"], capture_output=True)
    assert ran.returncode == 0, ran.stdout.decode()
    Path("main.tex").write_text(r"\documentclass{article}\begin{document}\input{six}\end{document}")
    ran = subprocess.run(["pdflatex", "-interaction=nonstopmode", "main"], capture_output=True)
    assert ran.returncode == 0
    assert not re.search(b"Overfull|too large|multiply", ran.stdout)


def test_each_figure_is_a_pdf_too_and_names_its_methods(saved):
    images = svg_texts(saved / "index.html")
    assert [path.read_bytes()[:4] for path in saved.glob("figures/*")] == [b"%PDF"] * len(images)
    assert {"elvis + published", "random", "_PU & $", ODD.replace("\n", r"\n")} < images[0]


def test_many_methods_are_told_apart():
    assert len({tuple(style(place).values()) for place in range(72)}) == 72
    assert style(0)["linestyle"] != style(8)["linestyle"]


def test_a_letter_that_no_font_has_is_spelt_out(monkeypatch):
    monkeypatch.setattr(figures, "_font_with", lambda letters: None)
    title = (figure := Figure()).suptitle("Gijón 東")
    figures.typeset(figure)
    assert title.get_text() == r"Gijón \u6771"


@pytest.mark.parametrize(
    "name", ["index.html", "results.csv", "table.tex", "figures/ndcg.pdf", "figures"]
)
def test_a_strangers_file_is_refused_before_any_training(cli, name):
    path = Path("reports", name)
    path.parent.mkdir(parents=True)
    path.write_text("mine")
    assert cli("benchmark").refused(str(path))
    assert (path.read_text(), Path("mlruns").exists()) == ("mine", False)


def test_our_own_report_is_replaced_whole(saved):
    shutil.copytree(saved, "out")
    Path("out/figures/mine.pdf").write_text("mine")
    report(city("c", {RANDOM: 40}, seeds=1)).save("out")
    assert {path.stem for path in Path("out/figures").iterdir()} == {"mine", "ndcg", "recall"}


def test_the_first_releases_report_is_known_as_ours():
    Path("table.md").write_text("| city | method | cases | seeds | AUC | NDCG@10 | Recall@10 |\n")
    Path("table.tex").write_text(
        "\\begin{tabular}{llrrrrr}\n\\hline\ncity & method & cases & seeds & AUC \\\\\n"
    )
    check_folder(Path())
    Path("table.md").write_text("| city | method | my notes |\n")
    with pytest.raises(InputError, match=r"table\.md"):
        check_folder(Path())


def test_published_figures_stand_only_beside_the_papers_city_and_protocol():
    gijon = DatasetResults("any name", statistics=CITIES["gijon"]._asdict())
    last = curves_table(gijon, "recall", published_for(gijon, Protocol())).rows[-1]
    assert (last[0], *last[-2:]) == ("PU-ELVis (in the paper)", "0.541", "+2.06")
    assert published_for(gijon, Protocol(min_user_photos=1)) is None
    for other in ({"synthetic": True}, {"statistics": gijon.statistics | {"photos": 9}}):
        assert published_for(replace(gijon, **other), Protocol()) is None


def test_text_stays_text_in_one_row():
    table = Table(["a", "b"], [["x|*<y>\n\x1b[0m", "007"]])
    assert table.markdown().splitlines()[2:] == [r"| x\|\*\<y\>\\n\\x1b[0m | 007 |"]
    assert table.plain().splitlines()[1].split() == [r"x|*<y>\n\x1b[0m", "007"]
    assert "<y>" not in table.html()
    assert r"x\textbar{}{*}\textless{}y" in table.latex()
    assert Table(["a", "b"], []).plain().split() == ["a", "b"]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on PATH")
def test_no_table_is_cut_on_a_phone_or_in_print(saved):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((saved / "index.html").as_uri())
        for media, width in (("screen", 360), ("screen", 1010), ("print", 700)):
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width
