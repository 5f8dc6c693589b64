"""A real warm-server process, with TLS and a tenant's key."""

import os
import re
import ssl
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
from typing_extensions import Self

from peers import certificates
from peers.machine import output, peak_resident_bytes, program
from warm_crewai import WarmConfig, WarmMemoryStorage

PACKAGE = "cmd/warm-server"
TENANT = "bench"


class StartError(Exception):
    pass


class Engine:
    storage: WarmMemoryStorage

    def __init__(self, dimension: int, directory: Path, postgres_url: str | None = None) -> None:
        self._dimension, self._directory = dimension, directory
        self._store = {"WARM_POSTGRES_URL": postgres_url} if postgres_url else {"WARM_DATA_DIR": "data"}
        self._ca_cert = certificates.issue(directory).read_text()
        keygen = [str(program(PACKAGE)), "keygen", f"--keys-file={directory / 'keys.json'}"]
        self._key = output(*keygen, "--id=bench", f"--tenants={TENANT}")
        self._metrics_key = output(*keygen, "--id=metrics", "--tenants=*", "--scopes=metrics")
        self._process: subprocess.Popen[str] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self, *flags: str) -> None:
        command = [str(program(PACKAGE)), f"--input-dim={self._dimension}", "--keys-file=keys.json"]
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

    def requests_answered(self) -> int:
        """Of the API, by the server's own count."""
        reply = httpx.get(
            f"{self.storage.config.url}/metrics",
            headers={"Authorization": f"Bearer {self._metrics_key}"},
            verify=ssl.create_default_context(cadata=self._ca_cert),
        )
        counts = re.findall(r"^warm_http_requests_total{.*/api/.*} (.*)", reply.raise_for_status().text, re.M)
        return round(sum(map(float, counts)))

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
