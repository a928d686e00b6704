"""Whether the order that is served agrees with people, shuns strangers, and stays personal.

    python experiments/figures/picks_appeal.py agreement DATASET...
    python experiments/figures/picks_appeal.py people SNACKS LABELS.csv
    python experiments/figures/picks_appeal.py personal SNACKS OUT.png

`agreement` takes embedded datasets with a choices.csv or a ratings.csv. LABELS.csv is from
`label_people.py`. Each figure stands beside that of the stages without appeal, which a
model of format 2 has. The weights were chosen on the first half of the pairs or items, and on
snacks' split seed 1.
"""

import logging
import sys
from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from people import held_out, mainly_a_person
from shown_order import Authorship

import puelvis
from puelvis.compat.saved_models import upgrade_stages

LARGEST_PLACE, DRAWS = 8, 2000
PERSONAL = (0, 0.25, 0.5, 0.75, 1)


def with_and_without(explainer: puelvis.Explainer) -> dict[str, puelvis.Explainer]:
    without = puelvis.Explainer(replace(explainer.model, stages=upgrade_stages({"space": True})))
    return {"without appeal": without, "default": explainer}


def for_visitors(dataset: Path | puelvis.Dataset) -> puelvis.Explainer:
    """A visitor's order does not depend on the scorer, so this one needs no training."""
    return puelvis.train(dataset, model="centroid", all_data=True, track=False).explainer


def preferences(folder: Path) -> pd.DataFrame:
    """Return same-item pairs of `winner` and `loser`, by majority or mean rating, and a `half`."""
    if (folder / "choices.csv").exists():
        votes = pd.read_csv(folder / "choices.csv")
        both = votes.merge(
            votes, left_on=["winner", "loser"], right_on=["loser", "winner"], suffixes=("", "_")
        )
        pairs = both[both["count"] > both["count_"]]
        return pairs.assign(half=np.arange(len(pairs)) % 2)
    photos = pd.read_csv(folder / "triads.csv", index_col="photo")
    photos["rating"] = pd.read_csv(folder / "ratings.csv").groupby("photo")["rating"].mean()
    photos = photos.reset_index().assign(half=pd.factorize(photos["item"], sort=True)[0] % 2)
    pairs = photos.merge(photos, on=["item", "half"]).query("rating_x > rating_y")
    return pairs.rename(columns={"photo_x": "winner", "photo_y": "loser"})


def agrees(explainer: puelvis.Explainer, pairs: pd.DataFrame) -> pd.Series:
    asked = pd.DataFrame({"user": "", "item": explainer.index.items})
    rank = explainer.explain_many(asked, 9999, variety=0).set_index("photo")["rank"].astype(float)
    winner, loser = (
        rank.reindex(pairs[side]).fillna(1e9).to_numpy() for side in ("winner", "loser")
    )
    return pd.Series((np.sign(loser - winner) + 1) / 2, pairs.index)


def agreement(*folders: str) -> None:
    rows = {}
    for folder in map(Path, folders):
        pairs = preferences(folder)
        for name, explainer in with_and_without(for_visitors(folder)).items():
            found = agrees(explainer, pairs)
            rows[folder.name, name] = [
                len(pairs),
                found.mean(),
                *found.groupby(pairs["half"]).mean(),
            ]
    columns = ["pairs", "all", "first half", "second half"]
    print(pd.DataFrame.from_dict(rows, "index", columns=columns).round(3))


def people(folder: str, labels: str) -> None:
    """Deal labelled photos that no head was fitted on into small invented places."""
    source, rng = puelvis.Dataset.load(folder), np.random.default_rng(0)
    labelled = mainly_a_person(Path(labels))[held_out(source)]
    source = source.subset(source.photo_ids.isin(labelled.index))
    found: dict[str, list[pd.Series]] = {}
    for _ in range(DRAWS // (len(source) // 5) + 1):
        place = np.arange(len(source)).repeat(rng.integers(2, LARGEST_PLACE + 1, len(source)))
        item, names = pd.factorize(rng.permutation(place[: len(source)]), sort=True)
        dealt = replace(source, item=item, item_ids=pd.Index(names.astype(str)))
        has_another = ~labelled[source.photo_ids].astype(bool).groupby(item).all()
        asked = pd.DataFrame({"user": "", "item": dealt.item_ids[has_another]})
        for name, explainer in with_and_without(for_visitors(dealt)).items():
            found.setdefault(name, []).append(labelled[explainer.explain_many(asked, 1)["photo"]])
    print(
        f"{len(source)} model-labelled photos, of which {labelled.mean():.1%} are mainly a person"
    )
    for name, covers in found.items():
        print(f"{name}: {pd.concat(covers).mean():.1%} of the covers")


def personal(folder: str, out: str, split_seed: str = "0") -> None:
    result = puelvis.train(folder, track=False, min_user_photos=1, split_seed=int(split_seed))
    cases, rows = Authorship(result), []
    appeal = result.model.catalogue.set_index("photo")["appeal"]
    for name, explainer in with_and_without(cases.explainer).items():
        cases.explainer = explainer
        for share in PERSONAL:
            covers = [a.picks[0].photo for a in explainer.answer(cases.cases, 1, personal=share)]
            aucs = [cases.auc(personal=share, variety=0), cases.auc() if share == 0.5 else np.nan]
            rows.append((name, share, appeal[covers].mean(), *aucs))
    table = pd.DataFrame(rows, columns=["stages", "personal", "appeal", "AUC", "AUC with variety"])
    print(f"{len(cases.cases):,} cases\n{table.round(3)}")

    figure, axes = plt.subplots(figsize=(6, 3.8), layout="constrained")
    for name, line in table.groupby("stages"):
        axes.plot(line["AUC"], line["appeal"], "o-", label=name)
    for row in table[table["stages"] == "default"].itertuples():
        place = {"xytext": (-6, -11), "textcoords": "offset points", "fontsize": 8, "ha": "right"}
        axes.annotate(f"personal={row.personal:g}", (row.AUC, row.appeal), **place)
    axes.set(
        xlabel="Authorship AUC of the shown order, on snacks", ylabel="Appeal of the cover (SD)"
    )
    axes.margins(0.16)
    axes.legend(frameon=False)
    figure.savefig(out, dpi=110)


if __name__ == "__main__":
    logging.getLogger("puelvis").setLevel(logging.ERROR)
    {part.__name__: part for part in (agreement, people, personal)}[sys.argv[1]](*sys.argv[2:])
