import io
import shutil
import sys
import tarfile
import time
from importlib import import_module
from pathlib import Path
from urllib.parse import urljoin

import pytest
from builders import random_triads, save_model, write_dataset
from fastapi.testclient import TestClient
from PIL import ExifTags, Image
from servers import app_of, ask, base64_of, client_of, encode_by_colour, png, sample, started, until

import puelvis
from puelvis import Explainer, InputError
from puelvis.data.folder import load_dataset
from puelvis.site.edits import decisions
from puelvis.site.serving import explain, limits, pictures, schemas
from puelvis.site.serving.server import uvicorn_config


@pytest.fixture(scope="module")
def client(saved_models):
    return client_of(saved_models("taste"))


@pytest.fixture(scope="module")
def guarded(saved_models):
    app = app_of(saved_models("taste"), token="sesame", allow_origin=["https://shop.example"])
    return TestClient(app, "http://localhost", follow_redirects=False)


@pytest.fixture(scope="module")
def explainer(saved_models):
    return Explainer.load(saved_models("taste"))


@pytest.fixture(scope="module")
def pair(city):
    return {name: city.triads()[name].mode()[0] for name in ("user", "item")}


def photos_in(answer):
    return [photo["photo"] for photo in answer["photos"]]


def picture(response):
    assert response.status_code == 200, response.text
    return Image.open(io.BytesIO(response.content))


def test_explain_matches_the_library_and_its_urls_serve(client, pair, explainer, city_folder):
    answer = client.get("/explain", params=pair | {"k": 2}).json()
    picks = explainer.explain(**pair, k=2)
    schemas.Explanation(**answer)
    assert (answer["personalised"], answer["status"], answer["warnings"]) == (True, "ok", [])
    for name in ("photo", "score", "why", "reasons", "reason", "caption"):
        assert [p[name] for p in answer["photos"]] == [getattr(p, name) for p in picks]
    liked = picks[0].photo
    twin = client.get("/explain", params={"item": pair["item"], "liked": liked}).json()["photos"]
    twin = next(p for p in twin if p["reason"])
    for url, photo in ((answer["photos"][0]["url"], liked), (twin["reason_url"], twin["reason"])):
        image = client.get(url)
        assert picture(image).tobytes() == Image.open(city_folder / photo).convert("RGB").tobytes()
        assert image.headers["content-type"] == "image/png"
        assert image.headers["cache-control"].startswith("max-age=60")


def test_each_answer_names_its_model(client, pair, explainer):
    answers = [
        client.get("/health"),
        client.get("/explain", params=pair),
        client.post("/explain", json=pair),
        client.post("/explain/batch", json={"pairs": [pair]}),
    ]
    named = {(answer.json()["model"], answer.json()["generation"]) for answer in answers}
    assert named == {("taste", explainer.model.id)}


@pytest.mark.parametrize("option", ["personal", "variety", "exclude", "among", "liked"])
def test_every_route_takes_every_option(option, client, pair, explainer):
    pair = pair | {"user": ""} if option == "liked" else pair
    plain = [pick.photo for pick in explainer.explain(**pair, k=20)]
    options = {"k": 20, option: 0 if option in ("personal", "variety") else plain[-2:]}
    expected = [pick.photo for pick in explainer.explain(**pair, **options)]
    assert expected != plain
    answers = [
        client.get("/explain", params=pair | options).json(),
        client.post("/explain", json=pair | options).json(),
        client.post("/explain/batch", json={"pairs": [pair], **options}).json()["results"][0],
    ]
    assert [photos_in(answer) for answer in answers] == [expected] * 3


def test_an_item_with_nothing_to_show_says_so(client, pair, explainer):
    everything = explainer.parts("", pair["item"]).index.tolist()
    answer = client.post("/explain", json=pair | {"exclude": everything}).json()
    assert (answer["photos"], answer["status"]) == ([], "nothing left to show")


