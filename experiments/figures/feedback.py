"""What the learner gains from people's real preferences, and from simulated clicks.

    python experiments/figures/feedback.py choices DISHES...
    python experiments/figures/feedback.py personal BEAUTY...
    python experiments/figures/feedback.py clicks BEAUTY...
    python experiments/figures/feedback.py coverage BEAUTY
    python experiments/figures/feedback.py visitor BEAUTY
    python experiments/figures/feedback.py rounds BEAUTY OUT.png

DISHES is an embedded dataset with a choices.csv, and BEAUTY one with a ratings.csv.
"""

import logging
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from simulated import CLICK_RATE, Visitors, dealt, liking, taught, trained
from sklearn.linear_model import Ridge

from puelvis import Dataset
from puelvis.encoders.attributes import head_inputs
from puelvis.site.evaluation.assessment import Assessment
from puelvis.site.evaluation.comparison import compare
from puelvis.site.feedback.tables import read_feedback
from puelvis.site.model.model import SavedModel

SEED = 100
PLACE = 6
ROUNDS, EXPLORE, A_ROUND = 10, 0.3, 20


def judged(model: SavedModel, feedback: pd.DataFrame, **columns: np.ndarray) -> Assessment:
    return compare({"model": model}, read_feedback(feedback), columns)


def show(title: str, rows: list[dict[str, float]]) -> None:
    table = pd.DataFrame(rows)
    print(f"\n{title}\n{table.agg(['mean', 'sem', 'max']).T.round(3).to_string()}", flush=True)


def choices(*folders: str) -> None:
    """Learn from half of the pairs, and judge on the others, which share no photo with them."""
    for folder in map(Path, folders):
        model, votes, liked = trained(folder), pd.read_csv(folder / "choices.csv"), liking(folder)
        pair = pd.factorize(votes[["winner", "loser"]].min(axis=1))[0]
        dataset, rng, rows = Dataset.load(folder), np.random.default_rng(SEED), []
        vectors = pd.DataFrame(head_inputs(dataset.encoder, dataset.features[:]), dataset.photo_ids)
        vectors = vectors.loc[model.catalogue["photo"]]
        for _ in range(5):
            half = rng.permutation(pair.max() + 1)[pair] % 2
            for is_known in half == 0, half == 1:
                known, by_pair = votes[is_known], votes[is_known].groupby(pair[is_known])
                majority = known.loc[by_pair["count"].idxmax()]
                one = by_pair.sample(weights=known["count"], random_state=rng)
                marked = liked[known["winner"]].sample(100, random_state=rng)
                noise = by_pair.sample(random_state=rng)
                models = {
                    "no feedback": model,
                    "100 pairs, with their votes": taught(model, known),
                    "100 choices of the majority": taught(model, majority[["winner", "loser"]]),
                    "100 choices of one voter each": taught(model, one[["winner", "loser"]]),
                    "100 marks": taught(
                        model, pd.DataFrame({"photo": marked.index, "rating": marked.array})
                    ),
                    "100 coin tosses": taught(model, noise[["winner", "loser"]]),
                }
                rest = votes[~is_known]
                row = {n: judged(m, rest).policies["model"].value for n, m in models.items()}
                plain = judged(model, rest, ridge=_ridge(vectors, majority)).policies["ridge"]
                rows.append(row | {"plain ridge, on the majority's choices": plain.value})
        show(f"Agreement on the other pairs of {folder.name}", rows)


def _ridge(vectors: pd.DataFrame, pairs: pd.DataFrame) -> np.ndarray:
    """Score all photos by a ridge regression on differences of the encoder's whole vectors."""
    standard = (vectors - vectors.mean()) / vectors.std().clip(1e-6)
    steps = standard.loc[pairs["winner"]].to_numpy() - standard.loc[pairs["loser"]].to_numpy()
    ridge = Ridge(standard.shape[1], fit_intercept=False).fit(steps, np.ones(len(steps)))
    return ridge.predict(standard.to_numpy())


