"""Writes memories, so that each keeps the vector of its own text and no change undoes another's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from crewai.memory.types import MemoryRecord

from warm_crewai._client.encoding import well_formed
from warm_crewai._client.origin import History
from warm_crewai._client.steps import Steps
from warm_crewai._errors import WarmError
from warm_crewai._storage import layout
from warm_crewai._storage.collection import Collection, Unchanged
from warm_crewai._storage.embedder import Embedder
from warm_crewai._storage.filters import among
from warm_crewai._storage.layout import Embedding, Owner
from warm_crewai._storage.models import ModelCheck

_WRITE_ATTEMPTS = 20
_BAD_RECORD_CODES = {"invalid_request", "invalid_json", "nesting_too_deep", "payload_too_large"}


@dataclass
class Change:
    deletes: list[str] = field(default_factory=list)
    updates: list[MemoryRecord] = field(default_factory=list)
    saves: list[MemoryRecord] = field(default_factory=list)
    shown: dict[str, str] = field(default_factory=dict)
    """The contents that the LLM planned this from, by id."""
    history: History | None = None

    @property
    def records(self) -> list[MemoryRecord]:
        return [*self.updates, *self.saves]

    def is_stale(self, stored: dict[str, MemoryRecord]) -> bool:
        """Whether someone has deleted a record to update, or rewritten one to update or delete."""
        has_gone = any(record.id not in stored for record in self.updates)
        return has_gone or any(
            self.shown.get(each.id, each.content) != each.content for each in stored.values()
        )

    def halves(self) -> tuple[Change, Change]:
        """Without the deletes, which are safe only together with all that replaces them."""
        middle = len(self.records) // 2
        saves = max(0, middle - len(self.updates))
        first = Change([], self.updates[:middle], self.saves[:saves], self.shown, self.history)
        return first, Change([], self.updates[middle:], self.saves[saves:], self.shown, self.history)


class Writer:
    def __init__(
        self, documents: Collection, models: ModelCheck, embedder: Embedder | None, owner: Owner | None
    ) -> None:
        self._documents = documents
        self._models = models
        self._embedder = embedder
        self._owner = owner

    def apply(self, change: Change, is_use: bool = True) -> Steps[bool]:
        """Return False, with nothing done, if the change is stale. A use puts off the records' expiry."""
        for attempts_left in reversed(range(_WRITE_ATTEMPTS)):
            ids = [*(each.id for each in change.updates), *change.deletes]
            documents = yield from self._documents.fetch(self._documents.writable(), ids)
            stored = {each.id: layout.to_record(each) for each in documents}
            if change.is_stale(stored):
                return False
            updates = [self._merged(stored[record.id], record) for record in change.updates]
            records = yield from self._embedded([*updates, *change.saves])
            owners = {each.id: Owner.of(each) for each in documents}
            puts = [layout.to_document(each, owners.get(each.id, self._owner)) for each in records]
            stamps = {each.id: each.metadata[layout.LAST_ACCESSED] for each in documents}
            puts = layout.used_now(puts) if is_use else [layout.used_at(e, stamps[e.id]) for e in puts]
            # Every update of CrewAI's sets last_accessed. So does a recall, which is why this tries again.
            unchanged = Unchanged(list(stored), among(layout.LAST_ACCESSED, list(stamps.values())))
            try:
                yield from self._documents.write(puts, change.deletes, unchanged, change.history)
                break
            except WarmError as error:
                if error.code != "document_missing" or not attempts_left:
                    raise
        return True

    def apply_what_can_be(self, change: Change) -> Steps[dict[str, WarmError] | None]:
        """Return the errors of the records that are at fault, by id, or None if the change is stale."""
        try:
            return {} if (yield from self.apply(change)) else None
        except WarmError as error:
            if error.code not in _BAD_RECORD_CODES or not change.records:
                raise
            if len(change.records) == 1 and not change.deletes:
                return {change.records[0].id: error}
        refused: dict[str, WarmError] = {}
        for half in change.halves():
            if (more := (yield from self.apply_what_can_be(half))) is None:
                return None
            refused |= more
        return refused

    def reembed(self, embedder: Embedder, ids: Sequence[str]) -> Steps[int]:
        dimension = (yield from self._documents.server()).dimension
        mark = yield from embedder.fingerprint(dimension)
        while True:
            stored = map(layout.to_record, (yield from self._documents.fetch({}, ids)))
            records = [each for each in stored if each.content.strip()]
            vectors = yield from embedder.embed([each.content for each in records], dimension)
            updates = [with_vector(each, vector, mark) for each, vector in zip(records, vectors, strict=True)]
            change = Change(updates=updates, shown={each.id: each.content for each in records})
            if (yield from self.apply(change, is_use=False)):
                return len(records)

    def _merged(self, stored: MemoryRecord, update: MemoryRecord) -> MemoryRecord:
        # Consolidation rebuilds a record without source and private, which would publish it.
        kept = {name: getattr(update, name) or getattr(stored, name) for name in ("source", "private")}
        # The stored vector knows its text, so `_embedded` replaces it if that has changed.
        is_same_text = well_formed(update.content) == stored.content
        is_copy = type(update.embedding) is list and update.embedding == stored.embedding
        if not update.embedding or (is_copy and (is_same_text or self._embedder)):
            kept["embedding"] = stored.embedding
        return update.model_copy(update=kept)

    def _embedded(self, records: list[MemoryRecord]) -> Steps[list[MemoryRecord]]:
        lacking = []
        for i, record in enumerate(records):
            vector = record.embedding
            is_stale = isinstance(vector, Embedding) and vector.text != well_formed(record.content)
            if vector and not isinstance(vector, Embedding):
                self._models.has_seen_own_vectors = True
            if is_stale:
                records[i] = record.model_copy(update={"embedding": None})
            # Blank content has no meaning to rank by, and hosted models refuse it.
            if (is_stale or not vector) and record.content.strip():
                if is_stale and not self._embedder:
                    raise WarmError(
                        f"the text of record {record.id!r} has changed, so it needs a new vector; give it "
                        "an embedding, set WarmConfig(embedder=...), or change it with Memory.update"
                    )
                lacking.append(i)
        if self._embedder and lacking:
            scope = layout.common_scope([records[i].scope for i in lacking])
            mark = yield from self._models.mark_for(self._embedder, scope)
            dimension = (yield from self._documents.server()).dimension
            vectors = yield from self._embedder.embed([records[i].content for i in lacking], dimension)
            for i, vector in zip(lacking, vectors, strict=True):
                records[i] = with_vector(records[i], vector, mark)
        return records


def with_vector(record: MemoryRecord, vector: list[float], mark: str | None) -> MemoryRecord:
    return record.model_copy(update={"embedding": Embedding.of(vector, well_formed(record.content), mark)})