def test_what_is_ignored_is_named(client, pair):
    answer = client.get("/explain", params={"user_id": pair["user"], "item": pair["item"]}).json()
    assert answer["warnings"] == ["Ignored the unknown parameter 'user_id'. Did you mean 'user'?"]
    for response, word in [
        (client.get("/explain", params=pair | {"liked": "gone.jpg"}), "gone.jpg"),
        (client.post("/explain?k=9", json=pair), "'k'"),
        (client.post("/explain/batch?k=9", json={"pairs": []}), "'k'"),
        (client.get("/items?query=r"), "'query'"),
    ]:
        assert word in response.json()["warnings"][0]


def test_spaces_around_ids_are_dropped(client, pair):
    padded = {name: f" {value} " for name, value in pair.items()}
    one, other = (client.get("/explain", params=asked).json() for asked in (padded, pair))
    assert one["photos"] == other["photos"]


def test_a_batch_has_a_status_per_pair(client, pair):
    pairs = [pair, pair | {"item": "nowhere"}, pair | {"user": 7}]
    results = client.post("/explain/batch", json={"pairs": pairs, "k": 2}).json()["results"]
    found = [(row["status"], row["personalised"], len(row["photos"])) for row in results]
    assert found == [("ok", True, 2), ("unknown item", False, 0), ("ok", False, 2)]
    assert client.post("/explain/batch", json={"pairs": []}).json()["results"] == []


@pytest.mark.parametrize("seconds", [1e-9, 1])
def test_slices_and_threads_give_the_same_answers(seconds, client, pair, city, monkeypatch):
    pairs = [
        {"user": u, "item": i} for u, i in zip(city.user_ids[:30], city.item_ids, strict=False)
    ]

    def ask():
        rows = client.post("/explain/batch", json={"pairs": pairs}).json()["results"]
        one = client.get("/explain", params=pair).json()
        return [(row["user"], row["item"], photos_in(row)) for row in rows], photos_in(one)

    whole = ask()
    monkeypatch.setattr(limits, "SMALL_PICKS", 0)
    monkeypatch.setattr(explain, "SLICE_SECONDS", seconds)
    assert ask() == whole
    assert len(whole[0]) == len(pairs)


def test_a_visitor_may_bring_vectors_or_images(client, pair, city, monkeypatch):
    own = city.features[(city.triads()["item"] == pair["item"]).to_numpy().nonzero()[0][:1]]
    question = {"item": pair["item"], "k": 100, "vectors": own.tolist()}
    answer = client.post("/explain", json=question).json()
    reasons = {(pick["reason"], pick["reason_url"]) for pick in answer["photos"]}
    assert (answer["personalised"], reasons - {(None, None)}) == (True, {("given:0", None)})

    encode_by_colour(monkeypatch, own)
    question = {"item": pair["item"], "k": 100, "images": [base64_of(png())]}
    assert client.post("/explain", json=question).json()["photos"] == answer["photos"]
    question["images"].append(base64_of(b"notes"))
    assert "Cannot read image 1" in client.post("/explain", json=question).json()["detail"]
    question["images"].pop()
    monkeypatch.setattr(limits, "MAX_OWN_PIXELS", 1000)
    assert "1,000 pixels" in client.post("/explain", json=question).json()["detail"]


