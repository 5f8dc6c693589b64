"""The OpenAPI document, checked against a running server."""

import json
import re
import uuid
from pathlib import Path

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, settings

SOURCE = (Path(__file__).parents[2] / "engine/httpapi/openapi.json").read_text()
DOCUMENT = json.loads(SOURCE)
BATCH = "/api/v1/documents/batch"
NOTES = [
    {
        "project": "website",
        "title": "Launch",
        "text": "The copy is approved",
        "metadata": {"platformSource": "crewai"},
    },
    {"project": "billing", "text": "Invoices are late"},
]
RUN = {"Warm-Run": "nightly-7", "Warm-Run-Name": "support", "Warm-Run-User": "ann"}
CONFIG = {
    "seed": 1,
    "generation": {"mode": "all", "database": "none", "with-security-parameters": False},
    "phases": {"coverage": {"unexpected-methods": []}},
    "checks": {
        "not_a_server_error": {"expected-statuses": ["2xx", "3xx", "4xx", "501"]},
        "negative_data_rejection": {"expected-statuses": ["400", "404", "422", "501"]},
        "positive_data_acceptance": {"expected-statuses": ["200", "304", "404", "409", "422", "501"]},
    },
}
# The only grounds for refusing a valid request: rules that the document can give in prose alone.
BEYOND_SCHEMAS = re.compile(
    r'bytes|conditions|"all": true|NaN|next_cursor|one word|require_filter applies|a query_vector|timestamp'
    r"|cursor|percent-encoded|needs Warm-Run"
)


def close(schema):
    if isinstance(schema, dict):
        if "properties" in schema:
            schema["additionalProperties"] = False
        for part in schema.values():
            close(part)


def narrowed():
    """The document with the limits of this server, and no room for undescribed fields in replies."""
    document = json.loads(SOURCE)
    schemas = document["components"]["schemas"]
    schemas["VectorArray"].update(minItems=3, maxItems=3)
    schemas["VectorBase64"]["pattern"] = "^[A-Za-z0-9+/]{16}$"
    schemas["BatchIn"]["maxItems"] = schemas["WriteIn"]["properties"]["put"]["maxItems"] = 4
    # Generating from the recursive schema is slow and the routes share one parser, so one route gets it.
    schemas["CountIn"]["properties"]["filter"] = schemas["OptionalFilter"]
    schemas["OptionalFilter"] = {"type": ["object", "null"], "examples": [{"team": "ops"}]}
    for name in schemas:
        if name.endswith("Out"):
            close(schemas[name])
    return schemathesis.openapi.from_dict(document, config=schemathesis.Config.from_dict(CONFIG))


api = narrowed()
OPERATIONS = [api[path][method] for path, methods in DOCUMENT["paths"].items() for method in methods]
each_operation = pytest.mark.parametrize("operation", OPERATIONS, ids=lambda operation: operation.label)


def described(operation):
    return DOCUMENT["paths"][operation.path][operation.method]


def example_in(message):
    return message.get("content", {}).get("application/json", {}).get("example")


def example_case(operation, **headers):
    parameters = {"path": dict.fromkeys(("id", "index", "operation"), "x"), "query": {}}
    for parameter in described(operation).get("parameters", []):
        if "$ref" in parameter:
            parameter = DOCUMENT["components"]["parameters"][parameter["$ref"].rpartition("/")[2]]
        if "example" in parameter:
            parameters[parameter["in"]][parameter["name"]] = parameter["example"]
    body = example_in(described(operation).get("requestBody", {}))
    sent = {} if body is None else {"body": body}
    return operation.Case(
        path_parameters=parameters["path"], query=parameters["query"], headers=headers, **sent
    )


class Client:
    def __init__(self, server, session):
        self.url, self.session = server.config.url, session
        self.key = {"Authorization": f"Bearer {server.config.api_key}"}
        self.restock()
        self.stock = self.export()

    def start_afresh(self):
        """No note id is given twice, so only an import gives the notes the ids of the examples."""
        erased = self.session.delete(f"{self.url}/api/v1/admin/tenants/default", headers=self.key)
        assert erased.status_code in (200, 404)
        self.session.post(f"{self.url}/api/v1/import", self.stock, headers=self.key).raise_for_status()

    def export(self):
        return self.session.get(f"{self.url}/api/v1/export", headers=self.key).content

    def restock(self):
        """Leave the default tenant with just what the examples assume, but a deleted note gets a new id."""
        headers = {**self.key, "Accept": "application/json, text/event-stream"}
        for note in NOTES:
            save = {"name": "save_memory", "arguments": note}
            call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": save}
            assert "Saved memory #" in self.session.post(f"{self.url}/mcp", json=call, headers=headers).text
        change = {"delete": {"all": True}, "put": example_in(DOCUMENT["paths"][BATCH]["post"]["requestBody"])}
        self.session.post(
            f"{self.url}/api/v1/documents/write", json=change, headers=self.key
        ).raise_for_status()

    def make_run(self):
        document = {"id": "draft", "vector": [1, 0, 0]}
        url = f"{self.url}/api/v1/documents"
        self.session.post(url, json=document, headers={**self.key, **RUN}).raise_for_status()

    def supply(self, case):
        """Put in what no schema can make up: an export file, a replaced store's id, and a run."""
        name = described(case.operation)["operationId"]
        if name in ("getRun", "revert", "forgetUser"):
            self.make_run()
        if name == "getRun":
            case.path_parameters["run"] = RUN["Warm-Run"]
        if name not in ("importTenant", "restoreReplaced", "discardReplaced"):
            return case
        file = self.export()
        if name == "importTenant":
            case.body, case.media_type = file, "application/octet-stream"
            is_merge = case.query.get("merge") in (True, "true")
            case.query = {**case.query, "replace": "false" if is_merge else "true"}
        else:
            imported = self.session.post(f"{self.url}/api/v1/import?replace=true", file, headers=self.key)
            case.path_parameters["store"] = imported.json()["replaced"]["store"]
        return case

    def check(self, case, key=None, **options):
        headers = self.key if key is None else key
        response = case.call_and_validate(
            self.url, self.session, headers, verify=self.session.verify, **options
        )
        assert response.status_code != 501 or "501" in described(case.operation)["responses"]
        if response.status_code >= 400:
            assert response.json()["status"] == response.status_code
        elif described(case.operation)["tags"] in (["write"], ["admin"]):
            self.restock()
        elif described(case.operation)["tags"] == ["transfer"]:
            self.start_afresh()
        return response


