"""pytest fixtures that give each test an empty tenant on a real warm-server.

pytest loads this in every run, before any conftest.py. It is apart from `warm_crewai` so that CrewAI
is imported only by a test that asks for a fixture, and after the variables that CrewAI reads are set.
"""

from __future__ import annotations

import os
import secrets
import shutil
import subprocess
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from warm_crewai import WarmConfig

_DIMENSION = "warm_input_dim"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(_DIMENSION, "the length of the vectors of warm_tenant's server", default="384")


@pytest.fixture(scope="session")
def warm_server(
    pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[WarmConfig]:
    """A warm-server from PATH, on loopback, with a key that reaches every tenant."""
    from warm_crewai import WarmConfig

    program = shutil.which("warm-server")
    if program is None:
        remedy = "run `make build` in a checkout of warm-operator, and add its bin/ to PATH"
        pytest.fail(f"warm-server is not on PATH; {remedy}", pytrace=False)
    directory, key = tmp_path_factory.mktemp("warm-server"), secrets.token_hex(32)
    dimension, log = pytestconfig.getini(_DIMENSION), directory / "server.log"
    command = [os.path.abspath(program), f"--input-dim={dimension}", "--bind=127.0.0.1:0"]
    # None of the user's WARM_* variables, which could name a real database.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("WARM_")}
    variables["WARM_API_KEY"] = key
    with (
        log.open("wb") as errors,
        subprocess.Popen(
            command, cwd=directory, env=variables, stdout=subprocess.PIPE, stderr=errors, text=True
        ) as process,
    ):
        try:
            announcement = process.stdout.readline().split() if process.stdout else []
            if not announcement:
                pytest.fail(f"warm-server did not start: {log.read_text(errors='replace')}", pytrace=False)
            yield WarmConfig(url=f"http://{announcement[-1]}", api_key=key, input_dim=int(dimension))
        finally:
            process.kill()


@pytest.fixture
def new_warm_tenant(
    warm_server: WarmConfig, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Callable[[], WarmConfig]]:
    """Makes the config of an empty tenant, to pass to `use`. Its embedder needs no model."""
    from warm_crewai import HashingEmbedder, uninstall

    # Or code that calls `install()` would reach the developer's real tenant.
    for name in list(os.environ):
        if name.startswith("WARM_") and not name.startswith("WARM_EMBEDDER_"):
            monkeypatch.delenv(name)
    # A proxy cannot reach this machine's loopback. libcurl reads the lower-case name first.
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if direct != "*":
        monkeypatch.setenv("no_proxy", f"{direct},127.0.0.1" if direct else "127.0.0.1")
    embedder = HashingEmbedder(warm_server.input_dim or 0)
    uninstall()
    yield lambda: replace(warm_server, tenant_id=uuid.uuid4().hex, embedder=embedder)
    uninstall()


@pytest.fixture
def warm_tenant(new_warm_tenant: Callable[[], WarmConfig], monkeypatch: pytest.MonkeyPatch) -> WarmConfig:
    """An empty tenant, installed for one test. The variables name it too, for code that calls `install()`."""
    from warm_crewai import install

    config = new_warm_tenant()
    secret = {"URL": config.url, "API_KEY": config.api_key, "TENANT_ID": config.tenant_id}
    for name, value in (secret | {"INPUT_DIM": str(config.input_dim)}).items():
        monkeypatch.setenv(f"WARM_{name}", value or "")
    install(config)
    return config
