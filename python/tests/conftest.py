import hashlib
import json
import os
import secrets
import subprocess
import tempfile
import uuid
from dataclasses import replace
from pathlib import Path

import pytest
import trustme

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

from warm_crewai import WarmConfig, WarmMemoryStorage  # noqa: E402

REPOSITORY = Path(__file__).parents[2]


class Server:
    """A real warm-server, with TLS and a keys file as the operator sets it up."""

    def __init__(self, binary, directory, dimension, flags, scopes):
        authority = trustme.CA()
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(directory / "tls.pem")
        token = f"warm_test.{secrets.token_hex(32)}"
        digest = hashlib.sha256(token.encode()).hexdigest()
        key = {"id": "test", "hash": f"sha256:{digest}", "tenants": ["*"], "scopes": scopes}
        (directory / "keys.json").write_text(json.dumps({"keys": [key]}))
        self.directory = directory
        self.command = [binary, f"--input-dim={dimension}", "--keys-file=keys.json"]
        self.command += ["--tls-cert=tls.pem", "--tls-key=tls.pem", *flags]
        self.address = "127.0.0.1:0"
        self.start()
        ca_cert = authority.cert_pem.bytes().decode()
        self.config = WarmConfig(url=f"https://{self.address}", api_key=token, ca_cert=ca_cert)

    def start(self):
        command = [*self.command, f"--bind={self.address}"]
        self.process = subprocess.Popen(command, cwd=self.directory, stdout=subprocess.PIPE, text=True)
        self.address = self.process.stdout.readline().split()[-1]

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def new_tenant(self):
        return replace(self.config, tenant_id=uuid.uuid4().hex)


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


@pytest.fixture(scope="session")
def plane(start_server):
    """A server of two dimensions, where cosines can be worked out by eye."""
    return start_server(2)


@pytest.fixture
def storage(plane):
    storage = WarmMemoryStorage(plane.new_tenant())
    yield storage
    storage.close()
