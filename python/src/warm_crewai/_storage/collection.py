"""The documents of one collection, with no knowledge of CrewAI."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Any, TypeVar

from warm_crewai._client.config import WarmConfig
from warm_crewai._client.encoding import encode, strict, with_base64, with_items
from warm_crewai._client.origin import History
from warm_crewai._client.server import Server
from warm_crewai._client.steps import Steps, off_the_loop, run
from warm_crewai._client.transport import Transport, refusal
from warm_crewai._errors import WarmError
from warm_crewai._storage.documents import (
    ID,
    MASK,
    Document,
    encoded,
    in_batches,
    received,
    wire_id,
)
from warm_crewai._storage.embedder import SAME_MODEL_COSINE, Embedder, cosine
from warm_crewai._storage.filters import MAX_ITEMS, Filter, all_of, among, groups, has
from warm_crewai._storage.ranking import Hit, Query, clamped, followed_by, warn_once_of_old_server
from warm_crewai._storage.vectors import Codec, Vector, codec_for
from warm_crewai._storage.views import View

T = TypeVar("T")

_WHOLE: dict[str, Any] = {"include": ["text", "vector"], "vector_encoding": "base64"}
# Enough that one odd record does not decide, and few enough for one call of any embedder.
_SAMPLES = 8
# The longest that a touch holds up its recall.
_TOUCH_SECONDS = 2.0

Masks = set[str | None]


@dataclass(frozen=True)
class Summary:
    count: int
    values: dict[str, dict[Any, int]]
    """For each key, how many documents have each value."""
    extents: dict[str, tuple[Any, Any]]
    children: list[str]
    """The segments that follow a parent, if they were asked for."""


@dataclass(frozen=True)
class Unchanged:
    """These documents still exist, and the filter still selects each."""

    ids: Sequence[str]
    where: Filter


class Collection:
    """Sees only the documents that `kind` selects. Where `ids` is None, it selects among all.

    With no `view`, each request has that of the current user. `history` is the default of its writes.
    """

    def __init__(
        self,
        config: WarmConfig,
        name: str | None,
        kind: Filter,
        embedder: Embedder | None,
        server: Server | None = None,
        view: View | None = None,
        history: History | None = None,
    ) -> None:
        self._transport = Transport(config)
        self._config = config
        self._name = name or ""
        self._kind = kind
        self._embedder = embedder
        self._server = server
        self._view = view
        self._history = history
        self._codec: Codec | None = None
        self._known_masks: Masks | None = None

    def __deepcopy__(self, memo: dict[int, object]) -> Collection:
        return self.through(self._view)

    def __reduce__(self) -> tuple[type[Collection], tuple[object, ...]]:
        config = self._config
        # The pickle has no key, so it must name the tenant that the key stood for.
        if config.api_key and not config.tenant_id:
            config = replace(config, tenant_id=run(self.server()).tenant)
        return Collection, (config, self._name, self._kind, self._embedder, None, self._view, self._history)

    def through(self, view: View | None) -> Collection:
        copy = Collection(
            self._config, self._name, self._kind, self._embedder, self._server, view, self._history
        )
        copy._transport = deepcopy(self._transport)
        return copy

    def view(self) -> View:
        return self._view or View.current()

    def writable(self) -> Filter:
        return self.view().writable(self._name)

    def close(self) -> None:
        self._transport.close()

    def server(self, max_wait: float = math.inf) -> Steps[Server]:
        """Asking proves that the server answers, accepts the key and has the expected dimension."""
        if self._server is None:
            self._server = Server.from_info(self._config, (yield from self._transport.get("info", max_wait)))
            self._transport.tenant_id = self._server.tenant
        return self._server

    def is_known_read_only(self) -> bool:
        """Makes no request, so it is False until the server has been asked."""
        return self._server is not None and self._server.is_read_only

    def stats(self) -> Steps[Any]:
        """The size and quota of the whole tenant."""
        return self._transport.get("stats")

    def check_writable(self) -> Steps[None]:
        """Raise if the server would refuse one more document."""
        if refused := (yield from self.stats()).get("writes_refused"):
            is_quota = refused["code"] == "quota_exceeded"
            status = HTTPStatus.TOO_MANY_REQUESTS if is_quota else HTTPStatus.INSUFFICIENT_STORAGE
            raise refusal(refused["message"], status.value, refused["code"])

    def codec(self) -> Steps[Codec]:
        if self._codec is None:
            dimension, key = (yield from self.server()).dimension, self._transport.config.zero_trust_key
            self._codec = (
                (yield off_the_loop(lambda: codec_for(dimension, key))) if key else codec_for(dimension, None)
            )
        return self._codec

    def summarise(
        self, where: Filter, values: Sequence[str] = (), extents: Sequence[str] = (), **more: object
    ) -> Steps[Summary]:
        reply = yield from self._read(
            "documents/aggregate", where, value_counts=values, min_max=extents, **more
        )
        return Summary(
            reply["count"],
            {key: {each["value"]: each["count"] for each in reply["value_counts"][key]} for key in values},
            {key: (reply["min_max"][key]["min"], reply["min_max"][key]["max"]) for key in extents},
            reply.get("children", []),
        )

    def summarise_paths(
        self, where: Filter, key: str, parent: str, values: Sequence[str] = (), extents: Sequence[str] = ()
    ) -> Steps[tuple[Summary, Iterable[str]]]:
        """Also return paths under a key, with at least one in or below each of the parent's children."""
        if "children" in (yield from self.server()).capabilities:
            try:
                wanted = {"key": key, "parent": parent}
                summary = yield from self.summarise(where, values, extents, children=wanted)
                return summary, [f"{parent}/{child}" for child in summary.children]
            except WarmError as error:
                # During an upgrade, an older replica may answer, which does not know the field.
                if error.code != "invalid_json":
                    raise
        summary = yield from self.summarise(where, [key, *values], extents)
        return summary, summary.values[key]

    def list_metadata(self, where: Filter, ids: Sequence[str] | None = None) -> Steps[list[Document]]:
        """List documents without their text and vectors."""
        return [received(each) for each in (yield from self._list_all(where, ids))]

    def fetch(self, where: Filter, ids: Sequence[str]) -> Steps[list[Document]]:
        listed = yield from self._list_all(where, ids, **_WHOLE)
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
            yield from self._check_masks_of(hits)
            scores = [scale(clamped(match["score"])) for match in matches]
            kept = [(hit, score) for hit, score in zip(hits, scores, strict=True) if score >= least]
            for hit, score in kept:
                best.setdefault(hit.id, (hit, score))
            if len(kept) < top_k:
                break
            query["after"] = {"score": matches[-1]["score"], "id": matches[-1]["id"]}
        return list(best.values())

    def is_hybrid(self) -> Steps[bool]:
        """Whether the config asks for hybrid ranking, and the server has it."""
        if self._config.ranking != "hybrid":
            return False
        if "recall" not in (yield from self.server()).capabilities:
            warn_once_of_old_server(self._config.url)
            return False
        return True

    def ranked(
        self, query: Query, where: Filter, limit: int, min_cosine: float = -1.0, **options: object
    ) -> Steps[list[Hit] | None]:
        """Return the best documents by words and vector, or None if the replica that answers is too old.

        The route has no pages, so what does not fit in one reply follows by its vector alone.
        """
        if min_cosine > -1:
            options["min_cosine"] = min_cosine
        request = {"query": query.words, "filter": self._within(where), **options}
        vector = (yield from self.codec()).encode(query.vector)
        top_k, hits = min(limit, (yield from self.server()).max_fetch), []
        while top_k > 0:
            try:
                body = with_base64(request | {"top_k": top_k}, "query_vector", vector)
                hits = list(map(Hit.of, (yield from self._transport.read("recall", body))["hits"]))
                break
            except WarmError as error:
                if error.status == HTTPStatus.NOT_FOUND:
                    warn_once_of_old_server(self._config.url)
                    return None
                if error.status != HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
                    raise
                top_k //= 2
        yield from self._check_masks_of([hit.document for hit in hits])
        if not hits and min_cosine > -1:
            # Under another mask every cosine is poor, so no hit would come back to show it.
            self._known_masks = None
            yield from self.check_mask()
        if len(hits) == top_k < limit:
            hits = followed_by(hits, (yield from self.nearest(query.vector, where, limit, float, min_cosine)))
        return hits[:limit]

    def write(
        self,
        puts: Sequence[Document],
        deletes: Sequence[str] = (),
        unchanged: Unchanged | None = None,
        history: History | None = None,
    ) -> Steps[None]:
        """Put and delete in one write, which fails with `document_missing` unless `unchanged` holds.

        What is too large for one request goes in several. The deletes come last, so that a failure
        part of the way loses nothing.
        """
        if not puts and not deletes:
            return
        codec, view = (yield from self.codec()), self.view()
        # Encoding all first means that a bad vector or value stops the call with nothing written.
        items = [encoded(document, self._name, codec, view.digest) for document in puts]
        masks = yield from self.check_mask()

        conditions: dict[str, Any] = {}
        if unchanged and unchanged.ids:
            conditions = {
                "require_ids": [wire_id(self._name, each, view.digest) for each in unchanged.ids],
                "require_filter": unchanged.where,
            }

        def send(batch: Sequence[bytes], is_last: bool) -> Steps[None]:
            deletion = {"delete": {"filter": self._own(among(ID, deletes))}} if deletes and is_last else {}
            body = with_items(conditions | deletion, "put", batch)
            yield from self._transport.write("documents/write", body, history or self._history, view.name)
            conditions.clear()  # the first batch has changed those documents itself

        yield from _halving(in_batches(items, (yield from self.server()).max_batch), send)
        self._known_masks = masks

    def delete(self, where: Filter, ids: Sequence[str] | None = None) -> Steps[int]:
        deleted = 0
        for each in _selections(where, ids):
            deleted += (yield from self._change("documents/delete", each))["deleted"]
        if not where and ids is None:
            self._known_masks = None
        return deleted

    def patch(
        self, ids: Sequence[str], values: dict[str, Any] | None = None, unset: Sequence[str] = ()
    ) -> Steps[None]:
        def send(group: Sequence[str], _: bool) -> Steps[Any]:
            return self._change("documents/patch", among(ID, group), set=values or {}, unset=unset)

        return _halving(groups(list(map(strict, ids))), send)

    def touch(self, ids: Sequence[str], key: str, timestamp: str) -> Steps[None]:
        """Set a timestamp as cheaply as the server can, with one short attempt. A read-only key sets none."""
        server = yield from self.server(_TOUCH_SECONDS)
        if server.is_read_only:
            return
        wire_ids = self.view().wire_ids(self._name, ids)

        def send(group: Sequence[str], _: bool) -> Steps[None]:
            body = encode({"document_ids": group, "filter": self._within({}), "set": {key: timestamp}})
            if "touch" in server.capabilities:
                try:
                    return (yield from self._transport.attempt("documents/touch", body, _TOUCH_SECONDS))
                except WarmError as error:
                    # During an upgrade, the replica that answers may be an older one.
                    if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED):
                        raise
            return (yield from self._transport.attempt("documents/patch", body, _TOUCH_SECONDS))

        yield from _halving(groups(wire_ids), send)

    def was_embedded_by(
        self, embedder: Embedder, where: Filter, least: float = SAME_MODEL_COSINE
    ) -> Steps[bool | None]:
        """Embed a few of the selected documents again, and see whether most get their vectors.

        None means that they have no text or vector to judge by.
        """
        codec, server = (yield from self.codec()), (yield from self.server())
        listed = yield from self._pages(where, _SAMPLES, **_WHOLE)
        samples = [(each["text"], codec.decode(each["vector"])) for each in listed]
        samples = [(text, stored) for text, stored in samples if text.strip() and any(stored)]
        if not samples:
            return None
        vectors = yield from embedder.embed([text for text, _ in samples], server.dimension)
        same = [cosine(vector, stored) >= least for vector, (_, stored) in zip(vectors, samples, strict=True)]
        return 2 * sum(same) >= len(same)

    def check_mask(self) -> Steps[Masks]:
        """Raise unless all documents are under our mask, and return the marks that say so.

        Vectors under two masks would rank at random, and raise nothing.
        """
        if known := self._known_masks:
            return known
        ours = (yield from self.codec()).mask_id
        summary = yield from self.summarise({}, [MASK])
        marked, accepted = summary.values[MASK], {ours}
        if marked.keys() - accepted:
            raise _wrong_mask()
        # WARM's clients mask without leaving a mark.
        if ours and summary.count > sum(marked.values()):
            if not (self._embedder and (yield from self.was_embedded_by(self._embedder, has(MASK, False)))):
                raise _wrong_mask(
                    "; if WARM masked them with this one, set config.embedder to their embedder"
                )
            accepted.add(None)
        # While the collection is empty, a client with another mask may yet write first.
        if summary.count:
            self._known_masks = accepted
        return accepted

    def _check_masks_of(self, documents: Sequence[Document]) -> Steps[None]:
        is_masking = documents and (yield from self.codec()).mask_id
        accepted = (yield from self.check_mask()) if is_masking else {None}
        if any(document.metadata.get(MASK) not in accepted for document in documents):
            raise _wrong_mask()

    def _unmasked(self, replies: list[Any]) -> Steps[list[Document]]:
        documents = []
        for reply in replies:
            documents.append(received(reply, (yield from self.codec()).decode(reply["vector"])))
        yield from self._check_masks_of(documents)
        return documents

    def _list_all(self, where: Filter, ids: Sequence[str] | None, **shape: Any) -> Steps[list[Any]]:
        listed = []
        for each in _selections(where, ids):
            listed += yield from self._pages(each, sys.maxsize, **shape)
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
        request = encode({"filter": self._own(where), **body})
        return (yield from self._transport.write(route, request, self._history, self.view().name))

    def _within(self, where: Filter) -> Filter:
        return all_of(self.view().readable(self._name), self._kind, where)

    def _own(self, where: Filter) -> Filter:
        return all_of(self.writable(), self._kind, where)


def _selections(where: Filter, ids: Sequence[str] | None) -> list[Filter]:
    if ids is None:
        return [where]
    # As a filter, an id that an LLM made up matches nothing, where `document_ids` might refuse it.
    return [all_of(where, among(ID, group)) for group in groups(sorted(set(map(strict, ids))))]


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
    return error.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE and items > 1


def _wrong_mask(hint: str = "") -> WarmError:
    return WarmError(
        "zero_trust_key is not the one that these records were saved with, so their neighbours would be "
        f"wrong; restore that key, or choose another collection{hint}",
        code="wrong_mask",
    )
