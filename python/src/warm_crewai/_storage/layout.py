"""How a CrewAI record is laid out as a document. The layout is that of WARM's CrewAI adapter."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from crewai.memory.types import MemoryRecord
from pydantic import ValidationError

from warm_crewai._client.encoding import utf8, well_formed
from warm_crewai._storage.documents import EMBEDDER, Document, digest
from warm_crewai._storage.filters import Filter, all_of, among, any_of, equal_to, has

SCOPE = "crew_scope"
CATEGORIES = "crew_categories"
CREATED_AT = "crew_created_at"
LAST_ACCESSED = "crew_last_accessed"
IMPORTANCE = "crew_importance"
_SOURCE = "crew_source"
_PRIVATE = "crew_private"
METADATA_PREFIX = "crew_m_"

# One config may serve both memory and knowledge, which then share its collection.
MEMORIES = has(SCOPE)
NOT_MEMORIES = has(SCOPE, False)

# An addition to WARM's layout. It marks a record stored with zeros for want of an embedding.
_NO_VECTOR = "crew_no_vector"
SEARCHABLE = has(_NO_VECTOR, False)
# Three more, which `Owner` describes.
OWNER = "warm_owner"
SHARED = "warm_shared"
ROOTED = "warm_rooted"
# And one more, which `used_at` describes.
_GIVEN_ACCESS = "warm_given_access"
# A record that was made just before its write needs no second time.
_JUST_NOW = timedelta(seconds=1)


class Owner(NamedTuple):
    """Who saves a record, and so who sees it.

    Its scope cannot say that. CrewAI drops all but ASCII letters and digits from a name to make a root
    scope, and an agent's own memory has none.
    """

    digest: str | None
    """That of a crew's or a flow's name. None is a Memory with a root scope of the user's choosing."""
    shares: bool = False
    """It saves through a Memory with no root scope, which other agents may have too."""

    @classmethod
    def named(cls, name: str, shares: bool = False) -> Owner:
        return cls(digest(re.sub(r"[\s_-]+", " ", name).strip().casefold())[:16], shares)

    @classmethod
    def of(cls, document: Document) -> Owner | None:
        stored = document.metadata
        return cls(stored.get(OWNER), SHARED in stored) if OWNER in stored or ROOTED in stored else None

    @property
    def marks(self) -> dict[str, Any]:
        if self.digest is None:
            return {ROOTED: True}
        return {OWNER: self.digest, SHARED: True} if self.shares else {OWNER: self.digest}

    @property
    def own(self) -> Filter:
        """Its records, and those that name no owner and may be its own."""
        if self.digest is None:
            return {}
        if not self.shares:
            return any_of({OWNER: self.digest}, has(OWNER, False))
        # Releases before 0.3.0 left no mark, but CrewAI makes the roots of crews and flows below these.
        rootless = [any_of(has(_scope_key([each]), False), {SCOPE: f"/{each}"}) for each in ("crew", "flow")]
        return any_of({OWNER: self.digest}, all_of(has(OWNER, False), has(ROOTED, False), *rootless))

    @property
    def visible(self) -> Filter:
        return any_of(self.own, has(SHARED)) if self.shares else self.own


class Embedding(list[float]):
    """A vector that knows its text and its embedder, so that a record cannot keep it for other text."""

    text: str
    embedder: str | None

    @classmethod
    def of(cls, vector: list[float], text: str, embedder: str | None) -> Embedding:
        embedding = cls(vector)
        embedding.text, embedding.embedder = text, embedder
        return embedding


def segments(scope: str | None) -> list[str]:
    return [segment for segment in well_formed(scope or "").split("/") if segment]


def path(parts: list[str]) -> str:
    return "/" + "/".join(parts)


def is_within(scope: str | None, root: str | None) -> bool:
    above = segments(root)
    return segments(scope)[: len(above)] == above


def joined(root: str | None, scope: str | None) -> str:
    return path(segments(root) + segments(scope))


def kept_within(root: str | None, scope: str | None) -> str:
    """A scope that is under the root already stays as it is, and any other is taken as relative to it."""
    return joined(None if is_within(scope, root) else root, scope)


def common_scope(scopes: list[str]) -> str:
    """The deepest scope that holds them all."""
    levels = zip(*map(segments, scopes), strict=False)
    return path([level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)])


def to_timestamp(moment: datetime) -> str:
    return _naive_utc(moment).isoformat()


def to_datetime(timestamp: str) -> datetime:
    return _naive_utc(datetime.fromisoformat(timestamp.replace("Z", "+00:00")))


