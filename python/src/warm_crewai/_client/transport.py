"""HTTP requests to the server, with retries."""

from __future__ import annotations

import json
import math
import random
import threading
import time
import uuid
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from dataclasses import replace
from http import HTTPStatus
from typing import Any

from warm_crewai._client import outages
from warm_crewai._client.config import MountedKey, WarmConfig
from warm_crewai._client.connections import Connections, NoReply, Request, Response, connections_for
from warm_crewai._client.origin import History, origin_headers
from warm_crewai._client.steps import Steps, off_the_loop, pause
from warm_crewai._client.tenant import with_keys
from warm_crewai._context import setting
from warm_crewai._errors import WarmError

_FIRST_DELAY = 0.1
_LONGEST_DELAY = 2.0
# A mesh or an ingress answers 502 and 504 while the pod behind it is unavailable.
_UNAVAILABLE_STATUSES = {408, 502, 503, 504}
_REMEDIES = {
    "unauthorized": "use the key that is now in the tenant's Secret",
    "tenant_forbidden": "take the key and the tenant id from the same Secret",
    "quota_exceeded": "delete records, or have the tenant's quota raised",
}
# Its own, so as not to disturb a program that has seeded the shared one.
_jitter = random.SystemRandom()
_stop: ContextVar[threading.Event | None] = ContextVar("warm_crewai_stop", default=None)


def retrying_until(stop: threading.Event) -> AbstractContextManager[None]:
    """Once `stop` is set, requests from this block and from its threads are not tried again."""
    return setting(_stop, stop)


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

    def get(self, route: str, max_wait: float = math.inf) -> Steps[Any]:
        """`max_wait` caps the config's `timeout` and `retry_for`."""
        return self._request(route, None, {}, max_wait)

    def read(self, route: str, body: bytes) -> Steps[Any]:
        return self._request(route, body, {})

    def write(
        self, route: str, body: bytes, history: History | None = None, user: str | None = None
    ) -> Steps[Any]:
        """Takes effect once, however often it has to be sent, and belongs to the current run.

        `user` is the one whose documents it changes. A run is never told of any other, since
        `forget_user` would not look for that name here.
        """
        headers = {"Idempotency-Key": uuid.uuid4().hex, **origin_headers(history, user)}
        return self._request(route, body, headers)

    def attempt(self, route: str, body: bytes, max_wait: float) -> Steps[None]:
        """For a request that may be lost or repeated. It is not retried, and its failure begins no outage."""
        config = self.config
        timeout = min(config.timeout, max_wait)
        try:
            response = yield from self._send(config, route, body, {}, timeout)
        except NoReply as error:
            if not error.was_dropped:
                raise
            # A kept connection may have been closed meanwhile.
            response = yield from self._send(config, route, body, {}, timeout)
        if response.status != HTTPStatus.OK:
            raise _refusal(response)

    def _request(
        self, route: str, body: bytes | None, headers: dict[str, str], max_wait: float = math.inf
    ) -> Steps[Any]:
        config = self.config
        place = config.url, self.tenant_id
        own_deadline = time.monotonic() + min(config.retry_for, max_wait)
        deadline = min(own_deadline, outages.began(place) + config.retry_for)
        delay, may_be_stale = _FIRST_DELAY, True
        while True:
            config, attempted, asked_wait = self._config, time.monotonic(), 0.0
            timeout = min(config.timeout, max_wait)
            if deadline < own_deadline or not may_be_stale:
                timeout = min(timeout, max(deadline - attempted, _LONGEST_DELAY))
            try:
                response = yield from self._send(config, route, body, headers, timeout)
            except NoReply as error:
                if error.is_final:
                    raise
                failure: WarmError = error
                was_dropped = error.was_dropped
            else:
                with suppress(TypeError, ValueError):
                    if response.status == HTTPStatus.OK:
                        outages.note_reply(place)
                        return _Reply(json.loads(response.content))
                failure, asked_wait = _refusal(response), response.retry_after
                # A proxy may have sent 408 before the request, as it closed the connection for being idle.
                was_dropped = failure.status == HTTPStatus.REQUEST_TIMEOUT
            # A kept connection that was closed meanwhile says nothing of the server's health.
            if may_be_stale and was_dropped:
                may_be_stale = False
                continue
            if failure.status is None or failure.status in _UNAVAILABLE_STATUSES:
                outages.note_failure(place, attempted, failure.status)
                deadline = min(own_deadline, outages.began(place) + config.retry_for)
            else:
                outages.note_reply(place)
                if failure.status == HTTPStatus.UNAUTHORIZED and self._reread_key(config):
                    continue
                if failure.status != HTTPStatus.TOO_MANY_REQUESTS or failure.code == "quota_exceeded":
                    raise failure
                deadline = own_deadline
            may_be_stale = False
            remaining = deadline - time.monotonic()
            if remaining <= asked_wait or ((stop := _stop.get()) and stop.is_set()):
                raise failure
            yield pause(min(asked_wait + delay * _jitter.uniform(0.5, 1), remaining))
            delay = min(2 * delay, _LONGEST_DELAY)

    def _send(
        self, config: WarmConfig, route: str, body: bytes | None, headers: dict[str, str], timeout: float
    ) -> Steps[Response]:
        """The headers need no escaping: WarmConfig refuses a key or a tenant that is not printable ASCII."""
        headers = {"Content-Type": "application/json", **headers}
        if config.api_key:
            headers["Authorization"] = f"Bearer {config.api_key}"
        if self.tenant_id:
            headers["X-Tenant-ID"] = self.tenant_id
        self._connections = connections = connections_for(config)
        request = Request(route, headers, body, timeout)
        response: Response = yield off_the_loop(lambda: connections.send(request))
        return response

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


def refusal(message: str, status: int | None, code: str | None) -> WarmError:
    """The server's own words, with the remedy."""
    remedy = _REMEDIES.get(code or "")
    return WarmError(f"{message}; {remedy}" if remedy else message, status, code)


def _refusal(response: Response) -> WarmError:
    try:
        problem = json.loads(response.content)["error"]
        message, code = problem["message"], problem["code"]
    except (ValueError, LookupError, TypeError):
        text = response.content.decode(errors="replace")
        message, code = f"not a reply of its API: {text[:200]!r}; check the url", None
    return refusal(f"warm-server returned {response.status}: {message}", response.status, code)
