"""A real warm-server, with TLS and a tenant's key, that holds one set."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from peers import backends, certificates, postgres_server, records
from peers.datasets import Dataset
from peers.machine import announce, output, peak_resident_bytes, program, scratch
from peers.timing import Sample
from warm_crewai import WarmConfig, WarmMemoryStorage

PACKAGE = "cmd/warm-server"
TENANT = "bench"
BATCH = 256


class StartError(Exception):
    pass


class Server:
    storage: WarmMemoryStorage
    load_seconds: float
    """Of the save calls and the first search, but not of making the records."""

    def __init__(self, data: Dataset, directory: Path, postgres_url: str | None) -> None:
        self.data, self._directory = data, directory
        self._store = {"WARM_POSTGRES_URL": postgres_url} if postgres_url else {"WARM_DATA_DIR": "data"}
        self._ca_cert = certificates.issue(directory).read_text()
        keygen = ["keygen", "--id=bench", f"--tenants={TENANT}", f"--keys-file={directory / 'keys.json'}"]
        self._key = output(program(PACKAGE), *keygen)
        self._process: subprocess.Popen[str] | None = None

    def start(self, *flags: str) -> None:
        command = [str(program(PACKAGE)), f"--input-dim={self.data.dimension}", "--keys-file=keys.json"]
        command += ["--tls-cert=tls.pem", "--tls-key=tls.pem", f"--bind={certificates.LOOPBACK}:0"]
        command += ["--log-level=warn", *flags]
        process = subprocess.Popen(
            command, cwd=self._directory, env=self._store, stdout=subprocess.PIPE, text=True
        )
        assert process.stdout
        if not (greeting := process.stdout.readline()):
            raise StartError(f"warm-server ended with status {process.wait()}")
        self._process = process
        url = f"https://{greeting.split()[-1]}"
        # With no retries, a refusal is an error and not a slow answer.
        self.storage = WarmMemoryStorage(
            WarmConfig(
                url=url, api_key=self._key, tenant_id=TENANT, ca_cert=self._ca_cert, timeout=600, retry_for=0
            )
        )

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            self.storage.close()
            process.terminate()
            process.communicate()
            if process.returncode:
                raise RuntimeError(f"warm-server ended with status {process.returncode}")

    def restart(self, *flags: str) -> None:
        self.stop()
        self.start(*flags)

    def load(self) -> None:
        calls = Sample()
        for batch in records.batches(self.data, BATCH):
            calls.time(self.storage.save, batch)
        backends.time_search(self.storage, self.data.spares[0], calls)
        self.load_seconds = sum(calls.seconds)
        backends.require_all(self.data, self.storage.count())

    def peak_resident_bytes(self) -> int:
        assert self._process
        return peak_resident_bytes(self._process.pid)

    def client_variables(self) -> dict[str, str]:
        url, key, ca_cert = self.storage.config.url, self._key, self._ca_cert
        return {"WARM_URL": url, "WARM_API_KEY": key, "WARM_TENANT_ID": TENANT, "WARM_CA_CERT": ca_cert}

    def delete_codes(self) -> None:
        (codes,) = self._directory.glob("data/tenants/*/codes")
        codes.unlink()

    def drop_from_page_cache(self) -> None:
        for path in self._directory.glob("data/tenants/*/*"):
            # The marker of a pending scrub comes and goes.
            with suppress(FileNotFoundError), path.open("rb") as file:
                os.fsync(file)
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def empty(data: Dataset, *, on_postgres: bool = False) -> Iterator[Server]:
    with scratch() as directory, postgres_server.running() if on_postgres else nullcontext() as postgres_url:
        server = Server(data, directory, postgres_url)
        server.start()
        try:
            yield server
        finally:
            server.stop()


@contextmanager
def serving(data: Dataset, *, on_postgres: bool = False) -> Iterator[Server]:
    announce(f"{data}: loading warm-server{' on PostgreSQL' if on_postgres else ''}")
    with empty(data, on_postgres=on_postgres) as server:
        server.load()
        yield server
