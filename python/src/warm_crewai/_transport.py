"""HTTP requests to the server, with retries."""

from __future__ import annotations

import json
import math
import random
import ssl
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import httpx

from warm_crewai._config import MountedKey, WarmConfig
from warm_crewai._connections import Connections, connections_for
from warm_crewai._current import with_keys
from warm_crewai._errors import WarmError
from warm_crewai._messages import Request, Response
from warm_crewai._steps import Step, Steps, pause

_FIRST_DELAY = 0.1
_LONGEST_DELAY = 2.0
_DROPPED = httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError
# A mesh or an ingress answers 502 and 504 while the pod behind it is away.
_TRANSIENT_STATUSES = {408, 429, 502, 503, 504}
_REMEDIES = {
    "unauthorized": "use the key that is now in the tenant's Secret",
    "tenant_forbidden": "take the key and the tenant id from the same Secret",
    "quota_exceeded": "delete records, or have the tenant's quota raised",
}
# Its own, so as not to disturb a program that has seeded the shared one.
_jitter = random.SystemRandom()


class _Reply(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise WarmError(
            f"warm-server returned 200: not a reply of its API, as it has no {name}; check the url", 200
        )


class Transport:
    """Safe across threads, forks and event loops. A closed one reconnects when it is used."""

    def __init__(self, config: WarmConfig) -> None:
        self._config = config
        self.tenant_id = config.tenant_id
        """Once set, a key for any other tenant is refused. Not in the config, which a new key replaces."""
        self._connections: Connections | None = None
        """Held only to keep them open between requests."""
        # An unpickled storage may be used outside the `use` block that has its key.
        with suppress(WarmError):
            self._config = with_keys(config)

    @property
    def config(self) -> WarmConfig:
        """The config, with the keys that are now in force."""
        self._config = with_keys(self._config)
        return self._config

    def __deepcopy__(self, memo: dict[int, object]) -> Transport:
        return Transport(replace(self._config, tenant_id=self.tenant_id))

    def close(self) -> None:
        self._connections = None

    def get(self, route: str, patience: float) -> Steps[Any]:
        """`patience` caps the config's `timeout` and `retry_for`."""
        return self._request("GET", route, [], {}, patience)

    def read(self, route: str, body: bytes) -> Steps[Any]:
        return self._request("POST", route, [body], {})

    def write(self, route: str, body: Sequence[bytes]) -> Steps[Any]:
        """Takes effect once, however often it has to be sent."""
        return self._request("POST", route, body, {"Idempotency-Key": uuid.uuid4().hex})

    def _request(
        self,
        method: str,
        route: str,
        body: Sequence[bytes],
        headers: dict[str, str],
        patience: float = math.inf,
    ) -> Steps[Any]:
        config = self.config
        deadline = time.monotonic() + min(config.retry_for, patience)
        timeout = longest_timeout = min(config.timeout, patience)
        delay, may_be_stale = _FIRST_DELAY, True
        while True:
            config, asked_wait = self._config, 0.0
            if self.tenant_id:
                headers["X-Tenant-ID"] = self.tenant_id
            try:
                response = yield self._sending(_build(config, method, route, body, headers, timeout))
            except httpx.RequestError as error:
                # A kept connection that was closed meanwhile says nothing of the server's health.
                if may_be_stale and isinstance(error, _DROPPED) and not _is_misconfigured(error):
                    may_be_stale = False
                    continue
                failure = _unreachable(config, error)
                if _is_misconfigured(error):
                    raise failure from error
            else:
                with suppress(TypeError, ValueError):
                    if response.status_code == httpx.codes.OK:
                        return _Reply(json.loads(response.content))
                failure, asked_wait = _refusal(response), _retry_after(response)
                if failure.status == httpx.codes.UNAUTHORIZED and self._reread_key(config):
                    continue
                if failure.status not in _TRANSIENT_STATUSES or failure.code == "quota_exceeded":
                    raise failure
            may_be_stale = False
            remaining = deadline - time.monotonic()
            if remaining <= asked_wait:
                raise failure
            yield pause(min(asked_wait + delay * _jitter.uniform(0.5, 1), remaining))
            delay = min(2 * delay, _LONGEST_DELAY)
            timeout = min(longest_timeout, max(deadline - time.monotonic(), _LONGEST_DELAY))

    def _sending(self, request: Request) -> Step:
        self._connections = connections = connections_for(self._config)
        return Step(lambda: connections.send(request), lambda: connections.asend(request))

    def _reread_key(self, refused: WarmConfig) -> bool:
        """Report whether the key's mount now has another for the same server and tenant."""
        if not isinstance(key := refused.api_key, MountedKey):
            return False
        try:
            mounted = WarmConfig.from_mount(key.directory)
        except WarmError:
            return False
        if (
            mounted.api_key == key
            or mounted.url != key.url
            or mounted.tenant_id not in (None, self.tenant_id)
        ):
            return False
        self._config = replace(refused, api_key=mounted.api_key)
        return True


def _build(
    config: WarmConfig,
    method: str,
    route: str,
    body: Sequence[bytes],
    headers: dict[str, str],
    timeout: float,
) -> Request:
    headers = {"Content-Type": "application/json", **headers}
    if config.api_key:
        headers["Authorization"] = f"Bearer {config.api_key}"
    return Request(method, route, headers, body, timeout)


def _is_misconfigured(error: BaseException | None) -> bool:
    """A proxy that refuses, a certificate that is not trusted, or https to a port without TLS."""
    if isinstance(error, httpx.ProxyError):
        return str(error).startswith("4")  # its status
    while error is not None:
        if isinstance(error, ssl.SSLCertVerificationError):
            return True
        if isinstance(error, ssl.SSLError) and getattr(error, "reason", None) == "WRONG_VERSION_NUMBER":
            return True
        error = error.__cause__ or error.__context__
    return False


def _unreachable(config: WarmConfig, error: httpx.RequestError) -> WarmError:
    remedy = "check the url, and that the CrewMemory is Ready"
    if isinstance(error, httpx.ProxyError):
        remedy = "add the server's host to NO_PROXY"
    elif _is_misconfigured(error):
        remedy = "take the url and ca_cert from the tenant's Secret"
    return WarmError(f"cannot reach warm-server at {config.url}: {error!r}; {remedy}")


def _refusal(response: Response) -> WarmError:
    try:
        problem = json.loads(response.content)["error"]
        message, code = problem["message"], problem["code"]
    except (ValueError, LookupError, TypeError):
        text = response.content.decode(errors="replace")
        message, code = f"not a reply of its API: {text[:200]!r}; check the url", None
    if remedy := _REMEDIES.get(code):
        message = f"{message}; {remedy}"
    return WarmError(f"warm-server returned {response.status_code}: {message}", response.status_code, code)


def _retry_after(response: Response) -> float:
    return float(response.retry_after) if response.retry_after.isdecimal() else 0.0
