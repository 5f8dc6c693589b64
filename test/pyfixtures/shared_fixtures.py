"""The fixtures that python/tests and test/conformance share. pytest.ini loads this as a plugin."""

import os
import subprocess
import tempfile
import threading
from dataclasses import replace
from pathlib import Path

import pytest

# Before CrewAI is imported, so that it calls no one and keeps its files out of the home directory.
_crewai_files = tempfile.TemporaryDirectory()
os.environ.update(
    OTEL_SDK_DISABLED="true",
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_TRACING_ENABLED="false",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_STORAGE_DIR=_crewai_files.name,
)
for _name in [name for name in os.environ if name.startswith(("WARM_", "OPENAI_", "EMBEDDINGS_"))]:
    del os.environ[_name]

# Hypothesis would keep its caches in the working directory.
_hypothesis_files = tempfile.TemporaryDirectory()
os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = _hypothesis_files.name

import crews  # noqa: E402
import offline  # noqa: E402
from databases import running_database  # noqa: E402
from openai_api import OpenAI  # noqa: E402
from servers import Server  # noqa: E402
from warm_crewai import WarmMemoryStorage, uninstall  # noqa: E402

pytest_plugins = ["faulty_proxy", "mcp_clients"]

REPOSITORY = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def start_server(tmp_path_factory):
    binary = tmp_path_factory.mktemp("bin") / "warm-server"
    subprocess.run(["go", "build", "-o", binary, "./cmd/warm-server"], cwd=REPOSITORY, check=True)
    servers = []

    def start(dimension, *flags, scopes=("read", "write")):
        servers.append(Server(binary, tmp_path_factory.mktemp("server"), dimension, flags, scopes))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_stores") and "server_2d" in metafunc.fixturenames:
        metafunc.parametrize("server_2d", ["embedded", "postgres"], indirect=True, scope="function")


@pytest.fixture(scope="session")
def server_2d(request):
    """A server of two dimensions, where cosines can be worked out by eye."""
    return request.getfixturevalue(f"{getattr(request, 'param', 'embedded')}_server_2d")


@pytest.fixture(scope="session")
def embedded_server_2d(start_server):
    return start_server(2)


@pytest.fixture(scope="session")
def postgres_server_2d(start_server):
    with running_database() as database:
        yield start_server(2, *database.new_schema())


@pytest.fixture
def storage(server_2d):
    storage = WarmMemoryStorage(server_2d.new_tenant())
    yield storage
    storage.close()


@pytest.fixture(scope="session")
def server(start_server):
    """A server that fits the example's embedder."""
    return start_server(offline.DIMENSION)


@pytest.fixture(autouse=True)
def uninstalled():
    yield
    uninstall()


@pytest.fixture
def openai(monkeypatch):
    """Stands in for OpenAI's chat and embeddings, so that no default of CrewAI's can reach the real one."""
    with OpenAI() as api:
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        monkeypatch.setenv("OPENAI_BASE_URL", api.url)
        threading.Thread(target=api.serve_forever, args=[0.005]).start()
        yield api
        api.shutdown()


@pytest.fixture
def contained(openai):
    """For tests that run CrewAI: it calls no real model, and must leave no LanceDB or Chroma data."""
    before = crews.local_stores(Path(_crewai_files.name))
    yield
    assert crews.local_stores(Path(_crewai_files.name)) == before


@pytest.fixture
def tenant(server):
    """A new tenant, whose config has an embedder that fits."""
    return replace(server.new_tenant(), embedder=offline.WordEmbedder())


@pytest.fixture
def tenants(server):
    """Two, whose key reaches every tenant, so the server would not stop a write to the wrong one."""
    return [replace(server.new_tenant(), embedder=offline.WordEmbedder()) for _ in range(2)]
