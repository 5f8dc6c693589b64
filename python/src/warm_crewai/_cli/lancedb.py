"""Copies the records of CrewAI's local memory to a tenant."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import lancedb
from crewai.memory.types import MemoryRecord
from pydantic import TypeAdapter, ValidationError

from warm_crewai._client.steps import run
from warm_crewai._errors import WarmError
from warm_crewai._storage import layout
from warm_crewai._storage.memory import MemoryStore
from warm_crewai._storage.writer import Change

_TABLE = "memories.lance"
_COLUMNS = {
    "id",
    "content",
    "scope",
    "categories_str",
    "metadata_str",
    "created_at",
    "last_accessed",
    "vector",
}
_TIMESTAMPS = ("last_accessed", "created_at")
_BATCH_ROWS = 200
_CATEGORIES = TypeAdapter(list[str])
_METADATA = TypeAdapter(dict[str, Any])


@dataclass
class Progress:
    imported: int = 0
    present: int = 0
    """Records that the tenant had already, and keeps as they are."""
    refused: dict[str, WarmError] = field(default_factory=dict)
    """The cause, by id."""

    @property
    def done(self) -> int:
        return self.imported + self.present + len(self.refused)


class LocalMemory:
    """Only reads. CrewAI's own class would compact the table, and lists it whole."""

    def __init__(self, path: Path) -> None:
        places = (path, path / _TABLE, path / "memory" / _TABLE)
        table = next((each for each in places if each.suffix == ".lance" and each.is_dir()), None)
        if table is None:
            raise WarmError(
                f"{path} holds no {_TABLE} or memory/{_TABLE}; give the crew's CREWAI_STORAGE_DIR"
            )
        try:
            self._table = lancedb.connect(table.absolute().parent).open_table(table.stem)
            schema = self._table.schema
        except (OSError, RuntimeError, ValueError) as error:
            raise WarmError(f"cannot read {table}: {error}") from None
        if missing := _COLUMNS - set(schema.names):
            raise WarmError(f"{table} is not CrewAI's memory: it has no column {', '.join(sorted(missing))}")
        self._path = table
        # LanceDB keeps every save of an id, and compaction reorders them, so the timestamps decide.
        rows = [row for batch in self._batches(["id", *_TIMESTAMPS]) for row in batch]
        self._last_rows = {row["id"]: row["_rowid"] for row in sorted(rows, key=_recency)}

    def __len__(self) -> int:
        return len(self._last_rows)

    def copy_to(self, storage: MemoryStore) -> Iterator[Progress]:
        """Yield the totals before the first batch, and after each."""
        self._check_dimension(storage.input_dim)
        yield (progress := Progress())
        for batch in self._batches(self._table.schema.names):
            rows = [row for row in batch if self._last_rows.get(row["id"]) == row["_rowid"]]
            ids = [row["id"] for row in rows]
            present = {each.id for each in run(storage.documents.list_metadata({}, ids))}
            progress.present += len(present)
            _save(storage, [row for row in rows if row["id"] not in present], progress)
            yield progress

    def _check_dimension(self, wanted: int) -> None:
        dimension = self._table.schema.field("vector").type.list_size
        if dimension != wanted and any(_vector(row) for batch in self._batches(["vector"]) for row in batch):
            raise WarmError(
                f"the vectors in {self._path} have {dimension} dimensions, but the server takes {wanted}; "
                "import to a CrewMemory that was made for the crew's embedder"
            )

    def _batches(self, columns: list[str]) -> Iterator[list[dict[str, Any]]]:
        try:
            for batch in (
                self._table.search().select(columns).with_row_id(True).limit(None).to_batches(_BATCH_ROWS)
            ):
                yield batch.to_pylist()
        except (OSError, RuntimeError, ValueError) as error:
            raise WarmError(f"cannot read {self._path}: {error}") from None


def _save(storage: MemoryStore, rows: list[dict[str, Any]], progress: Progress) -> None:
    records = []
    for row in rows:
        try:
            records.append(_record(row))
        except WarmError as error:
            progress.refused[row["id"]] = error
    refused = storage.commit(Change(saves=records)) or {}
    progress.refused |= refused
    progress.imported += len(records) - len(refused)


def _record(row: dict[str, Any]) -> MemoryRecord:
    try:
        # Not validated, as Memory.update can store an importance outside 0 to 1.
        return MemoryRecord.model_construct(
            id=row["id"],
            content=row["content"],
            scope=row["scope"],
            categories=_CATEGORIES.validate_python(json.loads(row["categories_str"] or "[]")),
            metadata=_METADATA.validate_python(json.loads(row["metadata_str"] or "{}")),
            importance=row.get("importance", 0.5),
            created_at=layout.to_datetime(row["created_at"]),
            last_accessed=layout.to_datetime(row["last_accessed"]),
            embedding=_vector(row),
            source=row.get("source") or None,
            private=bool(row.get("private")),
        )
    except ValidationError as error:
        raise WarmError(f"the row is damaged: a column is not a {error.title}") from None
    except (AttributeError, TypeError, ValueError) as error:
        raise WarmError(f"the row is damaged: {error}") from None


def _vector(row: dict[str, Any]) -> list[float] | None:
    """LanceDB stores zeros for want of an embedding."""
    return row["vector"] if any(row["vector"] or ()) else None


def _recency(row: dict[str, Any]) -> list[datetime]:
    try:
        return [layout.to_datetime(row[column]) for column in _TIMESTAMPS]
    except (AttributeError, ValueError):
        return []
