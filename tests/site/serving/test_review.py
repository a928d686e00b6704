from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pyarrow.parquet
import pytest
from servers import client_of, until
from sites import saved_site, site

import puelvis
from puelvis import InputError
from puelvis.site.edits.forgetting import choices_path
from puelvis.site.feedback.review import Choices

SAMPLE = Path(__file__).with_name("choices-1.parquet")
TOKEN = {"Authorization": "Bearer sesame"}


def choose(client, number, headers=None):
    pair = client.post("/review/pair", json={"skip": []}, headers=headers).json()["pair"]
    choice = {"id": str(number), "winner": pair["left"]["photo"], "loser": pair["right"]["photo"]}
    assert client.post("/review/choose", json=choice, headers=headers).status_code == 200
    return choice


def test_choices_outlive_a_restart_and_a_retraining_until_no_pair_is_left():
    table, vectors = site(photos=6, items=2)
    model = saved_site(table_and_vectors=(table, vectors))
    made = [choose(client_of(model), number) for number in range(2)]
    client = client_of(saved_site(table_and_vectors=(table, vectors)))
    assert client.post("/review/choose", json=made[0]).json()["choices"] == 2
    made += [choose(client, number) for number in range(2, 6)]
    assert len({frozenset([one["winner"], one["loser"]]) for one in made}) == 6
    last = client.post("/review/pair", json={"skip": []}).json()
    assert (last["pair"], last["choices"]) == (None, 6)
    assert client.post("/review/undo", json={"id": "3"}).json()["choices"] == 5


def test_only_the_tokens_holder_writes_and_no_other_sites_page():
    model = saved_site()
    choice = {"id": "x", "winner": "p00000", "loser": "p00006"}
    locked, local = client_of(model, "http://shop.test", token="sesame"), client_of(model)
    elsewhere = {"Origin": "http://other.test", "Sec-Fetch-Site": "cross-site"}
    for client, headers in [
        (locked, {}),
        (locked, {"Authorization": "Bearer other"}),
        (locked, TOKEN | elsewhere),
        (local, elsewhere),
        (local, {"Content-Type": "text/plain"}),
        (client_of(model, "http://shop.test"), {}),
    ]:
        for route in ("choose", "undo"):
            refused = client.post(f"/review/{route}", json=choice, headers=headers)
            assert refused.status_code in (401, 403, 415)
    assert not choices_path(str(model)).exists()
    assert "frame-ancestors 'none'" in locked.get("/review").headers["Content-Security-Policy"]
    assert locked.post("/review/choose", json=choice, headers=TOKEN).json()["choices"] == 1


def test_a_choice_is_between_two_shown_photos_of_one_item():
    puelvis.remove_photo(model := saved_site(), ["p00012"])
    client = client_of(model)
    for loser, status in {"p00000": 422, "p00001": 422, "p00012": 404, "x": 404}.items():
        choice = {"id": "x", "winner": "p00000", "loser": loser}
        assert client.post("/review/choose", json=choice).status_code == status
    assert not choices_path(str(model)).exists()


def test_a_server_erases_a_forgotten_users_photos_from_choices_that_nobody_else_knows_of():
    model, path = saved_site(), Path("elsewhere/choices.parquet")
    with client_of(model, choices=path) as client:
        made = [choose(client, number) for number in range(6)]
        index = puelvis.Explainer.load(model).index
        user = index.find(made[0]["winner"]).author
        theirs = set(index.photos_of(user))
        kept = [one["id"] for one in made if not theirs & {one["winner"], one["loser"]}]
        puelvis.forget_user(model, [user])
        until(lambda: pd.read_parquet(path)["id"].tolist() == kept)
    assert kept


def test_workers_lose_none_of_each_others_choices():
    def add(number):
        Choices(Path("c.parquet")).add(str(number), f"={number}", "007", agreed=True)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add, range(30)))
    table = pd.read_parquet("c.parquet")
    assert set(table["winner"]) == {f"={n}" for n in range(30)} and set(table["loser"]) == {"007"}


def test_the_first_format_opens_and_grows():
    Path("c.parquet").write_bytes(SAMPLE.read_bytes())
    rows = Choices(Path("c.parquet")).add("c", "e.jpg", "f.jpg", agreed=True)
    assert [(row["winner"], row["loser"], row["agreed"]) for row in rows] == [
        ("a.jpg", "b.jpg", True),
        ("niño.jpg", "007", False),
        ("e.jpg", "f.jpg", True),
    ]


def test_a_file_that_is_not_ours_or_newer_or_cut_stays_as_it_is():
    pd.DataFrame({"winner": ["a"], "loser": ["b"]}).to_parquet("theirs.parquet")
    newer = pyarrow.parquet.read_table(SAMPLE).replace_schema_metadata({"puelvis.choices": "2"})
    pyarrow.parquet.write_table(newer, "newer.parquet")
    Path("cut.parquet").write_bytes(SAMPLE.read_bytes()[:-9])
    for name, words in {"theirs": "not written by", "newer": "Upgrade", "cut": "Cannot"}.items():
        before = (path := Path(f"{name}.parquet")).read_bytes()
        with pytest.raises(InputError, match=words):
            Choices(path).add("x", "a", "b", agreed=True)
        assert path.read_bytes() == before


def test_the_versions_of_a_registered_name_share_their_choices():
    same = {choices_path(f"models:/my site{version}") for version in ("@live", "/2", "")}
    assert len(same) == 1 and choices_path("models:/my-site@live") not in same
