"""Says what a crew in this environment would connect to, and whether each part works."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import crewai

from warm_crewai._client.config import SECRET_FIELDS, WarmConfig
from warm_crewai._client.server import Server
from warm_crewai._client.steps import run
from warm_crewai._client.tenant import address
from warm_crewai._crewai.hooks import check_compatibility
from warm_crewai._errors import DimensionError, WarmError
from warm_crewai._install import CHECK_SECONDS
from warm_crewai._storage.default_embedder import default_embedder
from warm_crewai._storage.embedder import Embedder
from warm_crewai._storage.memory import MemoryStore
from warm_crewai._storage.models import ModelCheck
from warm_crewai._storage.views import EVERYONES

OK, NOTE, FAILED, SKIPPED = "ok", "note", "FAILED", "skipped"
_TENANT_PARTS = "server", "TLS", "key", "quota", "embedder"
_KEY_REFUSALS = "unauthorized", "forbidden", "tenant_forbidden", "invalid_tenant"
# The package's errors name the fields of a WarmConfig, and the reader has a Secret.
_FIELDS = re.compile(r"(?<![\w/.'-])(url|api_key|tenant_id|ca_cert|input_dim)(?![\w/'-])")


class Finding(NamedTuple):
    part: str
    verdict: str
    detail: str


def findings(collection: str | None) -> Iterator[Finding]:
    """One for each part. A part that rests on a failed one is skipped."""
    left, failed = list(_TENANT_PARTS), ""
    yield _run_check("CrewAI", _crewai)
    for finding in _check_tenant(collection):
        yield finding
        left = [each for each in left if each != finding.part]
        failed = finding.part if finding.verdict == FAILED else failed
    yield from (Finding(part, SKIPPED, f"needs the {failed} check to pass") for part in left)


def _check_tenant(collection: str | None) -> Iterator[Finding]:
    try:
        config = replace(WarmConfig.from_env(), collection=collection, retry_for=CHECK_SECONDS)
    except WarmError as error:
        yield Finding("Secret", FAILED, _with_variable_names(error))
        return
    directory = os.environ.get("WARM_BINDING_DIR")
    yield Finding("Secret", OK, f"the files in {directory}" if directory else "the WARM_* variables")
    store = MemoryStore(config)
    try:
        for finding in _check_server(config, store):
            yield finding._replace(detail=_without_keys(finding.detail, config))
    finally:
        store.close()


def _check_server(config: WarmConfig, store: MemoryStore) -> Iterator[Finding]:
    try:
        server = run(store.documents.server(max_wait=CHECK_SECONDS))
    except WarmError as error:
        yield from _not_connected(config, error)
        return
    yield Finding("server", OK, f"{config.url}, {server.dimension} dimensions")
    yield _tls(config)
    key = _key(server)
    yield key
    if key.verdict == FAILED:
        return
    yield _run_check("quota", lambda: _quota(store, server))
    yield _run_check("embedder", lambda: _embedder(store, server))


def _without_keys(text: str, config: WarmConfig) -> str:
    """Whatever answers at a wrong URL may quote the request, and its reply is shown."""
    for key in filter(None, (getattr(config, name) for name in SECRET_FIELDS)):
        text = text.replace(key, "[key]")
    return text


def _with_variable_names(error: WarmError) -> str:
    return _FIELDS.sub(lambda field: f"WARM_{field[0].upper()}", str(error))


def _run_check(part: str, check: Callable[[], tuple[str, str]]) -> Finding:
    try:
        return Finding(part, *check())
    except WarmError as error:
        return Finding(part, FAILED, str(error))


def _crewai() -> tuple[str, str]:
    check_compatibility()
    return OK, f"{crewai.__version__}, which this warm-crewai fits"


def _not_connected(config: WarmConfig, error: WarmError) -> Iterator[Finding]:
    cause = _with_variable_names(error)
    if error.code in _KEY_REFUSALS:
        yield from (Finding("server", OK, config.url), _tls(config), Finding("key", FAILED, cause))
    elif "ca_cert" in str(error):
        # Without TLS there is no telling who answered, if anyone did.
        yield Finding("server", SKIPPED, f"{config.url}; needs the TLS check to pass")
        yield Finding(
            "TLS", FAILED, cause if config.ca_cert else f"WARM_CA_CERT is missing or empty; {cause}"
        )
    else:
        yield Finding(
            "server", FAILED, cause if config.url in cause else f"{cause} (WARM_URL is {config.url})"
        )


def _tls(config: WarmConfig) -> Finding:
    if config.url.lower().startswith("http://"):
        return Finding("TLS", NOTE, "none: the key and all text are sent in the clear")
    return Finding("TLS", OK, "verified with " + ("WARM_CA_CERT" if config.ca_cert else "the system's roots"))


def _key(server: Server) -> Finding:
    if server.scopes is None:
        return Finding("key", NOTE, f"tenant {server.tenant}; this server is too old to tell its rights")
    detail = f"tenant {server.tenant}, rights: {', '.join(server.scopes) or 'none'}"
    if "read" not in server.scopes:
        return Finding("key", FAILED, f"{detail}; a crew needs to read")
    if server.is_read_only:
        return Finding("key", NOTE, f"{detail}; read-only, so crews will recall but not save")
    return Finding("key", OK, detail)


def _quota(store: MemoryStore, server: Server) -> tuple[str, str]:
    stats: Any = run(store.documents.stats())
    quota = stats["quota"]
    used = {"records": stats["documents"] + stats["notes"], "bytes": stats["usedBytes"]}
    parts = [
        f"{unit}: {n:,}" + (f" of {quota[unit]:,}" if quota.get(unit) else "") for unit, n in used.items()
    ]
    if rate := quota.get("requests_per_second"):
        parts.append(f"requests a second: up to {rate:g}")
    detail = "; ".join(parts if any(quota.values()) else [*parts, "no limit"])
    if refused := stats.get("writes_refused"):
        return (
            NOTE if server.is_read_only else FAILED,
            f"{detail}; no save would succeed: {refused['message']}",
        )
    return OK, detail


def _embedder(store: MemoryStore, server: Server) -> tuple[str, str]:
    """Only the tenant's can be tried. One that a crew names in its code is tried when the crew starts."""
    config = replace(store.config, tenant_id=server.tenant, input_dim=server.dimension)
    is_named = bool(config.embedder_provider and config.embedder_model)
    name = f"{config.embedder_provider} {config.embedder_model}" if is_named else "CrewAI's default"
    own = f"the Secret names none, so each crew must bring one of {server.dimension} dimensions"
    documents = store.documents.through(EVERYONES)
    run(documents.check_mask())
    try:
        run(
            ModelCheck(documents, address(config), is_strict=True).mark_for(
                Embedder(default_embedder(config)), None
            )
        )
    except WarmError as error:
        if is_named and isinstance(error, DimensionError):
            mismatch = f"{name} gives {error.new_dim} dimensions, but the server takes {error.stored_dim}"
            return FAILED, f"{mismatch}; name the model that the CrewMemory was made for"
        if is_named:
            return FAILED, f"{name}: {error}"
        return NOTE, own if isinstance(error, DimensionError) else f"{own}, or make {name} work: {error}"
    return OK, f"{name} gives {server.dimension} dimensions, and fits the stored memories"
