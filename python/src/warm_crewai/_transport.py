"""HTTP requests to the server, with retries."""

from __future__ import annotations

import json
import ssl
import threading
import time
from typing import Any

import httpx

from warm_crewai._config import WarmConfig
from warm_crewai._errors import WarmError, logged

_FIRST_DELAY = 0.1
_LONGEST_DELAY = 2.0


def encode(value: object) -> bytes:
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
    except (TypeError, ValueError) as error:
        raise logged(WarmError(f"cannot send this as JSON: {error}")) from None


class Transport:
    """Safe across threads. Copies share no connection, and a closed one reconnects when used."""

    def __init__(self, config: WarmConfig) -> None:
        self._config = config
        self._lock = threading.Lock()
        self._client: httpx.Client | None = None

    def __deepcopy__(self, memo: dict[int, object]) -> Transport:
        return Transport(self._config)

    def close(self) -> None:
        with self._lock:
            if self._client is not None:
                self._client.close()
            self._client = None

    def request(self, method: str, path: str, body: bytes | None = None) -> Any:
        """Send a request that is safe to repeat, and return its JSON reply."""
        try:
            return _read(self._send_until_answered(method, path, body))
        except WarmError as error:
            logged(error)
            raise

    def _send_until_answered(self, method: str, path: str, body: bytes | None) -> httpx.Response:
        deadline = time.monotonic() + self._config.retry_for
        delay = _FIRST_DELAY
        while True:
            try:
                response = self._connected().request(method, path, content=body)
            except httpx.TransportError as error:
                if time.monotonic() >= deadline or _is_untrusted(error):
                    raise WarmError(f"cannot reach warm-server at {self._config.url}: {error}") from error
            else:
                if response.status_code != httpx.codes.SERVICE_UNAVAILABLE or time.monotonic() >= deadline:
                    return response
            time.sleep(delay)
            delay = min(2 * delay, _LONGEST_DELAY)

    def _connected(self) -> httpx.Client:
        with self._lock:
            if self._client is None:
                self._client = _connect(self._config)
            return self._client


def _connect(config: WarmConfig) -> httpx.Client:
    headers = {"Content-Type": "application/json"}
    if config.api_key:
        headers["Authorization"] = f"Bearer {config.api_key}"
    if config.tenant_id:
        headers["X-Tenant-ID"] = config.tenant_id
    try:
        trust = ssl.create_default_context(cadata=config.ca_cert)
    except (ssl.SSLError, TypeError) as error:
        raise WarmError(f"ca_cert is not the PEM text of a certificate: {error}") from None
    return httpx.Client(base_url=config.url, headers=headers, timeout=config.timeout, verify=trust)


def _is_untrusted(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def _read(response: httpx.Response) -> Any:
    status = response.status_code
    try:
        reply = response.json()
        if status == httpx.codes.OK:
            return reply
        message, code = reply["error"]["message"], reply["error"]["code"]
    except (ValueError, LookupError, TypeError):
        message, code = f"not a reply of its API: {response.text[:200]!r}", None
    raise WarmError(f"warm-server returned {status}: {message}", status, code)
