"""The figures of quality. They are kept on disk, so that one column can be measured again by itself."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from peers.report import table

OURS, DEFAULT, COSINE, BM25 = "ours", "default", "cosine", "bm25"
COLUMNS = {OURS: "warm-crewai", DEFAULT: "CrewAI's default store", COSINE: "Cosine alone", BM25: "BM25 alone"}


@dataclass(frozen=True)
class Row:
    title: str
    questions: int
    values: dict[str, float]

    @property
    def is_subset(self) -> bool:
        """Whether its questions are some of an earlier row's."""
        return ": " in self.title

    def cells(self) -> list[str]:
        values = [f"{self.values[name]:.3f}" if name in self.values else "" for name in COLUMNS]
        title = f"… {self.title.partition(': ')[2]}" if self.is_subset else self.title
        return [title, f"{self.questions:,}", *values]


def load(path: Path) -> list[Row]:
    return [Row(**row) for row in json.loads(path.read_text())] if path.exists() else []


def update(path: Path, rows: list[Row]) -> list[Row]:
    """Saves the rows. A column that they lack is kept from the last run with the same questions."""
    earlier = {(row.title, row.questions): row.values for row in load(path)}
    rows = [replace(row, values=earlier.get((row.title, row.questions), {}) | row.values) for row in rows]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps([asdict(row) for row in rows], indent=1))
    return rows


def markdown(embedder: str, rows: list[Row]) -> str:
    return table([f"With {embedder}", "Questions", *COLUMNS.values()], [row.cells() for row in rows])