@pytest.fixture(scope="module")
def server(start_server):
    return start_server(3, "--max-batch=4", "--max-top-k=10000", "--log-level=warn", scopes=["admin"])


@pytest.fixture(scope="module")
def stocked_client(server, tmp_path_factory):
    ca = tmp_path_factory.mktemp("ca") / "ca.pem"
    ca.write_text(server.config.ca_cert)
    with requests.Session() as session:
        session.trust_env, session.verify = False, str(ca)
        yield Client(server, session)


@pytest.fixture
def client(stocked_client):
    stocked_client.start_afresh()
    return stocked_client


def test_the_server_serves_this_document_and_it_is_valid(client):
    served = client.check(api["/openapi.json"]["get"].Case()).json()
    assert served == DOCUMENT
    schemathesis.openapi.from_dict(served).validate()
    assert len({described(operation)["operationId"] for operation in OPERATIONS}) == len(OPERATIONS)


def roughly(text):
    """Decode JSON, without the digits of scores and times that an example cannot foretell."""
    timeless = re.sub(r'"saved_at": ?"[^"]+Z"', '"saved_at": null', text)
    return json.loads(timeless, parse_float=lambda number: round(float(number), 1))


@each_operation
def test_the_example_gets_the_reply_that_is_shown(client, operation):
    response = client.check(client.supply(example_case(operation)))
    if described(operation)["tags"] == ["left out"]:
        assert response.status_code == 501
        return
    assert response.status_code == 200
    if shown := example_in(described(operation)["responses"]["200"]):
        assert roughly(response.text) == roughly(json.dumps(shown))


@each_operation
@pytest.mark.parametrize("key", [{}, {"Authorization": "Bearer wrong"}], ids=["no key", "wrong key"])
def test_only_public_routes_answer_without_a_valid_key(client, operation, key):
    conformance = [
        schemathesis.checks.response_headers_conformance,
        schemathesis.checks.response_schema_conformance,
    ]
    response = client.check(example_case(operation), key, checks=conformance)
    assert response.status_code == (200 if described(operation).get("security") == [] else 401)


def taking(parameter):
    reference = {"$ref": f"#/components/parameters/{parameter}"}
    operations = [each for each in OPERATIONS if reference in described(each).get("parameters", [])]
    return pytest.mark.parametrize("operation", operations, ids=lambda operation: operation.label)


@taking("IfNoneMatch")
def test_a_known_etag_gets_304(client, operation):
    [etag] = client.check(example_case(operation)).headers["etag"]
    assert client.check(example_case(operation, **{"If-None-Match": etag})).status_code == 304


@taking("IdempotencyKey")
def test_a_repeated_idempotency_key_gets_the_first_reply(client, operation):
    case = client.supply(example_case(operation, **{"Idempotency-Key": described(operation)["operationId"]}))
    if isinstance(case.body, dict):
        case.body = {name: value for name, value in case.body.items() if name != "dry_run"}
    first, second = client.check(case), client.check(case)
    assert "idempotent-replayed" not in first.headers
    assert (second.json(), second.headers["idempotent-replayed"]) == (first.json(), ["true"])


@pytest.fixture
def statuses():
    """Fails a route whose generated requests were all refused, as they would show nothing of its replies."""
    seen = set()
    yield seen
    assert 200 in seen


def aim(case):
    """Change valid values that would keep a request from the stored documents. Invalid ones stay."""
    # Under a key that has been used, any other request gets 422, whether it is valid or not.
    if re.fullmatch("[!-~]{1,128}", str(case.headers.get("Idempotency-Key", ""))):
        case.headers["Idempotency-Key"] = uuid.uuid4().hex
    if re.fullmatch("[A-Za-z0-9_-]{1,64}", str(case.headers.get("X-Tenant-ID", ""))):
        case.headers["X-Tenant-ID"] = "default"
    # JSON Schema takes 1.0 for an integer, so only the document's prose can rule it out.
    if isinstance(case.body, dict):
        for name, value in case.body.items():
            if isinstance(value, float) and value.is_integer():
                case.body[name] = int(value)


@api.exclude(tag="left out").parametrize()
@settings(
    max_examples=10,
    derandomize=True,
    deadline=None,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
def test_generated_requests_get_the_described_replies(client, statuses, case):
    aim(case)
    if case.meta.generation.mode.is_positive:
        client.supply(case)
    response = client.check(case)
    statuses.add(response.status_code)
    if response.status_code == 422 and case.meta.generation.mode.is_positive:
        assert BEYOND_SCHEMAS.search(response.json()["detail"])
    if response.status_code == 409 and case.method == "DELETE":
        assert response.json()["code"] == "store_changed"
        assert "store" in case.query
    elif response.status_code == 409:
        assert response.json()["code"] == "document_missing"
        assert case.body["require_ids"]
