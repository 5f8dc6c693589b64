"""What WARM's integrations backend and CrewAI adapter send, and what they read of the replies."""

import hashlib
import http.client
import json
import math
import random
import re
import ssl
import uuid
from contextlib import ExitStack, closing
from urllib.parse import quote

import httpx
import pytest

DOCUMENTS, BATCH, QUERY = "/api/v1/documents", "/api/v1/documents/batch", "/api/v1/query"
PROBE = [1.0, 0.0]
MIB = 1 << 20


def headers_for(server):
    # The clients send this content type even with no body.
    return {
        "Authorization": f"Bearer {server.config.api_key}",
        "X-Tenant-ID": uuid.uuid4().hex,
        "Content-Type": "application/json",
    }


def trust(server):
    return ssl.create_default_context(cadata=server.config.ca_cert)


@pytest.fixture
def connect():
    with ExitStack() as stack:
        yield lambda server: stack.enter_context(
            httpx.Client(
                base_url=server.config.url,
                headers=headers_for(server),
                verify=trust(server),
                trust_env=False,
                timeout=60,
            )
        )


@pytest.fixture
def warm(connect, server_2d):
    return connect(server_2d)


def ok(response):
    assert response.status_code == 200, response.text
    return response.json()


def refusal(response):
    """The status and code of an error, which has the members that WARM gives it."""
    problem, request_id = response.json(), response.headers["X-Request-Id"]
    assert response.headers["Content-Type"] == "application/problem+json"
    assert problem["error"] == {"code": problem["code"], "message": problem["detail"]}
    assert (problem["status"], problem["request_id"]) == (response.status_code, request_id)
    assert problem["instance"] == f"urn:hms:request:{request_id}"
    assert all(problem[member] for member in ("type", "title", "detail"))
    return response.status_code, problem["code"]


def document(name, vector=PROBE, metadata=(), collection="", text=""):
    return {
        "id": f"{collection}/{name}" if collection else name,
        "text": text,
        "vector": vector,
        "metadata": {**dict(metadata), "_warm_id": name, "_warm_collection": collection},
    }


def remember(warm, documents):
    for start in range(0, len(documents), 256):
        batch = documents[start : start + 256]
        assert ok(warm.post(BATCH, content=json.dumps(batch))) == {"added": len(batch)}


def recall(warm, where=(), vector=PROBE, collection="", top_k=100, **more):
    where = {**dict(where), "_warm_collection": collection}
    return ok(warm.post(QUERY, json={"query_vector": vector, "top_k": top_k, "filter": where, **more}))[
        "matches"
    ]


def pages(warm):
    after = {}
    while True:
        page = ok(warm.get(DOCUMENTS, params={"limit": 1000, **after}))
        yield page["documents"]
        if page["next_cursor"] is None:
            return
        assert page["next_cursor"] == page["documents"][-1]["id"] > after.get("after", "")
        after = {"after": page["next_cursor"]}


def forget(warm, wire_id):
    return warm.delete(f"{DOCUMENTS}/{quote(wire_id, safe='')}")


def ids(documents):
    return [each["id"] for each in documents]


def test_an_empty_tenant_gives_empty_lists(warm):
    assert recall(warm) == []
    assert ok(warm.get(DOCUMENTS)) == {"documents": [], "next_cursor": None, "count": 0}


@pytest.mark.parametrize("collection", ["", "crew"])
@pytest.mark.parametrize(
    "name", ["a/b", "/a//b/", "a/../b", "a b+c", "a#b?c=d", "100%", "%2F", "é記", "batch"]
)
def test_an_id_is_kept_and_forgotten_as_it_was_sent(warm, collection, name):
    sent = document(name, metadata={"k": "v"}, collection=collection, text="text")
    remember(warm, [sent, document("b", collection=collection)])
    got = recall(warm, {"_warm_id": name}, collection=collection, top_k=1)
    assert got == [{"id": sent["id"], "text": "text", "metadata": sent["metadata"], "score": 1}]
    assert ok(forget(warm, sent["id"])) == {"deleted": True}
    assert refusal(forget(warm, sent["id"])) == (404, "not_found")
    assert [each["metadata"]["_warm_id"] for each in next(pages(warm))] == ["b"]


