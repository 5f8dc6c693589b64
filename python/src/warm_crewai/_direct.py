"""Blocking requests with no proxy on the way. Through httpx, one takes longer than the search itself."""

from __future__ import annotations

import socket
import ssl
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse, RemoteDisconnected

import httpx

from warm_crewai._messages import Request, Response

MAX_IDLE_CONNECTIONS = 20
# Longer than most calls to an LLM, and shorter than the server's two minutes.
MAX_IDLE_SECONDS = 100.0
_WRITE_BYTES = 64 << 10


class DirectPool:
    """Fails with httpx's errors, so that its callers know one kind. It has no lock for a fork to inherit."""

    def __init__(self, api: httpx.URL, trust: ssl.SSLContext) -> None:
        self._trust = trust if api.scheme == "https" else None
        self._host, self._port = api.raw_host.decode(), api.port or (443 if self._trust else 80)
        self._authority, self._path = api.netloc.decode(), api.raw_path.decode()
        self._idle: deque[tuple[socket.socket, float]] = deque()

    def send(self, request: Request) -> Response:
        if idle := self._take_idle():
            response = self._exchange(idle, request)
            # A proxy may have sent this before the request, as it closed the connection for being idle.
            if response.status_code != HTTPStatus.REQUEST_TIMEOUT:
                return response
        return self._exchange(self._connect(request.connect_timeout), request)

    def _exchange(self, connection: socket.socket, request: Request) -> Response:
        try:
            self._write(connection, request)
            response, is_reusable = _read(connection)
        except BaseException as error:
            connection.close()
            if not isinstance(error, OSError | HTTPException):
                raise
            self.close()  # whatever ended this one has probably ended the others
            kind = httpx.ReadTimeout if isinstance(error, TimeoutError) else httpx.ReadError
            raise kind(str(error)) from error
        if is_reusable and len(self._idle) < MAX_IDLE_CONNECTIONS:
            self._idle.append((connection, time.monotonic()))
        else:
            connection.close()
        return response

    def close(self) -> None:
        while connection := self._take_idle():
            connection.close()

    def _take_idle(self) -> socket.socket | None:
        try:
            while True:
                connection, since = self._idle.pop()
                if time.monotonic() - since < MAX_IDLE_SECONDS:
                    return connection
                connection.close()
        except IndexError:
            return None

    def _connect(self, timeout: float) -> socket.socket:
        try:
            connection = socket.create_connection((self._host, self._port), timeout)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            if self._trust:
                return self._trust.wrap_socket(connection, server_hostname=self._host)
        except OSError as error:
            kind = httpx.ConnectTimeout if isinstance(error, TimeoutError) else httpx.ConnectError
            raise kind(str(error)) from error
        return connection

    def _write(self, connection: socket.socket, request: Request) -> None:
        """The headers need no escaping: WarmConfig refuses a key or a tenant that is not printable ASCII."""
        if connection.gettimeout() != request.timeout:
            connection.settimeout(request.timeout)
        headers = {"Host": self._authority, "Content-Length": sum(map(len, request.body)), **request.headers}
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        head = f"{request.method} {self._path}{request.route} HTTP/1.1\r\n{lines}\r\n".encode()
        # A server that stops reading may have said why.
        with suppress(ConnectionError, ssl.SSLEOFError):
            for piece in _gathered([head, *request.body]):
                connection.sendall(piece)


def _gathered(parts: list[bytes]) -> Iterator[bytes]:
    """A small request is one write, which wakes the server once. A large one has a timeout for each."""
    start = size = 0
    for end, part in enumerate(parts, 1):
        size += len(part)
        if size >= _WRITE_BYTES or end == len(parts):
            yield b"".join(parts[start:end])
            start, size = end, 0


def _read(connection: socket.socket) -> tuple[Response, bool]:
    """Return the response, and whether the connection can take another request."""
    with HTTPResponse(connection) as response:
        response.begin()
        content = response.read()
    # http.client takes the end of the stream for the end of the headers.
    if response.status == HTTPStatus.OK and not content and response.length is None:
        raise RemoteDisconnected("the reply was cut short")
    retry_after = response.headers.get("Retry-After", "")
    return Response(response.status, retry_after, content), not response.will_close
