"""`warm-crewai check`, against a real server."""

import json
import socket
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import crewai
import pytest
import trustme
from crewai.events import crewai_event_bus

import crews
import offline
import openai_api
from warm_crewai import HashingEmbedder, install, uninstall
from warm_crewai._cli import check as check_module
from warm_crewai._cli.main import main

PARTS = ["CrewAI", "Secret", "server", "TLS", "key", "quota", "embedder"]
NAMED = {"WARM_EMBEDDER_PROVIDER": "openai", "WARM_EMBEDDER_MODEL": crews.SECRETS_MODEL}

pytestmark = pytest.mark.usefixtures("contained")


class Report:
    def __init__(self, status, output):
        rows = [line.split(maxsplit=2) for line in output.splitlines()]
        assert [part for part, _, _ in rows] == PARTS
        self.details = {part: detail for part, _, detail in rows}
        self.verdicts = {part: verdict for part, verdict, _ in rows}
        assert status == (1 if self.having("FAILED") else 0)

    def having(self, verdict):
        return [part for part in PARTS if self.verdicts[part] == verdict]

    def failure(self, part):
        assert self.having("FAILED") == [part]
        return self.details[part]


@pytest.fixture
def owner(server):
    return server.with_own_key()


@pytest.fixture
def check(server, owner, monkeypatch, capsys):
    """Runs the command with the owner's Secret and some changes. No run may print a key."""
    monkeypatch.setattr(check_module, "CHECK_SECONDS", 2.0)

    def run(*arguments, **changes):
        secret = {name: value for name, value in (server.secret(owner) | changes).items() if value}
        # CrewAI reports earlier saves on the standard output, from threads of its own.
        crewai_event_bus.flush()
        capsys.readouterr()
        with monkeypatch.context() as patch:
            for name, value in secret.items():
                patch.setenv(name, value)
            status = main(["check", *arguments])
        output, errors = capsys.readouterr()
        assert errors == ""
        for key in owner.api_key, secret.get("WARM_API_KEY"), secret.get("WARM_ZERO_TRUST_KEY"):
            assert not key or key.rpartition(".")[2] not in output
        return Report(status, output)

    return run


def remember(config):
    install(config)
    crewai.Memory(llm=crews.llm()).remember(crews.FACT, **crews.FILED)
    uninstall()


def test_a_working_tenant_passes_and_each_part_is_described(check, server, owner):
    remember(crews.naming(owner))
    server.set_quota(owner, records=1000, requests_per_second=500)

    report = check(**NAMED)

    assert report.having("ok") == PARTS
    assert report.details["CrewAI"].startswith(crewai.__version__)
    assert report.details["server"] == f"{owner.url}, 384 dimensions"
    assert report.details["TLS"] == "verified with WARM_CA_CERT"
    assert report.details["key"] == f"tenant {owner.tenant_id}, rights: read, write"
    assert report.details["quota"].startswith("records: 1 of 1,000;")
    assert report.details["quota"].endswith("requests a second: up to 500")
    assert report.details["embedder"].startswith(f"openai {crews.SECRETS_MODEL} gives 384 dimensions")


def test_the_command_reads_a_mount_and_makes_no_local_store(server, owner, tmp_path):
    (mount := tmp_path / "secret").mkdir()
    (home := tmp_path / "home").mkdir()
    for name, value in server.secret(owner).items():
        (mount / name).write_text(value)
    variables = {"HOME": home, "WARM_BINDING_DIR": mount, "OTEL_SDK_DISABLED": "true"}
    variables |= {"CREWAI_DISABLE_TELEMETRY": "true", "CREWAI_TRACING_ENABLED": "false"}

    command = [Path(sys.executable).with_name("warm-crewai"), "check"]
    result = subprocess.run(command, env=variables, cwd=home, capture_output=True, text=True)

    assert (result.returncode, result.stderr) == (0, "")
    report = Report(result.returncode, result.stdout)
    assert report.details["Secret"] == f"the files in {mount}"
    assert report.having("note") == ["embedder"]
    assert "each crew must bring one of 384 dimensions" in report.details["embedder"]
    assert not crews.local_stores(home)


def test_a_server_that_lists_no_rights_or_capabilities_passes_with_a_note(check, server, owner, proxy):
    info = server.request("GET", "info", owner.tenant_id).json()
    del info["scopes"], info["capabilities"]  # as in release 0.2.0
    proxy.watch((200, {}, json.dumps(info).encode()))

    report = check(**NAMED, WARM_URL=proxy.before(owner).url, WARM_CA_CERT=None)

    assert report.having("note") == ["TLS", "key"]
    assert report.details["key"] == f"tenant {owner.tenant_id}; this server is too old to tell its rights"
    assert report.having("ok") == ["CrewAI", "Secret", "server", "quota", "embedder"]


def test_it_stores_nothing_and_leaves_crewai_as_it_was(check, server, owner):
    def state():
        stats = server.request("GET", "stats", owner.tenant_id).json()
        return crews.documents(owner), stats["usedBytes"], crewai.Crew.kickoff

    empty = state()
    check(**NAMED)
    assert state() == empty

    remember(crews.naming(owner))
    filled = state()
    check(**NAMED)
    assert state() == filled


def test_without_a_secret_it_says_how_to_give_one(check, server, owner):
    report = check(**dict.fromkeys(server.secret(owner)))
    assert "set WARM_BINDING_DIR" in report.failure("Secret")
    assert report.having("skipped") == PARTS[2:]
    assert report.details["key"] == "needs the Secret check to pass"