def selecting(
    scope: str | None,
    categories: list[str] | None = None,
    metadata: dict[str, Any] | None = None,
    older_than: datetime | None = None,
) -> Filter:
    """Select the records in or below a scope that have any of the categories, and meet the rest."""
    parts = segments(scope)
    return all_of(
        {_scope_key(parts): True} if parts else {},
        {} if categories is None else among(CATEGORIES, categories),
        equal_to(METADATA_PREFIX, metadata),
        {} if older_than is None else {CREATED_AT: {"$lt": to_timestamp(older_than)}},
    )


def in_any_scope(scopes: list[str]) -> Filter:
    each = [selecting(scope) for scope in scopes]
    return any_of(*each) if all(each) else {}


def visible_to(source: str | None) -> Filter:
    """A private record with no source is nobody's, so a caller with no source does not see it."""
    public = {_PRIVATE: False}
    return any_of(public, among(_SOURCE, [source])) if source else public


def created_since(moment: datetime) -> Filter:
    return {CREATED_AT: {"$gte": to_timestamp(moment)}}


def children(parent: str, scopes: Iterable[str]) -> list[str]:
    """Given the scopes in and below a parent, return the paths just below it."""
    depth = len(segments(parent)) + 1
    return sorted({path(parts[:depth]) for parts in map(segments, scopes) if len(parts) >= depth})


def to_document(record: MemoryRecord, owner: Owner | None = None) -> Document:
    scope, scope_marks = _scope_marks(record.scope)
    metadata: dict[str, Any] = {
        SCOPE: scope,
        CATEGORIES: record.categories,
        IMPORTANCE: record.importance,
        CREATED_AT: to_timestamp(record.created_at),
        LAST_ACCESSED: to_timestamp(record.last_accessed),
        _SOURCE: record.source or "",
        _PRIVATE: record.private,
        **scope_marks,
        **{f"crew_c_{_warm_hash(category)}": True for category in record.categories},
        **{f"{METADATA_PREFIX}{key}": value for key, value in record.metadata.items()},
    }
    if not record.embedding:
        metadata[_NO_VECTOR] = True
    elif embedder := getattr(record.embedding, "embedder", None):
        metadata[EMBEDDER] = embedder
    if owner:
        metadata |= owner.marks
    return Document(record.id, metadata, record.content, record.embedding or None)


def used_now(documents: list[Document]) -> list[Document]:
    """Retention goes by LAST_ACCESSED, and must not erase an old record that has just been written."""
    now = datetime.now(timezone.utc)
    used, recent = to_timestamp(now), to_timestamp(now - _JUST_NOW)
    return [used_at(each, used) if each.metadata[LAST_ACCESSED] < recent else each for each in documents]


def used_at(document: Document, used: str) -> Document:
    """The record's own time is kept beside the new one, and is what a read gives until the next recall."""
    given = document.metadata[LAST_ACCESSED]
    if given == used:
        return document
    return document._replace(metadata=document.metadata | {LAST_ACCESSED: used, _GIVEN_ACCESS: [used, given]})


def to_record(document: Document) -> MemoryRecord:
    stored = document.metadata
    used, given = stored.get(_GIVEN_ACCESS, (None, None))
    fields = {
        "id": document.id,
        "content": document.text,
        "scope": stored[SCOPE],
        "categories": stored[CATEGORIES],
        "metadata": document.under(METADATA_PREFIX),
        "importance": stored.get(IMPORTANCE, 0.5),
        "created_at": to_datetime(stored[CREATED_AT]),
        "last_accessed": to_datetime(given if used == stored[LAST_ACCESSED] else stored[LAST_ACCESSED]),
        "embedding": None,
        "source": stored[_SOURCE] or None,
        "private": stored[_PRIVATE],
    }
    try:
        record = MemoryRecord.model_validate(fields)  # twice as fast as model_construct
    except ValidationError:
        # Memory.update can store an importance outside 0 to 1, which must not break every read.
        record = MemoryRecord.model_construct(**fields)
    if document.vector and _NO_VECTOR not in stored:
        record.embedding = Embedding.of(document.vector, document.text, stored.get(EMBEDDER))
    return record


def _naive_utc(moment: datetime) -> datetime:
    """CrewAI's recall fails on a datetime that has a zone."""
    return moment.astimezone(timezone.utc).replace(tzinfo=None) if moment.tzinfo else moment


@lru_cache(maxsize=1024)
def _scope_marks(scope: str) -> tuple[str, Mapping[str, bool]]:
    """The scope's path, and a mark for it and for each scope above it."""
    parts = segments(scope)
    return path(parts), {_scope_key(parts[: depth + 1]): True for depth in range(len(parts))}


def _scope_key(parts: list[str]) -> str:
    return f"crew_s_{_warm_hash(path(parts))}"


@lru_cache(maxsize=1024)
def _warm_hash(text: str) -> str:
    return hashlib.sha1(utf8(text), usedforsecurity=False).hexdigest()[:20]