def test_scores_are_cosines_with_no_floor_and_ties_go_by_id(warm):
    vectors = {"z": [1e300, 0], "y": [1e-300, 0], "x": [2, 0], "c": [3, 4], "b": [0, 1], "a": [-1, 0]}
    remember(warm, [document(name, vector) for name, vector in vectors.items()])
    matches = recall(warm)
    assert ids(matches) == ["x", "y", "z", "c", "b", "a"]
    assert [match["score"] for match in matches] == pytest.approx([1, 1, 1, 0.6, 0, -1])
    assert ids(ok(warm.post(QUERY, json={"query_vector": PROBE}))["matches"]) == ["x", "y", "z"]
    for name in vectors:
        assert ids(recall(warm, {"_warm_id": name}, top_k=1)) == [name]


def test_a_save_replaces_the_whole_document_and_the_last_in_a_batch_wins(warm):
    remember(warm, [document("a", metadata={"old": 1}, text="old")])
    last = document("a", [0, 1], {"n": [1, 1.0, True, 10**30, 1e-7]}, text=" word" * 5000 + "\n")
    remember(warm, [document("a", text="first"), {**last, "unknown": 1}])
    [match] = recall(warm)
    assert (match["text"], match["score"]) == (last["text"], 0)
    assert repr(match["metadata"]) == repr(last["metadata"])


def test_a_single_document_needs_only_an_id_and_a_vector(warm):
    sent = {"id": "a", "vector": PROBE, "text": None, "metadata": None}
    assert ok(warm.post(DOCUMENTS, json=sent)) == {"added": 1}
    matches = ok(warm.post(QUERY, json={"query_vector": PROBE, "filter": None, "today": "2026-01-01"}))[
        "matches"
    ]
    assert matches == [{"id": "a", "text": "", "metadata": {}, "score": 1}]


STORED = {"int": 1, "float": 1.0, "true": True, "text": "1", "null": None, "list": [1, "x"], "map": {"a": 1}}


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"k": 1}, "int list"),
        ({"k": 1.0}, "float"),
        ({"k": True}, "true"),
        ({"k": "1"}, "text"),
        ({"k": None}, "null"),
        ({"k": [1, "x"]}, "list"),
        ({"k": [1]}, ""),
        ({"k": {"a": 1}}, "map"),
        ({"k.a": 1}, "dotted"),
        ({"k": {"$eq": "x"}}, "list"),
        ({"k": {"$in": [None, True, "x"]}}, "list null true"),
        ({"k": {"$in": list(range(1024))}}, "int list"),
        ({"k": {"$in": []}}, ""),
        ({"k": {"$eq": 1, "$in": ["x"]}}, "list"),
        ({"k": 1, "_warm_id": "int"}, "int"),
    ],
)
def test_filters_compare_with_strict_types(warm, where, expected):
    documents = [document(name, metadata={"k": value}) for name, value in STORED.items()]
    remember(warm, [*documents, document("dotted", metadata={"k.a": 1})])
    assert ids(recall(warm, where)) == expected.split()


def test_a_collection_is_filtered_before_ranking(warm):
    remember(warm, [document(str(n), collection="near") for n in range(200)])
    remember(warm, [document("0", [-1, 0], collection="far")])
    assert ids(recall(warm, collection="far", top_k=1)) == ["far/0"]


def test_a_residual_filter_is_answered_in_groups_of_ids(warm):
    assert "document_ids" in ok(warm.get("/openapi.json"))["components"]["schemas"]["QueryIn"]["properties"]
    remember(warm, [document(f"{n:04}", [n, 1000], {"n": n, "odd": n % 2}) for n in range(1500)])
    eligible = [each["id"] for page in pages(warm) for each in page if each["metadata"]["n"] < 1200]
    groups = eligible[:1000], [*eligible[1000:], "unknown"]
    found = [ids(recall(warm, {"odd": 1}, top_k=2, document_ids=group)) for group in groups]
    assert found == [["0999", "0997"], ["1199", "1197"]]