@pytest.mark.parametrize(
    ("path", "body", "status", "why"),
    [
        ("/explain?user=u", None, 422, "item: Field required."),
        ("/explain?item_id=r01", None, 422, "Did you mean 'item'"),
        ("/explain?user=u&item=nowhere", None, 404, "nowhere"),
        ("/explain?item=%ED%A0%BD%00", None, 404, "no item"),
        ("/explain?item=r01&k=0", None, 422, "k: Input should be greater than or equal to 1."),
        ("/explain?item=r01&k=1001", None, 422, "1000"),
        ("/explain?item=r01&personal=nan", None, 422, "personal: Input should be a finite number."),
        ("/explain?item=r01&personal=2", None, 422, "personal: Input should be less than"),
        ("/explain?item=r01&k=two", None, 422, "k: Input should be a valid integer"),
        ("/explain", {"item": "r01", "vectors": "a"}, 422, "vectors: Input should be a valid"),
        ("/explain", {"item": "r01", "liked": ["a"] * 1001}, 422, "at most 1000 items"),
        ("/explain", {"item": "r01", "history": [{"weight": 1}]}, 422, "history.0.item: Field req"),
        ("/explain?item=r01&aspect=wide", None, 422, "such as 16:9"),
        ("/explain?item=r01&query=cake", None, 422, "no topic 'cake'"),
        ("/photos/a?aspect=0", None, 422, "such as 16:9"),
        ("/explain", {"item": "r01", "varity": 1}, 422, "Did you mean 'variety'?"),
        ("/explain", [1], 422, "body: Input should be an object"),
        ("/explain/batch", {"pairs": [{"user": "u"}]}, 422, "pairs.0.item: Field required."),
        ("/events", [{"event": "click"}], 422, "0.impression: Field required."),
        ("/items?limit=0", None, 422, "limit: Input should be greater"),
        ("/explain", {"item": "r01", "vectors": [[1, 2]]}, 422, "1536"),
        ("/explain", {"item": "r01", "vectors": []}, 422, "1536"),
        ("/explain", {"item": "r01", "vectors": [[1], [1, 2]]}, 422, "one length"),
        ("/explain", {"item": "r01", "urls": ["photo"]}, 422, "urls"),
        ("/explain", {"item": "r01", "images": [base64_of(png())]}, 422, "Give vectors"),
        ("/explain/batch", {"pairs": [{"item": "r01"}] * 10_001}, 422, "10000"),
        ("/explain/batch", {"pairs": [{"item": "r01"}] * 101, "k": 1000}, 422, "100,000"),
        ("/photos/triads.csv", None, 404, "catalogue"),
        ("/photos/photos%2F..%2Ftriads.csv", None, 404, "catalogue"),
        ("/photos/a?w=0", None, 422, "w: Input should be greater"),
        ("/users/photos?user=nobody", None, 404, "nobody"),
    ],
)
def test_wrong_requests_are_told_why(client, path, body, status, why):
    response = client.post(path, json=body) if body else client.get(path)
    assert response.status_code == status
    assert why in response.json()["detail"]


BODIES = {
    "a lone surrogate": (rb'{"item": "r01", "user": "\ud83d"}', "Invalid JSON"),
    "no UTF-8": (b'{"item": "\xff"}', "Invalid JSON"),
    "deep": (b"[" * 100_000 + b"]" * 100_000, "recursion"),
    "many nulls": (b'{"item": "r01", "vectors": [[%bnull]]}' % (b"null," * 2**20), "1,000,000"),
    "some nulls": (
        b'{"item": "r01", "vectors": [[%bnull]]}' % (b"null," * 9999),
        "vectors.0.0: Input",
    ),
    "many keys": (b"{%b}" % b",".join(b'"%d" :0' % n for n in range(200_001)), "0 keys"),
    "nothing": (b"", "Invalid JSON"),
}


@pytest.mark.parametrize("kind", BODIES)
def test_an_odd_body_gets_one_short_error(client, kind):
    body, why = BODIES[kind]
    response = client.post("/explain", content=body)
    assert (response.status_code, len(response.text) < 200) == (422, True)
    assert why in response.json()["detail"]
    assert client.post("/explain/batch", content=body).status_code == 422


