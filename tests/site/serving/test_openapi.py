"""The server against its own OpenAPI document."""

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi.checks import negative_data_rejection, positive_data_acceptance
from servers import app_of, client_of, running

OPERATIONS = [
    ("/explain", "GET"),
    ("/explain", "POST"),
    ("/explain/batch", "POST"),
    ("/photos/{photo}", "GET"),
    ("/events", "POST"),
    ("/photos", "GET"),
    ("/topics", "GET"),
    ("/items", "GET"),
    ("/users", "GET"),
    ("/users/photos", "GET"),
    ("/health", "GET"),
    ("/metrics", "GET"),
]


@pytest.fixture(scope="module")
def served(saved_models):
    with running(app_of(saved_models("taste"), token="sesame")) as server:
        yield server.url, schemathesis.openapi.from_url(f"{server.url}openapi.json")


def test_the_document_is_valid_and_lists_every_route_and_refusal(served, saved_models):
    served[1].validate()
    paths = client_of(saved_models("taste")).get("/openapi.json").json()["paths"]
    assert {(path, method.upper()) for path in paths for method in paths[path]} == set(OPERATIONS)
    statuses = {"200", "400", "401", "404", "413", "422", "503"}
    assert set(paths["/explain"]["post"]["responses"]) == statuses
    assert "400" in paths["/photos"]["get"]["responses"]
    assert "HTTPValidationError" not in str(paths)


def test_the_examples_work_and_name_an_item_only_to_the_tokens_holder(saved_models):
    client = client_of(saved_models("taste"), token="sesame")
    to_anyone = client.get("/openapi.json").text
    client.headers["Authorization"] = "Bearer sesame"
    paths = client.get("/openapi.json").json()["paths"]
    for path in ("/events", "/explain/batch", "/explain"):
        body = paths[path]["post"]["requestBody"]["content"]["application/json"]["example"]
        assert client.post(path, json=body).status_code == 200
    assert body["item"] not in to_anyone


@pytest.mark.slow
@pytest.mark.parametrize(("path", "method"), OPERATIONS)
def test_schemathesis_finds_no_fault(served, city, path, method):
    url, schema = served
    modes = list(schemathesis.GenerationMode)[
        : 1 if path in ("/health", "/metrics", "/topics") else 2
    ]
    cases = st.one_of(schema[path][method].as_strategy(generation_mode=mode) for mode in modes)
    real = {"item": city.item_ids[0], "user": city.user_ids[0]}

    @settings(max_examples=30, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(cases, st.booleans())
    def check(case, with_real_ids):
        pairs = case.body.get("pairs") if isinstance(case.body, dict) else None
        for part in (case.query, case.body, *(pairs if isinstance(pairs, list) else ())):
            if with_real_ids and isinstance(part, dict):  # Or hardly any would get picks.
                part.update({name: real[name] for name in real.keys() & part.keys()})
        case.call_and_validate(
            base_url=url,
            headers={"Authorization": "Bearer sesame"},
            # We take "3" for 3 and only warn of unknown parameters; and no schema can state
            # that a vector must be of the model's width.
            excluded_checks=[negative_data_rejection, positive_data_acceptance],
        )

    check()
