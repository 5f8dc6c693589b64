"""Connections to a server, which all storages of a process share. They hold no key."""

from __future__ import annotations

import asyncio
import os
import ssl
import weakref
from collections.abc import AsyncGenerator

import httpx

from warm_crewai._config import WarmConfig
from warm_crewai._errors import WarmError


class Connections:
    """Closed once no storage or request holds them."""

    def __init__(self, ca_cert: str | None) -> None:
        try:
            self._trust = ssl.create_default_context(cadata=ca_cert)
        except (ssl.SSLError, TypeError, ValueError) as error:
            raise WarmError(f"ca_cert is not the PEM text of a certificate: {error}") from None
        self._client = httpx.Client(verify=self._trust)
        weakref.finalize(self, _close, self._client, os.getpid())
        self._by_loop: _ByLoop = {}

    def send(self, request: httpx.Request) -> httpx.Response:
        return self._client.send(request)

    async def asend(self, request: httpx.Request) -> httpx.Response:
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            for other in list(self._by_loop):
                if other.is_closed():
                    self._by_loop.pop(other, None)
            client = httpx.AsyncClient(verify=self._trust)
            self._by_loop[loop] = client, (closer := _close_with_loop(client))
            await anext(closer)
        return await self._by_loop[loop][0].send(request)


# An async client works only in the loop that first used it.
_ByLoop = dict[asyncio.AbstractEventLoop, tuple[httpx.AsyncClient, AsyncGenerator[None, None]]]

_shared: weakref.WeakValueDictionary[tuple[int, str, str | None], Connections] = weakref.WeakValueDictionary()


def connections_for(config: WarmConfig) -> Connections:
    # A forked child makes its own: on its parent's, it could read the replies to its parent's requests.
    key = os.getpid(), config.url, config.ca_cert
    return _shared.get(key) or _shared.setdefault(key, Connections(config.ca_cert))


def _close(client: httpx.Client, owner: int) -> None:
    # In a forked child, the client's lock may be held by a thread that did not come along.
    if os.getpid() == owner:
        client.close()


async def _close_with_loop(client: httpx.AsyncClient) -> AsyncGenerator[None, None]:
    """A loop has no shutdown hook, but it does finish its open generators."""
    try:
        yield
    finally:
        await client.aclose()
