"""Documents as they are sent and received.

The server has no collections. As in WARM's clients, a document's id begins with its collection,
and its metadata holds the collection and the record's own id.
A user's document has the user's digest in both.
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
USER = "warm_user"
USER_COLLECTION = "warm_user_collection"
MASK = "warm_mask"
EMBEDDER = "warm_embedder"

_MAX_ID_BYTES = 256
_REFUSED_ID = re.compile(r"^$|^hms:|[\x00-\x1f\x7f-\x9f]")
_USERS_ID = re.compile(USER + r":[0-9a-f]{32}/")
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


def encoded(document: Document, collection: str, codec: Codec, user: str | None = None) -> bytes:
    metadata = {**document.metadata, ID: document.id, **place_marks(collection, user)}
    if codec.mask_id:
        metadata[MASK] = codec.mask_id
    members = {"id": wire_id(collection, document.id, user), "text": document.text, "metadata": metadata}
    return with_base64(members, "vector", codec.encode(document.vector))


def place_marks(collection: str, user: str | None) -> dict[str, Any]:
    """Here and below, `user` is a digest."""
    return {USER: user, USER_COLLECTION: collection} if user else {COLLECTION: collection}


def wire_id(collection: str, record_id: str, user: str | None = None) -> str:
    """CrewAI allows any id. One that does not fit is hashed, and the metadata keeps it as it was."""
    prefix = f"{collection}/" if collection else ""
    plain = prefix + strict(record_id)
    if user:
        prefix = f"{USER}:{user}/"
        return prefix + (plain if _fits(prefix + plain) else f"sha256:{digest(plain)}")
    return plain if _fits(plain) and not _USERS_ID.match(plain) else f"{prefix}sha256:{digest(record_id)}"


def record_id_of(collection: str, document_id: str) -> str:
    """Undo `wire_id`. A hashed id stays hashed."""
    user = _USERS_ID.match(document_id)
    return document_id[user.end() if user else 0 :].removeprefix(f"{collection}/" if collection else "")


def _fits(document_id: str) -> bool:
    return len(document_id.encode()) <= _MAX_ID_BYTES and not _REFUSED_ID.search(document_id)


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