def personal(*folders: str) -> None:
    """Hold out a third of the items at a time, so that nobody has rated their photos."""
    for folder in map(Path, folders):
        model, ratings = trained(folder), pd.read_csv(folder / "ratings.csv")
        item, items = pd.factorize(model.catalogue.set_index("photo")["item"][ratings["photo"]])
        fold, rows = np.random.default_rng(SEED).permutation(len(items))[item] % 3, []
        for number in range(3):
            found = judged(taught(model, ratings[fold != number]), ratings[fold == number])
            own = {name: interval.value for name, interval in found.personal.items()}
            before = judged(model, ratings[fold == number]).policies["model"].value
            means = {"mean rating, before": before, "after": found.policies["model"].value}
            rows.append(own | {"gain, low": found.personal["gain"].low} | means)
        show(f"Agreement with a person's own ratings of {folder.name}", rows)


def clicks(*folders: str) -> None:
    """Show every photo equally often, among its own theme or in invented places."""
    for folder in map(Path, folders):
        themes, liked, rng = trained(folder), liking(folder), np.random.default_rng(SEED)
        places = [dealt(themes, PLACE, SEED + n) for n in range(4)]
        for name, models in ("places of six", places * 5), ("themes", [themes] * 20):
            rows = [_one_log(Visitors(model, liked), rng) for model in models]
            show(f"Simulated clicks on {folder.name}, in {name}", rows)


def _one_log(site: Visitors, rng: np.random.Generator) -> dict[str, float]:
    row = {"way, unlearnt": site.way(site.rate(site.model))}
    for count in 5, 100:
        totals = site.totals(count, rng)
        most = (totals["clicks"] + rng.random(len(totals)) / 2).groupby(site.items).idxmax()
        row[f"way, {count} counted"] = site.way(site.rates.iloc[most].mean())
        row[f"way, {count} learnt"] = site.way(site.rate(taught(site.model, totals)))
    noise = totals.assign(impressions=20, clicks=rng.binomial(20, CLICK_RATE, len(totals)))
    changed = np.not_equal(site.covers(taught(site.model, noise)), site.covers(site.model))
    has_choice = site.items.groupby(site.items, sort=False).size().to_numpy() > 1
    return row | {"covers changed by noise": changed[has_choice].mean()}


def coverage(folder: str) -> None:
    """Judge a learnt model on logs of the unlearnt one, where some places are far more popular."""
    rng, model = np.random.default_rng(SEED), dealt(trained(Path(folder)), PLACE, SEED)
    site = Visitors(model, liking(Path(folder)))
    item, learnt = pd.factorize(site.items)[0], taught(model, site.totals(100, rng))
    rates = site.rates * rng.lognormal(-0.25, 0.7, item.max() + 1)[item]
    likes = site.rates.to_numpy() * rng.lognormal(size=len(item))
    served = site.log(model, 100_000, EXPLORE, rng).groupby("photo")["propensity"].first()
    chances = served.reindex(site.photos).fillna(0).to_numpy()
    explored = chances > 0
    truth = {
        "model": rates[site.covers(learnt)].mean(),
        "likes": rates.iloc[pd.Series(likes * explored).groupby(item).idxmax()].mean(),
        "random": rates[explored].groupby(item[explored]).mean().mean(),
        "logged": np.average(rates, weights=chances),
    }
    for count, days in (3000, None), (30_000, None), (30_000, 7):
        rows = []
        for _ in range(100):
            shown = rng.choice(len(item), count, p=chances / chances.sum())
            day = rng.integers(days or 1, size=count)
            if days:  # With one seed a day, all visitors see the same photo of an item that day.
                race = pd.DataFrame(
                    rng.exponential(size=(len(item), days)) / (chances[:, None] + 1e-12)
                )
                shown = race.groupby(item).idxmin().to_numpy()[item[shown], day]
            log = pd.DataFrame({"photo": site.photos.array[shown], "propensity": chances[shown]})
            log["seed"] = day.astype(str) if days else ""
            log["clicked"] = rng.random(count) < rates.to_numpy()[shown]
            found = judged(learnt, log, likes=likes)
            rows.append(
                {"no false alarm": found.problem is None}
                | {
                    name: low <= truth[name] <= high
                    for name, (_, low, high) in found.policies.items()
                }
                | {
                    f"lead over {name}": low <= truth["model"] - truth[name] <= high
                    for name, (_, low, high) in found.differences.items()
                }
            )
        seeds = ", with one seed a day" if days else ""
        print(f"\nOf 100 simulated logs of {count:,} impressions{seeds}, those that hold the truth")
        print(pd.DataFrame(rows).mean().to_string(), flush=True)


