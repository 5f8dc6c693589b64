"""A loopback proxy in front of a real server, which notes each request and fails when told to."""

import json
import ssl
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import httpx
import pytest

from records import record
from warm_crewai import WarmMemoryStorage

_FORWARDED = ["Content-Type", "Retry-After", "X-Request-Id"]


class Request(NamedTuple):
    route: str
    headers: object
    client_port: int
    body: bytes


class Proxy(ThreadingHTTPServer):
    """Each request takes the next of `faults`, if there is one.

    A fault is "drop request", "drop reply", "cut headers", "cut reply", a reply as (status, headers, body),
    a bare status, or a function, which is called as the request arrives and returns a fault or None.
    """

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests, self.statuses, self.faults = [], [], iter(())
        self.upstream = None
        self._open, self._changed = 0, threading.Condition()

    def before(self, config):
        """The config, by way of the proxy."""
        if self.upstream is None:
            trust = ssl.create_default_context(cadata=config.ca_cert)
            self.upstream = httpx.Client(base_url=config.url, verify=trust, timeout=60)
        return replace(config, url=f"http://127.0.0.1:{self.server_port}")

    def watch(self, *faults):
        """Forget the requests so far, and give the next ones these faults."""
        self.requests, self.statuses, self.faults = [], [], iter(faults)

    @property
    def routes(self):
        return [request.route for request in self.requests]

    def sent(self, header):
        return [request.headers[header] for request in self.requests]

    def loses_all_connections(self):
        with self._changed:
            return self._changed.wait_for(lambda: not self._open, timeout=10)

    def finish_request(self, request, client_address):
        self._count(1)
        try:
            super().finish_request(request, client_address)
        except ConnectionError:
            pass
        finally:
            self._count(-1)

    def _count(self, change):
        with self._changed:
            self._open += change
            self._changed.notify_all()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.requests.append(
            Request(self.path.removeprefix("/api/v1/"), self.headers, self.client_address[1], body)
        )
        fault = next(proxy.faults, None)
        if callable(fault):
            fault = fault()
        self.close_connection = isinstance(fault, str)
        if fault == "drop request":
            return
        if isinstance(fault, int):
            fault = fault, {}, b"<html>The proxy has no one to ask.</html>"
        status, headers, content = fault if isinstance(fault, tuple) else self._forward(body)
        proxy.statuses.append(status)
        if fault == "drop reply":
            return
        self.send_response(status)
        if fault == "cut headers":
            self.flush_headers()
            return
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content[:-1] if fault == "cut reply" else content)

    do_GET = do_POST

    def _forward(self, body):
        reply = self.server.upstream.request(
            self.command, self.path, headers=dict(self.headers), content=body
        )
        headers = {name: reply.headers[name] for name in _FORWARDED if name in reply.headers}
        return reply.status_code, headers, reply.content

    def log_message(self, *args):
        pass


def without_capability(server, config, capability):
    """A fault that answers `info` as an older server would."""
    info = server.request("GET", "info", config.tenant_id).json()
    info["capabilities"].remove(capability)
    return 200, {}, json.dumps(info).encode()


@pytest.fixture
def proxy():
    with Proxy() as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        yield proxy
        proxy.shutdown()
        if proxy.upstream:
            proxy.upstream.close()


@pytest.fixture
def proxied(proxy, server_2d):
    """A storage behind the proxy that is past its first checks, so a call makes only its own requests."""
    storage = WarmMemoryStorage(proxy.before(server_2d.new_tenant()))
    storage.save([record("first")])
    # A reset would make the next save check the mask again.
    storage.delete(record_ids=["first"])
    proxy.watch()
    yield storage
    storage.close()
