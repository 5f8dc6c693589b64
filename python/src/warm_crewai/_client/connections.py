"""Connections to a server, which all storages of a process share. libcurl does HTTP, TLS and proxies."""

from __future__ import annotations

import base64
import os
import re
import ssl
import sys
import weakref
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from io import BytesIO

import pycurl

from warm_crewai._client.config import WarmConfig
from warm_crewai._errors import WarmError

MAX_IDLE_CONNECTIONS = 20
# Longer than most calls to an LLM, and shorter than the server's two minutes.
MAX_IDLE_SECONDS = 100
# A pod that has gone may drop a connection attempt without a word.
_CONNECT_SECONDS = 5.0
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----([ \t\r\nA-Za-z0-9+/=]+)-----END CERTIFICATE-----")
_DROPPED = {
    pycurl.E_GOT_NOTHING,
    pycurl.E_PARTIAL_FILE,
    pycurl.E_RECV_ERROR,
    pycurl.E_SEND_ERROR,
    pycurl.E_FTP_WEIRD_SERVER_REPLY,  # also of HTTP, for headers that were cut short
}
_UNTRUSTED = {pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_SSL_CACERT_BADFILE}


@dataclass(slots=True)
class Request:
    route: str
    headers: dict[str, str] = field(repr=False)
    body: bytes | None = field(repr=False)
    """None makes it a GET."""
    timeout: float


@dataclass(slots=True)
class Response:
    status: int
    retry_after: float
    content: bytes = field(repr=False)


class NoReply(WarmError):
    """`is_final` means that trying again cannot help, and `was_dropped` that the connection ended early."""

    is_final = was_dropped = False


class Connections:
    """Closed once no storage or request holds them. Each handle keeps one connection, and has one user."""

    def __init__(self, url: str, ca_cert: str | None) -> None:
        self._url = url
        self._api = f"{url.rstrip('/').replace(' ', '%20')}/api/v1/"
        self._trusted = _certificates(ca_cert) if ca_cert else None
        self.idle: deque[pycurl.Curl] = deque()

    def send(self, request: Request) -> Response:
        try:
            handle = self.idle.pop()
        except IndexError:
            handle = self._new_handle()
        try:
            response = self._exchange(handle, request)
        except BaseException:
            handle.close()
            self.idle.clear()  # whatever ended this one has probably ended the others
            raise
        if len(self.idle) < MAX_IDLE_CONNECTIONS:
            self.idle.append(handle)
        return response

    def _new_handle(self) -> pycurl.Curl:
        handle = pycurl.Curl()
        handle.setopt(pycurl.NOSIGNAL, True)
        handle.setopt(pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1)
        handle.setopt(pycurl.MAXAGE_CONN, MAX_IDLE_SECONDS)
        # Python sees Ctrl-C only while it runs, so libcurl must call it now and then.
        handle.setopt(pycurl.NOPROGRESS, False)
        handle.setopt(pycurl.XFERINFOFUNCTION, lambda *_: None)
        system = ssl.get_default_verify_paths()
        if self._trusted:
            handle.setopt(pycurl.CAINFO_BLOB, self._trusted)
            handle.unsetopt(pycurl.CAPATH)
        else:
            # The wheel's libcurl does not know where this system keeps its roots, and Python does.
            for option, path in (pycurl.CAINFO, system.cafile), (pycurl.CAPATH, system.capath):
                if path:
                    handle.setopt(option, path)
        return handle

    def _exchange(self, handle: pycurl.Curl, request: Request) -> Response:
        content = BytesIO()
        # libcurl leaves out a header that ends at its colon, and sends "name;" as an empty one.
        headers = [f"{name}: {value}" if value else f"{name};" for name, value in request.headers.items()]
        headers.append("Expect:")  # saves a round trip before a large body
        # The timeout is for the whole exchange, so a large body gets more of it.
        seconds = request.timeout * (1 + len(request.body or b"") // (4 << 20))
        handle.setopt(pycurl.URL, (self._api + request.route).encode())
        handle.setopt(pycurl.HTTPHEADER, headers)
        handle.setopt(pycurl.WRITEDATA, content)
        handle.setopt(pycurl.TIMEOUT_MS, _milliseconds(seconds))
        handle.setopt(pycurl.CONNECTTIMEOUT_MS, _milliseconds(min(request.timeout, _CONNECT_SECONDS)))
        if request.body is None:
            handle.setopt(pycurl.HTTPGET, True)
        else:
            handle.setopt(pycurl.POSTFIELDS, request.body)
        try:
            handle.perform()
        except pycurl.error as error:
            if error.args[0] == pycurl.E_ABORTED_BY_CALLBACK:
                raise sys.last_value or error from None  # a signal handler's, which pycurl leaves there
            raise self._no_reply(
                int(error.args[0]), handle.errstr() or str(error), handle.getinfo(pycurl.HTTP_CONNECTCODE)
            ) from None
        # Or an idle handle would keep the last request and reply in memory.
        handle.setopt(pycurl.POSTFIELDS, b"")
        with content:
            status, body = handle.getinfo(pycurl.RESPONSE_CODE), content.getvalue()
        # libcurl takes the end of the stream for the end of the headers.
        if status == HTTPStatus.OK and not body and handle.getinfo(pycurl.CONTENT_LENGTH_DOWNLOAD_T) < 0:
            raise self._no_reply(pycurl.E_PARTIAL_FILE, "the reply was cut short", 0)
        return Response(status, handle.getinfo(pycurl.RETRY_AFTER), body)

    def _no_reply(self, code: int, message: str, proxy_status: int) -> NoReply:
        remedy = None
        if 400 <= proxy_status < 500 or "proxy scheme" in message:
            message, remedy = (
                f"cannot use the proxy variables: {message}",
                "add the server's host to NO_PROXY",
            )
        elif code in _UNTRUSTED or "wrong version number" in message:
            message = f"certificate verify failed: {message}" if code in _UNTRUSTED else message
            remedy = "take the url and ca_cert from the tenant's Secret"
        error = NoReply(
            f"cannot reach warm-server at {self._url}: {message}; "
            f"{remedy or 'check the url, and that the CrewMemory is Ready'}"
        )
        error.is_final, error.was_dropped = bool(remedy), code in _DROPPED
        return error


_shared: weakref.WeakValueDictionary[tuple[int, str, str | None], Connections] = weakref.WeakValueDictionary()
# Closing a parent's handle in a forked child would end the parent's TLS session, so the child keeps them.
_inherited: list[pycurl.Curl] = []


def connections_for(config: WarmConfig) -> Connections:
    # A forked child makes its own: on its parent's, it could read the replies to its parent's requests.
    key = os.getpid(), config.url, config.ca_cert
    return _shared.get(key) or _shared.setdefault(key, Connections(config.url, config.ca_cert))


def _keep_inherited_handles() -> None:
    for connections in list(_shared.values()):
        _inherited.extend(connections.idle)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_inherited_handles)


def _certificates(pem: str) -> bytes:
    """Take what Go takes from a PEM file: every sound certificate, whatever stands around it."""
    sound = []
    for body in _CERTIFICATE.findall(pem):
        with suppress(ssl.SSLError, ValueError):
            certificate = base64.b64decode(body)
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=certificate)
            sound.append(ssl.DER_cert_to_PEM_cert(certificate))
    if not sound:
        raise WarmError("ca_cert is not the PEM text of a certificate")
    return "".join(sound).encode()


def _milliseconds(seconds: float) -> int:
    """To libcurl, 0 means no limit."""
    return max(1, int(min(seconds * 1000, 2**31 - 1)))
