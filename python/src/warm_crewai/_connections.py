"""Connections to a server, which all storages of a process share. They hold no key."""

from __future__ import annotations

import asyncio
import os
import ssl
import urllib.request
import weakref
from collections.abc import AsyncGenerator

import httpx

from warm_crewai._config import WarmConfig
from warm_crewai._direct import MAX_IDLE_CONNECTIONS, MAX_IDLE_SECONDS, DirectPool
from warm_crewai._errors import WarmError
from warm_crewai._messages import Request, Response

_LIMITS = httpx.Limits(
    max_connections=100, max_keepalive_connections=MAX_IDLE_CONNECTIONS, keepalive_expiry=MAX_IDLE_SECONDS
)


class Connections:
    """Closed once no storage or request holds them."""

    def __init__(self, url: str, ca_cert: str | None) -> None:
        self._api = f"{url.rstrip('/')}/api/v1/"
        try:
            self._trust = ssl.create_default_context(cadata=ca_cert)
        except (ssl.SSLError, TypeError, ValueError) as error:
            raise WarmError(f"ca_cert is not the PEM text of a certificate: {error}") from None
        # The CA may be an intermediate, which Python trusts by itself only from 3.13.
        self._trust.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        try:
            self._client = httpx.Client(verify=self._trust, limits=_LIMITS)
        except (ImportError, ValueError, httpx.InvalidURL) as error:
            raise WarmError(
                f"cannot use the proxy variables, such as ALL_PROXY and NO_PROXY: {error}"
            ) from None
        api = httpx.URL(self._api)
        self._direct = None if _may_be_proxied(api) else DirectPool(api, self._trust)
        weakref.finalize(self, _close, self._direct or self._client, os.getpid())
        self._by_loop: _ByLoop = {}
        self._sending: set[asyncio.Task[Response]] = set()

    def send(self, request: Request) -> Response:
        if self._direct:
            return self._direct.send(request)
        return _from_httpx(self._client.send(self._to_httpx(request)))

    async def asend(self, request: Request) -> Response:
        # httpx can strand a connection if it is cancelled, until its pool has none left. So the caller
        # leaves, and the request runs on to its reply or its timeout.
        self._sending.add(task := asyncio.create_task(self._asend(request)))
        task.add_done_callback(self._forget)
        return await asyncio.shield(task)

    def _forget(self, task: asyncio.Task[Response]) -> None:
        self._sending.discard(task)
        if not task.cancelled():
            task.exception()  # or asyncio would log the failure of a call that nobody waits for

    async def _asend(self, request: Request) -> Response:
        loop = asyncio.get_running_loop()
        if (held := self._by_loop.get(loop)) is None:
            for other in list(self._by_loop):
                if not other.is_running():
                    self._by_loop.pop(other, None)
            client = httpx.AsyncClient(verify=self._trust, limits=_LIMITS)
            held = self._by_loop[loop] = client, _close_with_loop(client)
            await anext(held[1])
        return _from_httpx(await held[0].send(self._to_httpx(request)))

    def _to_httpx(self, request: Request) -> httpx.Request:
        timeouts = httpx.Timeout(request.timeout, connect=request.connect_timeout).as_dict()
        return httpx.Request(
            request.method,
            self._api + request.route,
            headers=request.headers,
            content=b"".join(request.body),
            extensions={"timeout": timeouts},
        )


# An async client works only in the loop that first used it.
_ByLoop = dict[asyncio.AbstractEventLoop, tuple[httpx.AsyncClient, AsyncGenerator[None, None]]]

_shared: weakref.WeakValueDictionary[tuple[int, str, str | None], Connections] = weakref.WeakValueDictionary()


def connections_for(config: WarmConfig) -> Connections:
    # A forked child makes its own: on its parent's, it could read the replies to its parent's requests.
    key = os.getpid(), config.url, config.ca_cert
    return _shared.get(key) or _shared.setdefault(key, Connections(config.url, config.ca_cert))


def _may_be_proxied(url: httpx.URL) -> bool:
    proxies = urllib.request.getproxies()
    has_proxy = bool(proxies.get(url.scheme) or proxies.get("all"))
    return has_proxy and not urllib.request.proxy_bypass(url.netloc.decode())


def _from_httpx(response: httpx.Response) -> Response:
    return Response(response.status_code, response.headers.get("Retry-After", ""), response.content)


def _close(client: httpx.Client | DirectPool, owner: int) -> None:
    # In a forked child, the client's lock may be held by a thread that did not come along.
    if os.getpid() == owner:
        client.close()


async def _close_with_loop(client: httpx.AsyncClient) -> AsyncGenerator[None, None]:
    """A loop has no shutdown hook, but it does finish its open generators."""
    try:
        yield
    finally:
        await client.aclose()
