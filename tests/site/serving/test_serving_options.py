"""A results page over HTTP: the options, crops, and what is hidden."""

import io
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from builders import random_triads, save_model, write_dataset
from PIL import Image
from pydantic import Field
from servers import app_of, ask, client_of, running, until

from puelvis import Explainer
from puelvis.api.edit import remove_photo, topic, update
from puelvis.core.settings import Config
from puelvis.data.folder import load_dataset
from puelvis.site.model import storage
from puelvis.site.picks.pipeline import Picking
from puelvis.site.picks.query import Queries
from puelvis.site.serving import explain, limits
from puelvis.site.serving.reading import request_schemas

OPTIONS = {
    "personal": 0.9,
    "typical": 0.3,
    "variety": 0.1,
    "exclude": ["p00001", "p00002"],
    "among": ["p00003", "p00004", "p00005"],
    "liked": ["p00006"],
    "history": ["1", "2"],
    "query": "sweet",
    "aspect": "1:1",
    "fallback": True,
    "page_variety": 1,
    "explore": 1,
    "seed": "7",
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Each photo is 300 by 100, with a red third on the right, which is its subject."""
    home, table = tmp_path_factory.mktemp("site"), random_triads(0)
    table["status"] = np.where(np.arange(len(table)) % 3, "approved", "rejected")
    folder = write_dataset(home / "site", table)
    picture = Image.new("RGB", (300, 100), "blue")
    picture.paste("red", (200, 0, 300, 100))
    for photo in table["photo"]:
        picture.save(folder / photo, "PNG")
    saved = storage.load(save_model(load_dataset(folder), "taste", home / "plain"))
    measured = saved.catalogue.assign(width=300, height=100, subject_x=0.85, subject_y=0.5)
    measured = measured.astype(saved.catalogue.dtypes.to_dict())
    Explainer(replace(saved, catalogue=measured)).save(home / "model")
    topic(home / "model", table["photo"][:12], name="sweet")
    return home / "model"


def found(rows):
    return [
        [(p["photo"], p["propensity"], p["crop"] and tuple(p["crop"])) for p in r["photos"]]
        for r in rows
    ]


def expected(answers):
    return [[(p.photo, p.propensity, p.crop) for p in answer.picks] for answer in answers]


def test_every_option_reaches_the_library_on_every_route(model):
    assert OPTIONS.keys() == Picking.model_fields.keys()
    client, explainer = client_of(model), Explainer.load(model)
    pair = {"user": "3", "item": "4"}
    for name, value in OPTIONS.items():
        options = {name: value, "seed": "7"}
        rows = [
            client.get("/explain", params=pair | options).json(),
            client.post("/explain", json=pair | options).json(),
            *client.post("/explain/batch", json={"pairs": [pair], **options}).json()["results"],
            *client.post("/explain/batch", json={"pairs": [pair | options]}).json()["results"],
        ]
        assert found(rows) == expected(explainer.answer([("3", "4")], **options)) * 4, name
    assert client.get("/topics").json() == {"topics": ["sweet"], "words": False}


def test_an_unknown_query_costs_a_batch_no_cover(model):
    client = client_of(model)

    def batch(*queries, **options):
        pairs = [{"item": "4", "query": query} for query in queries]
        return client.post("/explain/batch", json={"pairs": pairs, **options}).json()

    def covers(answer):
        return [(row["photos"][0]["photo"], row["photos"][0]["match"]) for row in answer["results"]]

    usual, sweet = covers(batch(None, "sweet"))
    assert usual[1] is None and sweet[1] is not None
    for answer in (
        batch("sour", "sweet"),
        batch("sour", None, query="sweet"),
        batch(None, "sweet", query="sour"),
    ):
        assert covers(answer) == [usual, sweet]
        assert ["'sour'" in warning for warning in answer["warnings"]] == [True]


def test_a_pair_says_for_itself_whether_it_is_logged(model):
    pairs = [{"item": "1", "log": log} for log in (True, False, None)]
    for log in (True, False):
        answer = client_of(model).post("/explain/batch", json={"pairs": pairs, "log": log}).json()
        assert [bool(row["impression"]) for row in answer["results"]] == [True, False, log]


def test_names_and_captions_are_served_and_found():
    table = random_triads(0, photos=30, items=3).drop(columns="user")
    folder = write_dataset("site", table.assign(caption="Of " + table["photo"]))
    (folder / "items.csv").write_text("item,name\n0,Casa Peña\n1,Bar 2\n", encoding="utf-8")
    client = client_of(save_model(load_dataset(folder), "taste", Path("model")))

    def found(text):
        return [
            (i["id"], i["name"]) for i in client.get("/items", params={"q": text}).json()["items"]
        ]

    assert found("PENA") == found("Casa Pema") == [("0", "Casa Peña")]
    assert found("2") == [("2", "2"), ("1", "Bar 2")]
    pick = client.get("/explain?item=0").json()["photos"][0]
    (listed,) = client.get("/photos", params={"photo": pick["photo"]}).json()["photos"]
    assert pick["caption"] == listed["caption"] == f"Of {pick['photo']}"
    assert listed["item_name"] == "Casa Peña"
    assert client.get("/users").json()["users"] == []


def test_a_new_option_needs_no_edit_of_the_server():
    class Declared(Picking, Config):
        moods: list[int] = Field([], max_length=2)

    questions = request_schemas(Declared)
    assert questions.query.validate_python({"item": 1, "moods": ["3"]})["moods"] == [3]
    with pytest.raises(ValueError, match="at most 2"):
        questions.batch.validate_python({"pairs": [{"item": 1, "moods": [1, 2, 3]}]})


def test_slices_keep_each_users_page_together(model, monkeypatch):
    pairs = [(user, str(item)) for item in range(8) for user in ("1", "2", "")]
    pairs[4] = (*pairs[4], {"k": 2, "aspect": "2:1"})
    history = ["1", {"item": 2, "weight": 3}, "nowhere"]
    explainer, options = Explainer.load(model), {"k": 1, "history": history}
    whole = expected(explainer.answer(pairs, page_variety=1, **options))
    assert whole != expected(explainer.answer(pairs, **options))

    monkeypatch.setattr(limits, "SMALL_PICKS", 0)
    monkeypatch.setattr(explain, "SLICE_SECONDS", 1e-9)
    asked = [{"user": user, "item": item, **dict(*own)} for user, item, *own in pairs]
    client, body = client_of(model), {"pairs": asked, "page_variety": 1, **options}
    answer = client.post("/explain/batch", json=body).json()
    assert found(answer["results"]) == whole
    assert answer["warnings"] == ["Ignored 'nowhere' in history: the model has no such item."]
    monkeypatch.setattr(limits, "MAX_PAGE", 7)
    assert "7 pairs" in client.post("/explain/batch", json=body).json()["detail"]


@pytest.mark.parametrize("token", [None, "sesame"])
def test_a_crop_keeps_the_subject(model, token):
    client = client_of(model, token=token)
    client.headers["Authorization"] = "Bearer sesame"
    whole, square = (
        client.get(f"/explain?item=1{shape}").json()["photos"][0] for shape in ("", "&aspect=1:1")
    )
    assert (square["width"], square["height"]) == (300, 100)
    assert square["crop"] == pytest.approx([2 / 3, 0, 1, 1], abs=1e-4)
    sized = whole["url"] + ("&" if token else "?") + "w=40&h=40"
    for url, side in [(square["url"], 100), (square["url"] + "&w=40", 40), (sized, 40)]:
        picture = Image.open(io.BytesIO(client.get(url).content))
        assert picture.size == (side, side)
        assert np.asarray(picture).mean((0, 1)) == pytest.approx([255, 0, 0], abs=12)


def test_a_hidden_photo_is_on_no_route(model):
    folder, table = shutil.copytree(model, Path("model")), random_triads(0)
    update(folder, model.with_name("site"), show_if=["status=approved"])
    remove_photo(folder, ["p00001"])
    hidden = {*table["photo"][::3], "p00001"}
    shown = table[~table["photo"].isin(hidden)]
    client = client_of(folder)
    for query in ("", "?w=9", "?w=9&h=9", "?aspect=1:1"):
        statuses = [client.get(f"/photos/p0000{n}{query}").status_code for n in range(3)]
        assert statuses == [404, 404, 200]
    pairs = table[["user", "item"]].drop_duplicates().to_dict("records")
    answers = [
        client.get("/photos", params={"photo": table["photo"].tolist()}),
        client.post("/explain/batch", json={"pairs": pairs, "fallback": True, "k": 10}),
        client.get("/explain?item=1&liked=p00003"),
        *(client.get("/users/photos", params={"user": user}) for user in set(table["user"])),
    ]
    assert all(answer.status_code == 200 for answer in answers)
    assert [photo for photo in hidden for answer in answers if photo in answer.text] == []
    assert answers[0].json()["total"] == sum(a.json()["total"] for a in answers[3:]) == len(shown)
    counts = {item["id"]: item["photos"] for item in client.get("/items").json()["items"]}
    assert counts == shown["item"].value_counts().to_dict()


def test_a_photo_is_found_by_an_address_apart_from_its_id():
    table = random_triads(0, photos=20).assign(url="https://cdn.example/a.jpg?signed=1")
    table["url"] += table["photo"]
    table.loc[0, "url"] = "here.png"
    folder = write_dataset("site", table)
    Image.new("RGB", (9, 9)).save(folder / "here.png")
    client = client_of(save_model(load_dataset(folder), "taste", Path("model")))
    urls = [p["url"] for p in client.get("/photos?photo=p00000&photo=p00001").json()["photos"]]
    assert urls == ["/photos/p00000", table["url"][1]]
    assert client.get(urls[0]).status_code == 200


def test_new_words_hold_up_no_other_request(model, monkeypatch):
    encoding, done, sweet = [], threading.Event(), Explainer.load(model).words.prepare("sweet")

    def prepare(self, query):
        if query != "sweet" and not done.is_set():
            encoding.append(query)
            done.wait(120)
        return sweet

    monkeypatch.setattr(Queries, "prepare", prepare)
    monkeypatch.setattr(Queries, "check", lambda *_: None)
    monkeypatch.setattr(Queries, "is_ready", lambda _, query: query == "sweet" or done.is_set())
    with running(app_of(model)) as server, ThreadPoolExecutor(4) as threads:
        url = f"{server.url}explain?item=1"
        searches = threads.map(ask, [f"{url}&query=words{n}" for n in range(4)])
        until(lambda: encoding)
        others = [ask(url + more).status for more in ("", "&query=sweet", "&k=500")]
        many = [{"item": "1", "query": f"word {n}"} for n in range(limits.MAX_NEW_QUERIES + 1)]
        assert ask(f"{server.url}explain/batch", {"pairs": many}).status == 422
        assert (others, len(encoding)) == ([200] * 3, 1)
        done.set()
        assert [search.status for search in searches] == [200] * 4


def test_serving_writes_nothing_into_the_models_folder(model):
    folder = shutil.copytree(model, Path("model"), ignore=shutil.ignore_patterns(".lock"))
    before = {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}
    with client_of(folder, log=Path("log")) as client:
        assert client.get("/explain?item=1").status_code == 200
    assert before == {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}