def test_deleting_while_paging_misses_nothing(warm):
    documents = [document(f"{'zé記😀A'[n % 5]} +&#%/{n}", collection="c") for n in range(2000)]
    remember(warm, documents)
    seen = []
    for page in pages(warm):
        seen.append(ids(page))
        # The last is the cursor's own document.
        for wire_id in ids(page)[9::10]:
            ok(forget(warm, wire_id))
    in_order = sorted(ids(documents))
    assert seen == [in_order[:1000], in_order[1000:]]
    first = ok(warm.get(DOCUMENTS))
    assert (len(first["documents"]), first["count"]) == (100, 1800)


def digest(text):
    return hashlib.sha1(text.encode()).hexdigest()[:20]


def test_the_crewai_layout_is_searched_by_scope_category_and_metadata(warm):
    def record(name, scopes, category):
        metadata = {
            "crew_scope": scopes[-1],
            **{f"crew_s_{digest(scope)}": True for scope in scopes},
            "crew_categories": [category],
            f"crew_c_{digest(category)}": True,
            "crew_importance": 1.0,
            "crew_created_at": "2026-01-02T03:04:05",
            "crew_last_accessed": "2026-01-02T03:04:05.000006+02:00",
            "crew_source": "",
            "crew_private": False,
            "crew_m_owner": name,
        }
        return document(name, metadata=metadata)

    records = [record("a", ["/ops"], "runbook"), record("b", ["/ops", "/ops/deploy"], "log")]
    remember(warm, [*records, record("c", ["/opsec"], "runbook")])
    ops, deploy, runbook = (
        "crew_s_d390fbffe5051eb07133",
        "crew_s_d2878dd5d9a425128cde",
        "crew_c_c096de94ef8b87e0746f",
    )
    assert repr([match["metadata"] for match in recall(warm, {ops: True})]) == repr(
        [r["metadata"] for r in records]
    )
    assert ids(recall(warm, {deploy: True})) == ["b"]
    assert ids(recall(warm, {ops: True, runbook: True})) == ["a"]
    assert ids(recall(warm, {"crew_m_owner": "c"})) == ["c"]


def test_maintain_and_stats_describe_the_index(warm):
    remember(warm, [document("a")])
    index = {"rows": 1, "graph": False, "current": True, "staleMutations": 0, "rebuildRecommended": False}
    state = {"documentIndexTrained": False, "vectorIndex": index}
    for body in ("{}", ""):
        assert ok(warm.post("/api/v1/index/maintain", content=body)) == state
    stats = ok(warm.get("/api/v1/stats"))
    assert (
        stats.items()
        >= {**state, "tenant": warm.headers["X-Tenant-ID"], "documents": 1, "vectors": 1}.items()
    )
    assert stats["usedBytes"] > stats["capacityBytes"] == 0


def test_an_idempotency_key_outlives_the_server(start_server, connect):
    server = start_server(2)
    warm, key = connect(server), {"Idempotency-Key": "once"}
    ok(warm.post(BATCH, json=[document("a")], headers=key))
    ok(forget(warm, "a"))
    server.kill()
    server.start()
    again = warm.post(BATCH, json=[document("a")], headers=key)
    assert (ok(again), again.headers["Idempotent-Replayed"], recall(warm)) == ({"added": 1}, "true", [])
    assert refusal(warm.post(BATCH, json=[document("b")], headers=key)) == (422, "idempotency_key_reused")


def batch_with(**fields):
    return "POST", BATCH, json.dumps([document("good"), {**document("bad"), **fields}])


def query_with(**fields):
    return "POST", QUERY, json.dumps({"query_vector": PROBE, **fields})