def test_a_large_body_is_refused_with_or_without_its_length(saved_models, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BODY_BYTES", 100_000)
    client = client_of(saved_models("taste"))
    for body in (b" " * 100_001, iter([b" " * 60_000] * 2)):
        response = client.post("/explain", content=body)
        assert (response.status_code, "larger than" in response.json()["detail"]) == (413, True)


def test_a_package_that_a_slim_install_lacks_is_named(client, pair, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setattr(explain, "encode_photos", lambda *_: import_module("onnxruntime"))
    response = client.post("/explain", json=pair | {"images": [base64_of(png())]})
    assert (response.status_code, "onnxruntime, which the" in response.text) == (422, True)


def test_a_token_guards_answers_lists_and_photos(saved_models, pair):
    client = client_of(saved_models("taste"), token="sesame")
    for path in ("/explain", "/items", "/users", "/users/photos", "/photos", "/topics", "/metrics"):
        statuses = [
            client.get(path, params=pair, headers={"Authorization": header}).status_code
            for header in ("", "Bearer wrong", "Bearer sesame")
        ]
        assert statuses == [401, 401, 200]
    answer = client.get("/explain", params=pair, headers={"Authorization": "Bearer sesame"}).json()
    url = answer["photos"][0]["url"]
    assert client.get(url.partition("?")[0]).status_code == 401
    for path in (url, f"{url}&w=9", "/", "/health", "/docs", "/openapi.json", "/static/page.css"):
        response = client.get(path)
        assert (response.status_code, pair["user"].encode() in response.content) == (200, False)


@pytest.fixture
def site():
    """A model of a few named items, whose photos are in several formats."""
    table = random_triads(0, photos=60, users=6, items=3)
    table["item"] = ["carrot cake"] * 30 + ["cake"] * 20 + ["a.b*"] * 10
    table["user"] = [f"u{n % 6}" for n in range(60)]
    table.loc[:2, "photo"] = ["scan.tif", "é #1?.jpg", "notes.jpg"]
    folder = write_dataset("site", table)
    for name in ("scan.tif", "é #1?.jpg"):
        Image.new("RGB", (300, 600), "red").save(folder / name)
    (folder / "notes.jpg").write_text("<script>")
    return save_model(load_dataset(folder), "taste", Path("model"))


def test_items_and_users_can_be_found(site):
    client = client_of(site)

    def found(kind, **query):
        answer = client.get(f"/{kind}", params=query).json()
        return [entry["id"] for entry in answer[kind]], answer["total"]

    assert client.get("/items?limit=1").json()["items"] == [
        {"id": "carrot cake", "name": "carrot cake", "photos": 30}
    ]
    assert found("items", q="Cake ") == (["cake", "carrot cake"], 2)
    assert found("items", offset=1, limit=1) == (["cake"], 3)
    assert len(found("items", random=True)[0]) == 3
    assert found("items", q=".b*") == (["a.b*"], 1)
    assert found("items", q="caek") == (["cake"], 0)
    assert found("items", q="zzzz") == ([], 0)
    assert found("users", q="U3") == (["u3"], 1)
    assert len({found("users", random=True, limit=1)[0][0] for _ in range(25)}) > 1
    own = client.get("/users/photos", params={"user": "u0", "limit": 5}).json()
    assert (own["total"], len(own["photos"]), len({p["item"] for p in own["photos"]})) == (10, 5, 3)


def test_photos_are_shrunk_and_converted_for_browsers(site):
    client = client_of(site)
    picks = client.post("/explain", json={"item": "carrot cake", "among": ["é #1?.jpg"]}).json()
    url = picks["photos"][0]["url"]
    for path, size in [
        (f"{url}?w=100", (100, 200)),
        (f"{url}?w=99999", (300, 600)),
        (f"{url}?h=100", (50, 100)),
        (f"{url}?w=160&h=90", (160, 90)),
        (f"{url}?w=9000&h=4500", (2048, 1024)),
        (f"{url}?aspect=2:1&w=100", (100, 50)),
        (f"{url}?aspect=2:1?w=100", (100, 50)),
    ]:
        shown = picture(client.get(path))
        assert (shown.format, shown.size) == ("JPEG", size)
    assert picture(client.get("/photos/scan.tif")).format in ("JPEG", "PNG")
    assert client.get("/photos/notes.jpg").status_code == 404


def test_no_photo_tells_where_it_was_taken(site):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSMapDatum] = "a secret place"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.BodySerialNumber] = "a secret number"
    file = Path("site/notes.jpg")
    Image.new("RGB", (300, 200), "red").save(file, exif=exif, comment="a secret word")
    assert file.read_bytes().count(b"secret") == 3
    client = client_of(site)
    for query in ("", "?w=100", "?w=50&h=50", "?aspect=1:1"):
        response = client.get(f"/photos/notes.jpg{query}")
        assert (b"secret" in response.content, dict(picture(response).getexif())) == (False, {})


def test_an_unchanged_photo_is_not_sent_again(site):
    client = client_of(site)
    known = {"If-None-Match": client.get("/photos/scan.tif?w=50").headers["etag"]}
    statuses = [client.get(f"/photos/scan.tif?w={w}", headers=known).status_code for w in (50, 51)]
    assert statuses == [304, 200]


