"""The fixtures that the package ships, in a user's project with a pytest of its own."""

import os
import socket
import subprocess
import sys
from textwrap import dedent

import pytest

# As in a user's conftest.py, which runs after the plugin is loaded and must come before CrewAI.
CONFTEST = """
import os, sys

assert "crewai" not in sys.modules
os.environ.update(
    OTEL_SDK_DISABLED="true",
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_TRACING_ENABLED="false",
    CREWAI_DISABLE_VERSION_CHECK="true",
)
"""

USING_TENANTS = """
import os
import pytest
from crewai import Crew, Memory
from warm_crewai import HashingEmbedder, WarmError, WarmMemoryStorage, install, use

KICKOFF, VARIABLES = Crew.kickoff, dict(os.environ)

def remember(text, memory=None):
    (memory or Memory()).remember(text, scope="/", categories=[], importance=0.5)

def stored(config):
    return [each.content for each in WarmMemoryStorage(config).list_records()]

def assert_as_it_was():
    assert Crew.kickoff is KICKOFF
    assert type(Memory()._storage).__name__ == "LanceDBStorage"
    for name in "WARM_URL", "WARM_API_KEY", "WARM_BINDING_DIR", "no_proxy":
        assert os.environ.get(name) == VARIABLES.get(name)

@pytest.mark.parametrize("text", ["first", "second"])
def test_starts_empty(warm_tenant, text):
    assert stored(warm_tenant) == []
    remember(text)
    assert stored(warm_tenant) == [text]
    assert [each.record.content for each in Memory().recall(text, depth="shallow")] == [text]

def test_own_install_finds_the_tenant(warm_tenant):
    install()
    remember("fact", Memory(embedder=HashingEmbedder(384)))
    assert stored(warm_tenant) == ["fact"]

def test_fails(warm_tenant):
    raise RuntimeError("on purpose")

def test_unrelated_after_install():
    assert_as_it_was()

def test_many_tenants(new_warm_tenant):
    with pytest.raises(WarmError, match="WARM_URL is not set"):
        install()
    tenants = {"a": new_warm_tenant(), "b": new_warm_tenant()}
    for text, config in tenants.items():
        with use(config):
            remember(text)
    assert [stored(each) for each in tenants.values()] == [["a"], ["b"]]

def test_unrelated_after_use():
    assert_as_it_was()
"""


@pytest.fixture
def run_pytest(tmp_path, server, openai):
    def run(tests, *arguments, **changes):
        (tmp_path / "pytest.ini").write_text("[pytest]")
        (tmp_path / "conftest.py").write_text(CONFTEST)
        (tmp_path / "test_user.py").write_text(dedent(tests))
        variables = {"HOME": tmp_path, "PATH": server.command[0].parent, "CREWAI_STORAGE_DIR": tmp_path}
        variables |= {"OPENAI_API_KEY": "unused", "OPENAI_BASE_URL": openai.url}
        command = [sys.executable, "-m", "pytest", f"--basetemp={tmp_path / 'temporary'}", *arguments]
        result = subprocess.run(
            command, cwd=tmp_path, env=variables | changes, capture_output=True, text=True
        )
        return result.stdout + result.stderr

    return run


def test_each_test_has_an_empty_tenant_and_later_tests_have_crewai_as_it_was(run_pytest, server, tmp_path):
    real = server.with_own_key()
    (mount := tmp_path / "secret").mkdir()
    for name, value in server.secret(real).items():
        (mount / name).write_text(value)

    output = run_pytest(USING_TENANTS, WARM_BINDING_DIR=mount, **server.secret(real))

    assert "1 failed, 6 passed" in output, output
    assert "FAILED test_user.py::test_fails - RuntimeError: on purpose" in output
    assert server.post("documents/list", {}, real.tenant_id)["documents"] == []


def test_the_server_has_the_projects_dimension_needs_no_proxy_and_is_gone_afterwards(run_pytest, tmp_path):
    tests = """
        from pathlib import Path

        def test_fails(warm_tenant):
            assert len(warm_tenant.embedder(["text"])[0]) == warm_tenant.input_dim == 8
            Path("port").write_text(warm_tenant.url.rpartition(":")[2])
            raise RuntimeError("on purpose")
    """
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{unanswered.getsockname()[1]}"
        output = run_pytest(tests, "--override-ini=warm_input_dim=8", http_proxy=proxy)

    assert "FAILED test_user.py::test_fails - RuntimeError: on purpose" in output, output
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int((tmp_path / "port").read_text())))


def test_a_missing_server_fails_only_the_tests_that_need_it_and_gives_the_remedy(run_pytest):
    output = run_pytest("def test_a(warm_tenant): pass\ndef test_b(): pass", PATH=os.devnull)
    assert "1 passed, 1 error" in output, output
    assert "warm-server is not on PATH; run `make build`" in output


def test_a_server_that_cannot_start_gives_its_reason(run_pytest):
    output = run_pytest("def test_a(warm_tenant): pass", "--override-ini=warm_input_dim=many")
    assert "warm-server did not start" in output, output
    assert '"many"' in output


def test_a_run_that_uses_no_fixture_does_not_import_crewai(run_pytest):
    tests = """
        import sys

        def test_unrelated():
            assert "pytest_warm_crewai" in sys.modules
            assert not {"crewai", "warm_crewai"} & set(sys.modules)
    """
    output = run_pytest(tests)
    assert "1 passed" in output, output