BAD_REQUESTS = {
    (400, "invalid_json"): [
        ("POST", BATCH, "[{"),
        ("POST", BATCH, "{}"),
        ("POST", BATCH, '[{"vector": [1, 0]}]'),
        batch_with(id=1),
        batch_with(vector=[math.nan, 0]),
        query_with(top_k="3"),
    ],
    (400, "nesting_too_deep"): [batch_with(metadata={"k": json.loads("[" * 128 + "]" * 128)})],
    (404, "not_found"): [("GET", "/api/v1/nothing", None)],
    (405, "method_not_allowed"): [("GET", QUERY, None)],
    (422, "invalid_request"): [
        ("POST", BATCH, "[]"),
        ("POST", BATCH, json.dumps([document("a")] * 1001)),
        *(batch_with(id=bad) for bad in ("", "é" * 129, "a\n", "hms:a")),
        *(batch_with(vector=bad) for bad in (None, [1], [1, 0, 0])),
        batch_with(text="é" * (2**19 + 1)),
        batch_with(metadata={"k": "x" * 65536}),
        ("POST", QUERY, "{}"),
        query_with(query_vector=[1, 0, 0]),
        *(query_with(top_k=bad) for bad in (0, 101)),
        *(query_with(document_ids=bad) for bad in ([], ["a", "a"], ["hms:a"], [*map(str, range(1001))])),
        *(
            query_with(filter=bad)
            for bad in ([], {"$k": 1}, {"k": {"$regex": "a"}}, {"k": {"$eq": 1, "a": 1}})
        ),
        *(query_with(filter={"k": {"$in": bad}}) for bad in (1, [[1]], [0] * 1025)),
        *(("GET", f"{DOCUMENTS}?limit={bad}", None) for bad in (0, 1001)),
        *(("DELETE", f"{DOCUMENTS}/{bad}", None) for bad in ("x" * 257, "hms%3Aa")),
        ("POST", "/api/v1/index/maintain", '{"k": 1}'),
    ],
    (501, "not_implemented"): [query_with(index="graph"), ("GET", f"{DOCUMENTS}/c%2Fa/chunks/0", None)],
}


@pytest.mark.parametrize(
    ("expected", "sent"), [(expected, sent) for expected, group in BAD_REQUESTS.items() for sent in group]
)
def test_a_bad_request_is_refused_and_writes_nothing(warm, expected, sent):
    method, path, body = sent
    assert refusal(warm.request(method, path, content=body)) == expected
    assert list(pages(warm)) == [[]]


def test_checks_come_in_the_order_of_credentials_scope_tenant_and_body(start_server, connect):
    server = start_server(2)
    token = f"warm_reader.{'0' * 64}"
    key_hash = f"sha256:{hashlib.sha256(token.encode()).hexdigest()}"
    server.kill()
    key = {"id": "reader", "hash": key_hash, "tenants": ["acme"], "scopes": ["read"]}
    (server.directory / "keys.json").write_text(json.dumps({"keys": [key]}))
    server.start()
    warm = connect(server)
    warm.headers.clear()
    for path, tokens, tenants, expected in [
        ("/nothing", [], ["a.b"], (401, "unauthorized")),
        (BATCH, [token[:-1] + "1"], ["a.b"], (401, "unauthorized")),
        (BATCH, [token, token], ["a.b"], (401, "unauthorized")),
        (BATCH, [token], ["a.b"], (403, "forbidden")),
        (QUERY, [token], ["a.b"], (400, "invalid_tenant")),
        (QUERY, [token], ["acme", "acme"], (400, "invalid_tenant")),
        (QUERY, [token], ["Acme"], (403, "tenant_forbidden")),
        (QUERY, [token], ["acme"], (400, "invalid_json")),
    ]:
        headers = [("Authorization", f"Bearer {each}") for each in tokens]
        response = warm.post(path, content="{", headers=headers + [("X-Tenant-ID", each) for each in tenants])
        assert refusal(response) == expected
        assert response.headers.get("WWW-Authenticate") == ("Bearer" if expected[0] == 401 else None)
    assert ok(warm.get("/api/v1/stats", headers={"Authorization": f"bearer {token}"}))["tenant"] == "acme"


