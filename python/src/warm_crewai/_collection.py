"""The documents of one collection, with no knowledge of CrewAI."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import httpx

from warm_crewai._config import WarmConfig
from warm_crewai._documents import COLLECTION, ID, Document, encoded, in_batches, received, wire_id
from warm_crewai._embedder import Embedder, same_vector
from warm_crewai._errors import WarmError
from warm_crewai._filters import MAX_ITEMS, Filter, all_of, among, groups
from warm_crewai._json import encode, with_base64, with_items
from warm_crewai._masks import Marks, MaskGuard
from warm_crewai._steps import Steps, off_the_loop, run
from warm_crewai._transport import Transport
from warm_crewai._vectors import Codec, Vector, codec_for

T = TypeVar("T")

_WHOLE: dict[str, Any] = {"include": ["text", "vector"], "vector_encoding": "base64"}


@dataclass(frozen=True)
class Server:
    tenant: str
    dimension: int
    max_fetch: int
    max_batch: int


@dataclass(frozen=True)
class Summary:
    count: int
    values: dict[str, dict[Any, int]]
    """For each key, how many documents have each value."""
    extents: dict[str, tuple[Any, Any]]


@dataclass(frozen=True)
class Unchanged:
    """These documents still exist, and the filter still selects each."""

    ids: Sequence[str]
    where: Filter


class Collection:
    """Sees only the documents that `kind` selects. Where `ids` is None, it selects among all."""

    def __init__(self, config: WarmConfig, name: str | None, kind: Filter, embedder: Embedder | None) -> None:
        self._transport = Transport(config)
        self._config = config
        self._name = name or ""
        self._kind = kind
        self._embedder = embedder
        self._server: Server | None = None
        self._codec: Codec | None = None
        self._masks = MaskGuard(embedder)

    def __deepcopy__(self, memo: dict[int, object]) -> Collection:
        copy = Collection(self._config, self._name, self._kind, self._embedder)
        copy._transport = deepcopy(self._transport)
        return copy

    def __reduce__(self) -> tuple[type[Collection], tuple[object, ...]]:
        config = self._config
        # The pickle has no key, so it must name the tenant that the key stood for.
        if config.api_key and not config.tenant_id:
            config = replace(config, tenant_id=run(self.server()).tenant)
        return Collection, (config, self._name, self._kind, self._embedder)

    def close(self) -> None:
        self._transport.close()

    def server(self, patience: float = math.inf) -> Steps[Server]:
        """Asking proves that the server answers, accepts the key and has the expected dimension."""
        if self._server is None:
            self._server = _server(self._config, (yield from self._transport.get("info", patience)))
            self._transport.tenant_id = self._server.tenant
        return self._server

    def codec(self) -> Steps[Codec]:
        if self._codec is None:
            dimension, key = (yield from self.server()).dimension, self._transport.config.zero_trust_key
            self._codec = (
                (yield off_the_loop(lambda: codec_for(dimension, key))) if key else codec_for(dimension, None)
            )
        return self._codec

    def summarise(
        self, where: Filter, values: Sequence[str] = (), extents: Sequence[str] = ()
    ) -> Steps[Summary]:
        reply = yield from self._read("documents/aggregate", where, value_counts=values, min_max=extents)
        return Summary(
            reply["count"],
            {key: {each["value"]: each["count"] for each in reply["value_counts"][key]} for key in values},
            {key: (reply["min_max"][key]["min"], reply["min_max"][key]["max"]) for key in extents},
        )

    def outlines(self, ids: Sequence[str] | None = None) -> Steps[list[Document]]:
        """List documents without their text and vectors."""
        return [received(each) for each in (yield from self._list_all(ids))]

    def fetch(self, ids: Sequence[str]) -> Steps[list[Document]]:
        listed = yield from self._list_all(ids, **_WHOLE)
        return (yield from self._unmasked(listed))

    def latest(self, where: Filter, key: str, limit: int, offset: int) -> Steps[list[Document]]:
        """List whole documents in descending order of a key, with ties in id order."""
        listed = yield from self._pages(where, limit, offset, sort={"key": key, "order": "desc"}, **_WHOLE)
        return (yield from self._unmasked(listed))

    def nearest(
        self, vector: Vector, where: Filter, limit: int, scale: Callable[[float], float], least: float
    ) -> Steps[list[tuple[Document, float]]]:
        """Return the best documents, without their vectors, whose scaled cosine is at least `least`."""
        query_vector = (yield from self.codec()).encode(vector)
        query: dict[str, Any] = {"filter": self._within(where)}
        page_size = (yield from self.server()).max_fetch
        best: dict[str, tuple[Document, float]] = {}
        while len(best) < limit:
            top_k = min(page_size, limit - len(best))
            if limit > page_size:
                # A match that one page had missed would rank before the next, and be in none.
                query["index"] = "exact"
            body = with_base64(query | {"top_k": top_k}, "query_vector", query_vector)
            try:
                matches = (yield from self._transport.read("query", body))["matches"]
            except WarmError as error:
                if not _is_too_large(error, top_k):
                    raise
                page_size = top_k // 2
                continue
            # Hits under another mask rank at random, so even the poor ones must be seen to raise.
            hits = [received(match) for match in matches]
            yield from self._masks.check_read(self, hits)
            scores = [scale(max(-1.0, min(1.0, match["score"]))) for match in matches]
            kept = [(hit, score) for hit, score in zip(hits, scores, strict=True) if score >= least]
            for hit, score in kept:
                best.setdefault(hit.id, (hit, score))
            if len(kept) < top_k:
                break
            query["after"] = {"score": matches[-1]["score"], "id": matches[-1]["id"]}
        return list(best.values())

    def write(
        self, puts: Sequence[Document], deletes: Sequence[str] = (), unchanged: Unchanged | None = None
    ) -> Steps[None]:
        """Put and delete in one write, which fails with `document_missing` unless `unchanged` holds.

        What is too large for one request goes in several. The deletes come last, so that a failure
        part of the way loses nothing.
        """
        if not puts and not deletes:
            return
        codec = yield from self.codec()
        # Encoding all first means that a bad vector or value stops the call with nothing written.
        items = [encoded(document, self._name, codec) for document in puts]
        marks = yield from self.check_mask()

        terms: dict[str, Any] = {}
        if unchanged and unchanged.ids:
            terms = {
                "require_ids": [wire_id(self._name, each) for each in unchanged.ids],
                "require_filter": unchanged.where,
            }

        def send(batch: Sequence[bytes], is_last: bool) -> Steps[None]:
            deletion = {"delete": {"filter": self._within(among(ID, deletes))}} if deletes and is_last else {}
            yield from self._transport.write("documents/write", with_items(terms | deletion, "put", batch))
            terms.clear()  # the first batch has changed those documents itself

        yield from _halving(in_batches(items, (yield from self.server()).max_batch), send)
        self._masks.known = marks

    def delete(self, where: Filter, ids: Sequence[str] | None = None) -> Steps[int]:
        deleted = 0
        for each in _selections(where, ids):
            deleted += (yield from self._change("documents/delete", each))["deleted"]
        if not where and ids is None:
            self._masks.known = None
        return deleted

    def patch(
        self, ids: Sequence[str], values: dict[str, Any] | None = None, unset: Sequence[str] = ()
    ) -> Steps[None]:
        def send(group: Sequence[str], _: bool) -> Steps[Any]:
            return self._change("documents/patch", among(ID, group), set=values or {}, unset=unset)

        return _halving(groups(ids), send)

    def was_embedded_by(self, embedder: Embedder, where: Filter) -> Steps[bool]:
        """Embed one of the selected documents again, and see whether that gives its vector."""
        codec, server = (yield from self.codec()), (yield from self.server())
        for sample in (yield from self._pages(where, 10, **_WHOLE)):
            if sample["text"].strip() and any(stored := codec.decode(sample["vector"])):
                return same_vector((yield from embedder.embed([sample["text"]], server.dimension))[0], stored)
        return False

    def check_mask(self) -> Steps[Marks]:
        return self._masks.check(self)

    def _unmasked(self, replies: list[Any]) -> Steps[list[Document]]:
        documents = []
        for reply in replies:
            documents.append(received(reply, (yield from self.codec()).decode(reply["vector"])))
        yield from self._masks.check_read(self, documents)
        return documents

    def _list_all(self, ids: Sequence[str] | None, **shape: Any) -> Steps[list[Any]]:
        listed = []
        for where in _selections({}, ids):
            listed += yield from self._pages(where, sys.maxsize, **shape)
        return listed

    def _pages(self, where: Filter, limit: int, offset: int = 0, **shape: object) -> Steps[list[Any]]:
        listed: list[Any] = []
        cursor = ""
        while cursor is not None and len(listed) < limit:
            place = {"after": cursor} if cursor else {"offset": offset}
            size = min(limit - len(listed), MAX_ITEMS)
            page = yield from self._read("documents/list", where, limit=size, **place, **shape)
            listed += page["documents"]
            cursor = page["next_cursor"]
        return listed

    def _read(self, route: str, where: Filter, **body: object) -> Steps[Any]:
        return self._transport.read(route, encode({"filter": self._within(where), **body}))

    def _change(self, route: str, where: Filter, **body: object) -> Steps[Any]:
        yield from self.server()
        return (yield from self._transport.write(route, [encode({"filter": self._within(where), **body})]))

    def _within(self, where: Filter) -> Filter:
        return all_of({COLLECTION: self._name}, self._kind, where)


def _server(config: WarmConfig, info: Any) -> Server:
    dimension = info["input_dim"]
    if "tenant" not in info:
        raise WarmError(
            "warm-server is older than this package; set the CrewMemory's spec.image to a newer one"
        )
    if config.input_dim not in (None, dimension):
        raise WarmError(
            f"input_dim is {config.input_dim}, but the server has {dimension}; "
            "take the url and input_dim from the same Secret, or leave input_dim out"
        )
    max_fetch = min(info["max_top_k"], config.max_fetch)
    return Server(info["tenant"], dimension, max_fetch, info["limits"]["batch"])


def _selections(where: Filter, ids: Sequence[str] | None) -> list[Filter]:
    if ids is None:
        return [where]
    # As a filter, an id that an LLM made up matches nothing, where `document_ids` might refuse it.
    return [all_of(where, among(ID, group)) for group in groups(sorted(set(ids)))]


def _halving(batches: Iterable[Sequence[T]], send: Callable[[Sequence[T], bool], Steps[Any]]) -> Steps[None]:
    """Send each batch, in halves if the server has too little memory for it. `send` is told which is last."""
    waiting = list(batches)
    while waiting:
        batch = waiting.pop(0)
        try:
            yield from send(batch, not waiting)
        except WarmError as error:
            if not _is_too_large(error, len(batch)):
                raise
            waiting[:0] = batch[: len(batch) // 2], batch[len(batch) // 2 :]


def _is_too_large(error: WarmError, items: int) -> bool:
    return error.status == httpx.codes.REQUEST_ENTITY_TOO_LARGE and items > 1
