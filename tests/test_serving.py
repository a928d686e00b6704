import base64
import shutil
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from puelvis import Explainer
from puelvis.explainer import edits
from puelvis.serving import limits
from puelvis.serving.app import create_app
from puelvis.serving.live import LiveModel


@pytest.fixture(scope="module")
def client(saved_models):
    return TestClient(create_app(saved_models("taste")))


@pytest.fixture(scope="module")
def pair(city):
    return {"user": city.user_ids[0], "item": city.triads()["item"].mode()[0]}


def test_explain_matches_the_library_and_its_urls_serve(client, pair, saved_models, city_folder):
    answer = client.get("/explain", params=pair | {"k": 2}).json()
    picks = Explainer.load(saved_models("taste")).explain(**pair, k=2)
    assert answer["personalised"]
    assert [(p["photo"], p["score"]) for p in answer["photos"]] == [
        (p.photo, p.score) for p in picks
    ]
    image = client.get(answer["photos"][0]["url"])
    assert (image.headers["content-type"], image.content) == (
        "image/png",
        (city_folder / picks[0].photo).read_bytes(),
    )
    assert client.get("/health").json()["status"] == "ok"
    assert "/explain/batch" in client.get("/openapi.json").json()["paths"]


def test_a_batch_has_a_status_per_pair(client, pair):
    pairs = [pair, pair | {"item": "nowhere"}, pair | {"user": 7}]
    results = client.post("/explain/batch", json={"pairs": pairs, "k": 2}).json()["results"]
    found = [(row["status"], row["personalised"], len(row["photos"])) for row in results]
    assert found == [("ok", True, 2), ("unknown item", False, 0), ("ok", False, 2)]
    assert client.post("/explain/batch", json={"pairs": []}).json() == {"results": []}


def test_a_visitor_may_bring_vectors(client, pair, city):
    question = {"item": pair["item"], "vectors": city.features[:1].tolist()}
    answer = client.post("/explain", json=question).json()
    assert (answer["personalised"], answer["photos"][0]["reason"]) == (True, "given:0")


@pytest.mark.parametrize(
    ("path", "body", "status", "why"),
    [
        ("/explain?user=u", None, 422, "item"),
        ("/explain?user=u&item=nowhere", None, 404, "nowhere"),
        ("/explain?item=r01&k=0", None, 422, "k"),
        ("/explain?item=r01&k=1001", None, 422, "1000"),
        ("/explain", {"item": "r01", "vectors": [[1, 2]]}, 422, "1536"),
        ("/explain", {"item": "r01", "vectors": [[1], [1, 2]]}, 422, "one length"),
        ("/explain", {"item": "r01", "urls": ["photo"]}, 422, "urls"),
        (
            "/explain",
            {"item": "r01", "images": [base64.b64encode(b"x").decode()]},
            422,
            "Give vectors",
        ),
        ("/explain/batch", {"pairs": [{"item": "r01"}] * 10_001}, 422, "10000"),
        ("/explain/batch", {"pairs": [{"item": "r01"}] * 101, "k": 1000}, 422, "100,000"),
        ("/photos/triads.csv", None, 404, "catalogue"),
        ("/photos/photos%2F..%2Ftriads.csv", None, 404, "catalogue"),
    ],
)
def test_wrong_requests_are_told_why(client, path, body, status, why):
    response = client.post(path, json=body) if body else client.get(path)
    assert (response.status_code, why in response.json()["detail"]) == (status, True)


def test_a_large_body_is_refused_with_or_without_its_length(client, monkeypatch):
    monkeypatch.setattr(limits, "MOST_BODY_BYTES", 100)
    assert client.post("/explain", content=b" " * 101).status_code == 413
    assert client.post("/explain", content=iter([b" " * 60] * 2)).status_code == 413


def test_a_token_guards_answers_and_photos(saved_models, pair):
    client = TestClient(create_app(saved_models("taste"), token="sesame"))
    for header in ("", "Bearer wrong"):
        assert (
            client.get("/explain", params=pair, headers={"Authorization": header}).status_code
            == 401
        )
    answer = client.get("/explain", params=pair, headers={"Authorization": "Bearer sesame"}).json()
    url = answer["photos"][0]["url"]
    assert [client.get(path).status_code for path in (url, url.partition("?")[0], "/health")] == [
        200,
        401,
        200,
    ]
    assert pair["item"] not in client.get("/").text


def test_moved_photos_are_found_by_flag(saved_models, city, city_folder):
    photo = city.photo_ids[0]
    Path("moved/photos").mkdir(parents=True)
    shutil.copy(city_folder / photo, "moved/photos")
    client = TestClient(create_app(saved_models("taste"), photos=Path("moved")))
    assert [client.get(f"/photos/{name}").status_code for name in city.photo_ids[:2]] == [200, 404]


def test_a_replaced_model_is_picked_up_and_a_broken_one_is_not(saved_models, city):
    folder = Path(shutil.copytree(saved_models("taste"), "model"))
    live, photo = LiveModel(folder, None), city.photo_ids[0]
    assert live.current.file(photo)
    edits.remove_photos(folder, [photo])
    live.refresh()
    assert live.current.file(photo) is None
    (folder / "manifest.json").write_text("{")
    live.refresh()
    assert live.current.photos == len(city) - 1