def test_a_key_for_all_tenants_reaches_the_one_named_or_else_default(warm):
    remember(warm, [document("a")])
    assert ok(warm.get(DOCUMENTS, headers={"X-Tenant-ID": "other"}))["documents"] == []
    del warm.headers["X-Tenant-ID"]
    assert ok(warm.get("/api/v1/stats"))["tenant"] == "default"


@pytest.mark.parametrize(("sent", "pattern"), [("a.B_1-", r"a\.B_1-"), ("a b", "[0-9a-f]{16}")])
def test_a_request_id_is_echoed_or_replaced(warm, sent, pattern):
    assert re.fullmatch(pattern, warm.get("/healthz", headers={"X-Request-Id": sent}).headers["X-Request-Id"])


@pytest.mark.parametrize(
    ("flag", "code"),
    [("--max-documents-per-tenant=1", "quota_exceeded"), ("--rate-limit-rps=0.001", "rate_limited")],
)
def test_429_says_how_long_to_wait(start_server, connect, flag, code):
    warm = connect(start_server(2, flag))
    remember(warm, [document("a")])
    response = warm.post(BATCH, json=[document("b")])
    assert refusal(response) == (429, code)
    assert float(response.headers["Retry-After"]) >= 60


def test_503_has_a_numeric_retry_after(start_server, connect):
    server = start_server(2, "--shutdown-delay-seconds=300")
    warm = connect(server)
    server.process.terminate()
    while (response := warm.get("/readyz")).status_code == 200:
        pass
    assert refusal(response) == (503, "not_ready")
    assert float(response.headers["Retry-After"]) == 1


def test_a_full_batch_of_3072_dimensions_fits(start_server, connect):
    warm, generator = connect(start_server(3072)), random.Random(1)
    vectors = [[generator.gauss(0, 3072**-0.5) for _ in range(3072)] for _ in range(256)]
    documents = [document(str(n), vector, text="memory " * 100) for n, vector in enumerate(vectors)]
    body = json.dumps(documents)
    assert len(body) > 16 * MIB
    assert ok(warm.post(BATCH, content=body)) == {"added": 256}
    [match] = recall(warm, vector=vectors[255], top_k=1)
    assert (match["id"], match["score"]) == ("255", pytest.approx(1))


def post_with_httpx(server, headers, body):
    url = server.config.url + BATCH
    response = httpx.post(
        url, content=body, headers=headers, verify=trust(server), trust_env=False, timeout=60
    )
    return response.status_code, response.json()["error"]["code"]


def post_with_http_client(server, headers, body):
    with closing(
        http.client.HTTPSConnection(server.address, context=trust(server), timeout=60)
    ) as connection:
        connection.request("POST", BATCH, body, headers)
        response = connection.getresponse()
        return response.status, json.load(response)["error"]["code"]


@pytest.mark.parametrize("post", [post_with_httpx, post_with_http_client])
@pytest.mark.parametrize("chunked", [False, True], ids=["sized", "chunked"])
@pytest.mark.parametrize(
    ("head", "mebibytes", "headers", "expected"),
    [
        (b"[", 48, {}, (413, "payload_too_large")),
        (b'[{"text": "', 16, {}, (413, "payload_too_large")),
        (b"[}", 16, {}, (400, "invalid_json")),
        (b'[{"id": "a", "vector": [1]},', 16, {}, (422, "invalid_request")),
        (b"[", 16, {"Authorization": "Bearer wrong"}, (401, "unauthorized")),
    ],
)
def test_a_client_that_is_still_sending_gets_its_error(
    server_2d, post, chunked, head, mebibytes, headers, expected
):
    parts = [head, *[b" " * MIB] * mebibytes]
    body = iter(parts) if chunked else b"".join(parts)
    assert post(server_2d, {**headers_for(server_2d), **headers}, body) == expected