def test_a_picture_is_drawn_once_and_still_follows_its_file_and_a_takedown(site, monkeypatch):
    drawn, draw, url = [], pictures.render_photo, "/photos/scan.tif?w=50"
    monkeypatch.setattr(pictures, "render_photo", lambda *a, **k: drawn.append(a) or draw(*a, **k))
    with client_of(site) as client:

        def take_down(photo):
            before = client.get("/health").json()["generation"]
            decisions.remove_photos(site, [photo])
            until(lambda: client.get("/health").json()["generation"] != before)

        first = client.get(url)
        take_down("p00050")
        assert {client.get(url).content for _ in range(3)} == {first.content}
        assert len(drawn) == 1

        Image.new("RGB", (100, 100), "blue").save("site/scan.tif")
        second = client.get(url, headers={"If-None-Match": first.headers["etag"]})
        assert picture(second).size == (50, 50)

        take_down("scan.tif")
        for headers in ({}, {"If-None-Match": second.headers["etag"]}):
            refusal = client.get(url, headers=headers)
            assert (refusal.status_code, refusal.headers["cache-control"]) == (404, "no-store")


def test_a_picture_is_webp_where_that_is_accepted(site):
    client, tags = client_of(site), {}
    for accepted, kind in [
        ("image/avif,image/webp,*/*;q=0.8", "WEBP"),
        ("*/*", "JPEG"),
        ("image/webp;q=0, */*", "JPEG"),
        ("image/webp;q=0.5", "WEBP"),
    ]:
        response = client.get("/photos/scan.tif?w=50", headers={"Accept": accepted})
        assert (picture(response).format, response.headers["vary"]) == (kind, "Accept")
        assert response.headers["content-type"] == f"image/{kind.lower()}"
        tags[response.headers["etag"]] = kind
    assert len(tags) == 2


def test_only_a_picture_may_be_stored(client, guarded, pair):
    answers = [
        *map(client.get, ["/", "/static/page.css", "/health", "/users", "/metrics", "/nowhere"]),
        client.get("/explain", params=pair),
        client.post("/explain/batch", json={}),
        guarded.get("/users"),
        guarded.get("/health/"),
    ]
    assert {answer.headers["cache-control"] for answer in answers} == {"no-store"}


@pytest.mark.parametrize(
    ("headers", "answered"),
    [
        ({"Host": "localhost:8000"}, "plain named"),
        ({"Host": "[::1]:8000"}, "plain named"),
        ({"Host": "127.0.0.1", "X-Forwarded-For": "::1"}, "plain named"),
        ({"Host": "Covers.Example.:443"}, "named"),
        ({"Host": "192.0.2.7:8000"}, "named"),
        ({"Host": "127.0.0.1", "X-Forwarded-For": "192.0.2.7, 127.0.0.1"}, "named"),
        ({"Host": "127.0.0.1", "X-Forwarded-Host": "other.example"}, ""),
        ({"Host": "localhost.other.example"}, ""),
        ({"Host": "127.0.0.1.other.example"}, ""),
    ],
)
def test_without_a_token_only_the_servers_own_names_are_answered(headers, answered, hosts):
    found = {name: client.get("/users", headers=headers) for name, client in hosts.items()}
    assert {name for name in found if found[name].is_success} == {*answered.split(), "any", "token"}
    assert all("--allow-host" in answer.text for answer in found.values() if not answer.is_success)


@pytest.fixture(scope="module")
def hosts(saved_models):
    options = {
        "plain": {},
        "named": {"allow_host": ("covers.example",)},
        "any": {"allow_host": ("*",)},
        "token": {"token": "sesame"},
    }
    clients = {name: client_of(saved_models("taste"), **options[name]) for name in options}
    clients["token"].headers["Authorization"] = "Bearer sesame"
    return clients


def test_a_public_address_needs_a_token_or_a_name(monkeypatch):
    started = []
    monkeypatch.setattr("puelvis.site.serving.server.run", started.append)  # No port is opened.
    for host in ("0.0.0.0", "::", "", "192.0.2.7", "covers.example"):
        with pytest.raises(InputError, match="PUELVIS_TOKEN"):
            puelvis.serve("model", host=host, token="")
    assert not started
    puelvis.serve("model", host="0.0.0.0", token="sesame")
    puelvis.serve("model", host="0.0.0.0", allow_host="Covers.example:8000")
    puelvis.serve("model", host="::1")
    assert [list(options.allow_host) for options in started] == [[], ["covers.example"], []]