def visitor(folder: str) -> None:
    """Add one visitor's 1,500 reloads of a card, and 25 clicks on one of its photos, to a log."""
    themes, liked, rows = trained(Path(folder)), liking(Path(folder)), []
    for seed in range(SEED, SEED + 5):
        site, rng = Visitors(dealt(themes, PLACE, seed), liked), np.random.default_rng(seed)
        honest = site.log(site.model, 25 * len(site.photos), EXPLORE, rng)
        honest["user"] = rng.integers(len(honest) // 3, size=len(honest)).astype(str)
        reloads = pd.DataFrame({"photo": np.resize(site.photos[:PLACE], 1500)})
        reloads["clicked"] = (reloads.index % PLACE == 0) & (reloads.index < 25 * PLACE)
        before, row = site.covers(taught(site.model, honest)), {}
        for name, user in ("with an id", "someone"), ("without", ""):
            after = site.covers(taught(site.model, pd.concat([honest, reloads.assign(user=user)])))
            row[name] = np.not_equal(before, after)[1:].mean()
        rows.append(row)
    show("The share of other items whose cover one visitor changes", rows)


def rounds(folder: str, out: str) -> None:
    """Serve, log and learn. A round's click rate includes the covers that were explored."""
    themes, liked, curves = trained(Path(folder)), liking(Path(folder)), []
    for seed in range(SEED, SEED + 5):
        site, rng = Visitors(dealt(themes, PLACE, seed), liked), np.random.default_rng(seed)
        count, model, logs, ours = A_ROUND * len(site.photos), site.model, [], []
        for _ in range(ROUNDS):
            logs.append(site.log(model, count, EXPLORE, rng))
            ours.append(site.rates[logs[-1]["photo"]].mean())
            model = taught(site.model, pd.concat(logs))
        rates = {
            f"learning, with explore={EXPLORE}": ours,
            "Thompson sampling on counts": _thompson(site, count, rng),
            "the unlearnt model": site.rate(site.model),
            "the best covers": site.best,
            "random covers": site.random,
        }
        curves.append(100 * pd.DataFrame(rates, range(1, ROUNDS + 1)))
    show("Simulated click rate over all rounds, in percent", [c.mean().to_dict() for c in curves])
    _draw(pd.concat(curves).groupby(level=0), Path(out))


def _thompson(site: Visitors, count: int, rng: np.random.Generator) -> list[float]:
    """It is told the true mean and variance of the click rates, and counts after each round."""
    item, rates = pd.factorize(site.items)[0], site.rates.to_numpy()
    prior = rates.mean() * (1 - rates.mean()) / rates.var() - 1
    counts = np.tile(prior * np.array([[rates.mean()], [1 - rates.mean()]]), len(rates))
    found = []
    for _ in range(ROUNDS):
        draws = pd.DataFrame(rng.beta(*counts, (count // (item.max() + 1), len(rates))).T)
        shown = np.bincount(draws.groupby(item).idxmax().to_numpy().ravel(), minlength=len(rates))
        clicked = rng.binomial(shown, rates)
        counts += [clicked, shown - clicked]
        found.append(np.average(rates, weights=shown))
    return found


def _draw(curves: "pd.api.typing.DataFrameGroupBy", out: Path) -> None:
    figure, axes = plt.subplots(figsize=(8.5, 4), layout="constrained")
    styles = [
        ("#0072b2", "-"),
        ("#d55e00", "-"),
        ("#444444", "-"),
        ("#888888", "--"),
        ("#888888", ":"),
    ]
    for (name, mean), (colour, line) in zip(curves.mean().items(), styles, strict=True):
        axes.plot(mean, line, color=colour, label=name)
        if line == "-":
            error = curves.sem()[name]
            axes.fill_between(
                mean.index, mean - error, mean + error, color=colour, alpha=0.15, lw=0
            )
    axes.set(
        xlim=(1, ROUNDS), xticks=range(1, ROUNDS + 1), ylabel="click rate (%), exploring included"
    )
    axes.set_xlabel(f"round, of {A_ROUND} impressions a photo")
    axes.set_title(
        "Simulated clicks on invented places: mean and standard error of 5 runs",
        loc="left",
        size=10,
    )
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(out, dpi=110)


if __name__ == "__main__":
    logging.getLogger("puelvis").setLevel(logging.ERROR)
    command, *arguments = sys.argv[1:]
    {f.__name__: f for f in (choices, personal, clicks, coverage, visitor, rounds)}[command](
        *arguments
    )