@pytest.mark.parametrize(
    ("name", "value", "part"),
    [
        ("WARM_URL", "127.0.0.1:8080", "Secret"),
        ("WARM_API_KEY", "first line\nsecond line", "Secret"),
        ("WARM_INPUT_DIM", "3", "server"),
        ("WARM_CA_CERT", "ca.crt", "TLS"),
    ],
)
def test_a_bad_value_is_called_by_its_name_in_the_secret(check, name, value, part):
    assert check(**{name: value}).failure(part).startswith(name)


def test_a_server_that_is_unavailable_fails_and_the_rest_is_skipped(check):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{unanswered.getsockname()[1]}"
        report = check(WARM_URL=url)
    assert f"cannot reach warm-server at {url}" in report.failure("server")
    assert report.having("skipped") == PARTS[3:]


@pytest.mark.parametrize("authority", [trustme.CA().cert_pem.bytes().decode(), None], ids=["other", "system"])
def test_the_wrong_authority_fails_tls(check, authority):
    report = check(WARM_CA_CERT=authority)
    assert "certificate verify failed" in report.failure("TLS")
    assert ("WARM_CA_CERT is missing" in report.failure("TLS")) == (authority is None)
    assert report.having("skipped") == ["server", "key", "quota", "embedder"]


def test_plain_http_passes_with_a_note_and_https_to_it_fails_tls(check, start_server):
    plain = start_server(offline.DIMENSION, "--tls-cert=", "--tls-key=")
    secret = plain.secret(plain.new_tenant())

    report = check(**secret | {"WARM_URL": f"http://{plain.address}"})

    assert (report.having("FAILED"), report.verdicts["TLS"]) == ([], "note")
    assert "in the clear" in report.details["TLS"]
    assert "WARM_URL" in check(**secret).failure("TLS")


def test_plain_http_to_a_server_with_tls_fails(check, server):
    assert "HTTPS" in check(WARM_URL=f"http://{server.address}").failure("server")


def test_a_url_with_a_wrong_path_is_shown(check, owner):
    url = f"{owner.url}/api/v1"
    assert f"WARM_URL is {url}" in check(WARM_URL=url).failure("server")


def test_a_revoked_key_fails(check, server, owner):
    server.revoke(owner)
    report = check()
    assert "use the key that is now in the tenant's Secret" in report.failure("key")
    assert report.having("skipped") == ["quota", "embedder"]


def test_another_tenants_key_fails(check, server):
    assert "from the same Secret" in check(WARM_API_KEY=server.with_own_key().api_key).failure("key")


def test_a_key_that_cannot_read_fails(check, server, owner):
    assert "read" in check(WARM_API_KEY=server.with_own_key(owner, ["write"]).api_key).failure("key")


def test_a_read_only_key_passes_with_a_note_even_if_the_quota_is_full(check, server, owner):
    remember(crews.naming(owner))
    server.set_quota(owner, records=1)
    report = check(WARM_API_KEY=server.with_own_key(owner, ["read"]).api_key, **NAMED)
    assert (report.having("FAILED"), report.having("note")) == ([], ["key", "quota"])
    assert "will recall but not save" in report.details["key"]


def test_a_full_quota_fails(check, server, owner):
    remember(crews.naming(owner))
    server.set_quota(owner, records=1)
    cause = check(**NAMED).failure("quota")
    assert cause.startswith("records: 1 of 1;")
    assert "no save would succeed" in cause


def test_an_embedder_that_fails_gives_the_providers_reason(check):
    assert "this model is retired" in check(**NAMED | {"WARM_EMBEDDER_MODEL": "retired"}).failure("embedder")


def test_an_unknown_provider_is_named(check):
    assert "opnai" in check(**NAMED | {"WARM_EMBEDDER_PROVIDER": "opnai"}).failure("embedder")


def test_an_embedder_of_the_wrong_dimension_fails(check, monkeypatch):
    monkeypatch.setattr(openai_api, "HashingEmbedder", lambda _: HashingEmbedder(768))
    assert "gives 768 dimensions, but the server takes 384" in check(**NAMED).failure("embedder")


def test_an_embedder_that_did_not_make_the_memories_fails_for_their_collection(check, owner):
    def backwards(texts):
        return [vector[::-1] for vector in HashingEmbedder(offline.DIMENSION)(texts)]

    remember(replace(owner, embedder=backwards, collection="old"))
    assert "another embedder made the vectors of 1" in check("--collection=old", **NAMED).failure("embedder")
    assert check("--collection=new", **NAMED).having("ok") == PARTS


def test_the_wrong_mask_fails(check, owner):
    remember(replace(crews.naming(owner), zero_trust_key="the first mask"))
    assert check(WARM_ZERO_TRUST_KEY="the first mask", **NAMED).having("ok") == PARTS
    assert "zero_trust_key" in check(WARM_ZERO_TRUST_KEY="the second mask", **NAMED).failure("embedder")


def test_a_crewai_that_does_not_fit_fails_and_the_rest_is_still_tried(check, monkeypatch):
    monkeypatch.delattr(crewai.Crew, "replay")
    report = check(**NAMED)
    assert f"CrewAI {crewai.__version__}: Crew.replay is missing" in report.failure("CrewAI")
    assert report.having("ok") == PARTS[1:]


def test_a_reply_that_quotes_the_key_is_shown_without_it(check):
    class Quoting(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404)
            self.end_headers()
            self.wfile.write(f"No page for {self.headers['Authorization']}".encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Quoting) as other:
        threading.Thread(target=other.serve_forever, args=[0.005]).start()
        try:
            report = check(WARM_URL=f"http://127.0.0.1:{other.server_port}")
        finally:
            other.shutdown()
    assert "No page for Bearer [key]" in report.failure("server")
