"""A real warm-server, with TLS and a tenant's key, that holds one set."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from peers import backends, certificates, records
from peers.datasets import Dataset
from peers.machine import announce, output, program, scratch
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

    def __init__(self, data: Dataset, directory: Path) -> None:
        self.data, self._directory = data, directory
        self._ca_cert = certificates.issue(directory).read_text()
        keygen = ["keygen", "--id=bench", f"--tenants={TENANT}", f"--keys-file={directory / 'keys.json'}"]
        self._key = output(program(PACKAGE), *keygen)
        self._process: subprocess.Popen[str] | None = None

    def start(self, *flags: str) -> None:
        command = [str(program(PACKAGE)), f"--input-dim={self.data.dimension}", "--keys-file=keys.json"]
        command += ["--tls-cert=tls.pem", "--tls-key=tls.pem", f"--bind={certificates.LOOPBACK}:0"]
        command += ["--data-dir=data", "--log-level=warn", *flags]
        process = subprocess.Popen(command, cwd=self._directory, env={}, stdout=subprocess.PIPE, text=True)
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
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0])

    def delete_codes(self) -> None:
        (codes,) = self._directory.glob("data/tenants/*/codes")
        codes.unlink()

    def drop_from_page_cache(self) -> None:
        for path in self._directory.glob("data/tenants/*/*"):
            # The janitor's marker comes and goes.
            with suppress(FileNotFoundError), path.open("rb") as file:
                os.fsync(file)
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def serving(data: Dataset) -> Iterator[Server]:
    announce(f"{data}: loading warm-server")
    with scratch() as directory:
        server = Server(data, directory)
        server.start()
        try:
            server.load()
            yield server
        finally:
            server.stop()
