"""Documents as they are sent and received.

The server has no collections. As in WARM's clients, a document's id begins with its collection,
and its metadata holds the collection and the record's own id.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from warm_crewai._client.encoding import strict, utf8, with_base64
from warm_crewai._storage.vectors import Codec

ID = "_warm_id"
COLLECTION = "_warm_collection"
MASK = "warm_mask"
EMBEDDER = "warm_embedder"

_MAX_ID_BYTES = 256
_REFUSED_ID = re.compile(r"^$|^hms:|[\x00-\x1f\x7f-\x9f]")
# The server takes 32 MiB in one request, or less if it has little memory.
_MAX_BATCH_BYTES = 30 << 20


class Document(NamedTuple):
    id: str
    metadata: dict[str, Any]
    text: str = ""
    vector: list[float] | None = None

    def under(self, prefix: str) -> dict[str, Any]:
        """The metadata whose keys have a prefix, without it."""
        return {
            key.removeprefix(prefix): value for key, value in self.metadata.items() if key.startswith(prefix)
        }


def received(reply: Any, vector: list[float] | None = None) -> Document:
    return Document(reply["metadata"][ID], reply["metadata"], reply.get("text", ""), vector)


def encoded(document: Document, collection: str, codec: Codec) -> bytes:
    metadata = {**document.metadata, ID: document.id, COLLECTION: collection}
    if codec.mask_id:
        metadata[MASK] = codec.mask_id
    members = {"id": wire_id(collection, document.id), "text": document.text, "metadata": metadata}
    return with_base64(members, "vector", codec.encode(document.vector))


def wire_id(collection: str, record_id: str) -> str:
    prefix = f"{collection}/" if collection else ""
    plain = prefix + strict(record_id)
    if len(plain.encode()) > _MAX_ID_BYTES or _REFUSED_ID.search(plain):
        # CrewAI allows any id, and the metadata keeps it as it was.
        return f"{prefix}sha256:{digest(record_id)}"
    return plain


def digest(text: str) -> str:
    return hashlib.sha256(utf8(text)).hexdigest()


def in_batches(items: list[bytes], max_items: int) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    for item in items:
        if batch and (len(batch) == max_items or size + len(item) > _MAX_BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += len(item)
    yield batch