def test_uvicorn_is_told_of_the_workers_since_windows_must_share_their_socket():
    assert uvicorn_config(dict, workers=3).workers == 3


def test_a_closing_slash_is_redirected_without_leaving_a_sub_path(guarded):
    for path in ("health", "docs", "explain/batch"):
        there = guarded.get(f"/{path}/?a=%20b").headers["location"]
        assert urljoin(f"http://x/sub/{path}/", there) == f"http://x/sub/{path}?a=%20b"


def test_only_the_named_sites_may_ask_and_any_may_report_a_click(guarded):
    client, shop, other = guarded, "https://shop.example", "https://other.example"

    def allowed(path, origin):
        asked = {"Access-Control-Request-Headers": "authorization,content-type", "Origin": origin}
        response = client.options(path, headers=asked | {"Access-Control-Request-Method": "POST"})
        return response.is_success and response.headers["access-control-allow-origin"]

    assert [allowed("/explain/batch", origin) for origin in (shop, other)] == [shop, False]
    assert (allowed("/events", other), allowed("/review/choices", shop)) == (other, False)
    refusal = client.get("/explain", headers={"Origin": shop})
    assert (refusal.status_code, refusal.headers["access-control-allow-origin"]) == (401, shop)


@pytest.mark.parametrize(
    ("token", "headers", "status"),
    [
        (None, {}, 404),
        (None, {"Origin": "http://localhost", "Sec-Fetch-Site": "same-origin"}, 404),
        (None, {"Origin": "http://other.example"}, 403),
        (None, {"Sec-Fetch-Site": "same-site"}, 403),
        (None, {"Content-Type": "text/plain"}, 403),
        (None, {"Host": "other.example", "Sec-Fetch-Site": "same-origin"}, 403),
        ("sesame", {}, 401),
        ("sesame", {"Authorization": "Bearer sesame", "Host": "covers.example"}, 404),
        ("sesame", {"Authorization": "Bearer sesame", "Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_only_the_servers_own_page_may_write_a_review(token, headers, status, client, guarded):
    """The route does not exist, so 404 means that the request was let through."""
    client = TestClient((guarded if token else client).app, "http://localhost")
    assert client.post("/review/anything", json={}, headers=headers).status_code == status


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        (["--allow-origin", "shop.example"], "https://shop.example"),
        (["--allow-origin", "https://shop.example/page"], "without a path"),
        (["--allow-host", "https://covers.example/"], "such as covers.example"),
        (["--log-days", 30], "needs --log"),
        (["--log", __file__], "Cannot write --log"),
    ],
)
def test_wrong_flags_are_refused(cli, saved_models, flags, why):
    assert cli("serve", saved_models("taste"), "--port", 0, *flags).refused(why)


def test_moved_photos_are_found_by_flag(saved_models, city, city_folder, caplog):
    moved = Path(shutil.copytree(city_folder / "photos", "moved/photos"))
    (moved.parent / city.photo_ids[1]).unlink()
    client = client_of(saved_models("taste"), photos=moved.parent)
    assert [client.get(f"/photos/{name}").status_code for name in city.photo_ids[:2]] == [200, 404]
    assert not caplog.text
    app_of(saved_models("taste"), photos=moved)
    assert "Found no photo's file" in caplog.text
    assert caplog.text.endswith(f"start: {moved.parent.absolute()}.\n")


def test_credits_show_without_a_restart_and_never_block_a_takedown(site):
    question = {"item": "carrot cake", "among": ["scan.tif"]}
    with client_of(site) as client:

        def picks():
            return client.post("/explain", json=question).json()["photos"]

        assert picks()[0]["credit"] is None
        Path("site/attribution.csv").write_text("photo,credit,licence\nscan.tif,Ann,CC BY 4.0\n")
        credit = until(lambda: picks()[0]["credit"])
        assert (credit["author"], credit["licence"]) == ("Ann", "CC BY 4.0")

        Path("site/attribution.csv").write_text("no,such\ncolumns,here\n")
        decisions.forget_users(site, ["u0"])
        until(lambda: not picks())
        assert client.get("/photos/scan.tif").status_code == 404
        assert client.get("/users?q=u0").json()["total"] == 0
        assert client.get("/health").json()["status"] == "ok"


def test_a_failed_reload_shows_in_health_while_the_old_model_goes_on(site):
    manifest = (site / "manifest.json").read_text()
    with client_of(site) as client:
        (site / "manifest.json").write_text("{")
        assert "damaged" in until(lambda: client.get("/health").json()["problem"])
        assert client.get("/health").json()["status"] == "stale"
        assert sample(client.get("/metrics").text, "puelvis_model_stale") == 1
        assert client.get("/explain?item=cake").status_code == 200
        (site / "manifest.json").write_text(manifest)
        until(lambda: client.get("/health").json()["status"] == "ok")


@pytest.mark.slow
def test_serving_a_folder_imports_no_large_library(start, saved_models, pair):
    server, url = started(start, saved_models("taste"), PYTHONPROFILEIMPORTTIME="1")
    asked = pair | {"history": [pair["item"]], "aspect": "1:1", "explore": 0.5}
    photo = ask(f"{url}explain", asked).json()["photos"][0]
    assert ask(url + photo["url"][1:]).status == 200
    assert ask(f"{url}review/pair", {"skip": []}).json()["pair"]
    imported = {line.rpartition("|")[2].strip() for line in server.err.splitlines()}
    assert "pandas" in imported
    assert not imported & {"torch", "pytorch_lightning", "mlflow", "optuna", "scipy", "onnxruntime"}


@pytest.mark.slow
def test_a_server_outlives_a_copy_over_its_folder(start, saved_models, pair):
    model = Path(shutil.copytree(saved_models("taste"), "model"))
    _, url = started(start, model)
    before = ask(f"{url}explain", pair).json()["photos"]
    for file in model.iterdir():  # As `cp` leaves each file for a moment.
        file.write_bytes(b"")
    until(lambda: ask(f"{url}health").json()["status"] == "stale")
    assert ask(f"{url}explain", pair).json()["photos"] == before
    shutil.copytree(saved_models("taste"), model, dirs_exist_ok=True)
    until(lambda: ask(f"{url}health").json()["status"] == "ok")


@pytest.mark.parametrize("name", ["taste", "elvis", "edited", "random"])
def test_a_model_of_the_first_release_is_served(name):
    with tarfile.open(Path(__file__).parents[2] / "stored/formats-1-wide.tar.xz") as stored:
        stored.extractall(filter="data")
    folder = Path("models", name)
    client, explainer = client_of(folder), Explainer.load(folder)
    pair = {"user": explainer.index.users[0], "item": explainer.index.items[0]}
    answer = schemas.Explanation(**client.get("/explain", params=pair).json())
    assert [p.photo for p in answer.photos] == [p.photo for p in explainer.explain(**pair)] != []
    assert client.get("/health").json()["defaults"].items() >= {("personal", 1), ("variety", 0)}


def test_metrics_count_what_was_asked(site):
    client, began = client_of(site), time.time()
    for query in ("item=cake&user=u1", "item=cake", "item=none"):
        client.get(f"/explain?{query}")
    pairs = [{"user": "u1", "item": item} for item in ("cake", "cake", "none")]
    client.post("/explain/batch", json={"pairs": pairs})
    client.get("/any/path")
    text = client.get("/metrics").text
    assert sample(text, "puelvis_requests_total", route="/explain", status="200") == 2
    assert sample(text, "puelvis_requests_total", status="404") == 2
    assert sample(text, "puelvis_request_seconds_count") == 5
    assert sample(text, "puelvis_pairs_total", personalised="true") == 3
    assert sample(text, "puelvis_pairs_total", personalised="false") == 2
    age = began - Explainer.load(site).model.trained_at
    assert age <= sample(text, "puelvis_model_age_seconds") <= age + time.time() - began
    assert "/any/path" not in text
