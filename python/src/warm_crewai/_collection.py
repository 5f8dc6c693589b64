"""The documents of one collection, with no knowledge of CrewAI.

The server has no collections. As in WARM's clients, a document's id begins with its collection,
and its metadata holds the collection and the record's own id.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from warm_crewai._config import WarmConfig
from warm_crewai._errors import DimensionError, WarmError, logged
from warm_crewai._transport import Transport, encode

Filter = dict[str, Any]

_ID = "_warm_id"
_COLLECTION = "_warm_collection"

# The server takes 1,000 documents or ids, and 32 MiB, in one request.
_MAX_ITEMS = 1000
_MAX_BATCH_BYTES = 30 << 20


@dataclass(frozen=True)
class Document:
    id: str
    metadata: dict[str, Any]
    text: str = ""
    vector: list[float] | None = None


@dataclass(frozen=True)
class Limits:
    dimension: int
    max_fetch: int


class Collection:
    """Methods that take `ids` select among all documents when it is None."""

    def __init__(self, config: WarmConfig) -> None:
        self._config = config
        self._transport = Transport(config)

    def close(self) -> None:
        self._transport.close()

    @cached_property
    def limits(self) -> Limits:
        """The server's limits. Asking proves that it answers and accepts the key."""
        info = self._transport.request("GET", "/api/v1/info")
        if self._config.input_dim not in (None, info["input_dim"]):
            mismatch = f"input_dim is {self._config.input_dim}, but the server has {info['input_dim']}"
            raise logged(WarmError(mismatch))
        return Limits(info["input_dim"], min(info["max_top_k"], self._config.max_fetch))

    def put(self, documents: Sequence[Document]) -> None:
        # Encoding all first means that a bad vector or value stops the call with nothing written.
        encoded = [
            encode(
                {
                    "id": self._wire_id(document.id),
                    "text": document.text,
                    "metadata": {**document.metadata, **self._within({_ID: document.id})},
                    "vector": self._checked(document.vector or [0.0] * self.limits.dimension),
                }
            )
            for document in documents
        ]
        for batch in _batches(encoded):
            self._transport.request("POST", "/api/v1/documents/batch", b"[" + b",".join(batch) + b"]")

    def count(self, where: Filter) -> int:
        return int(self._post("/api/v1/documents/list", filter=self._within(where), limit=1)["count"])

    def scan(
        self, where: Filter, ids: Sequence[str] | None = None, whole: bool = False
    ) -> Iterator[Document]:
        """Yield every selected document; with text and vector only if `whole`."""
        for selection in self._selections(where, ids):
            cursor = ""
            while cursor is not None:
                page = self._post(
                    "/api/v1/documents/list",
                    filter=selection,
                    after=cursor,
                    limit=_MAX_ITEMS,
                    include=["text", "vector"] if whole else [],
                )
                yield from map(_document, page["documents"])
                cursor = page["next_cursor"]

    def delete(self, where: Filter, ids: Sequence[str] | None = None) -> int:
        selections = self._selections(where, ids)
        return sum(self._post("/api/v1/documents/delete", filter=each)["deleted"] for each in selections)

    def nearest(
        self, vector: Sequence[float], limit: int, where: Filter, ids: Sequence[str] | None = None
    ) -> list[tuple[Document, float]]:
        """Return the best `limit` documents with their cosines, even past `max_fetch`."""
        query, max_fetch, group_size = self._checked(vector), self.limits.max_fetch, _MAX_ITEMS
        if limit > max_fetch:
            # No one reply holds that many, so rank everything in groups that each fit in one.
            ids, group_size = [document.id for document in self.scan(where, ids)], min(max_fetch, _MAX_ITEMS)
        matches: list[dict[str, Any]] = []
        for selection in self._selections(where, ids, group_size):
            top_k = min(limit, max_fetch)
            matches += self._post("/api/v1/query", query_vector=query, top_k=top_k, filter=selection)[
                "matches"
            ]
            matches = sorted(matches, key=lambda match: (-match["score"], match["id"]))[:limit]
        return [(_document(match), match["score"]) for match in matches]

    def _post(self, path: str, **body: object) -> Any:
        return self._transport.request("POST", path, encode(body))

    def _checked(self, vector: Sequence[float]) -> list[float]:
        if len(vector) != self.limits.dimension:
            raise logged(DimensionError(self.limits.dimension, len(vector)))
        return [float(x) for x in vector]

    def _wire_id(self, record_id: str) -> str:
        return f"{self._config.collection}/{record_id}" if self._config.collection else record_id

    def _within(self, where: Filter) -> Filter:
        return {**where, _COLLECTION: self._config.collection or ""}

    def _selections(self, where: Filter, ids: Sequence[str] | None, size: int = _MAX_ITEMS) -> list[Filter]:
        if ids is None:
            return [self._within(where)]
        # As a filter, an id that an LLM made up matches nothing, where `document_ids` might refuse it.
        unique = sorted(set(ids))
        return [
            self._within({**where, _ID: {"$in": unique[i : i + size]}}) for i in range(0, len(unique), size)
        ]


def _document(reply: dict[str, Any]) -> Document:
    vector = reply.get("vector", [])
    return Document(reply["metadata"][_ID], reply["metadata"], reply.get("text", ""), vector or None)


def _batches(encoded: Iterable[bytes]) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    for item in encoded:
        if batch and (len(batch) == _MAX_ITEMS or size + len(item) > _MAX_BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += len(item)
    if batch:
        yield batch
