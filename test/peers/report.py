"""What the parts have measured, and its Markdown."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto

from peers.datasets import Dataset
from peers.machine import announce
from peers.timing import Sample

OURS = "warm-server"


class Topic(IntEnum):
    """The order of the table of targets."""

    RECALL = auto()
    LANCEDB = auto()
    REMEMBER = auto()
    PGVECTOR = auto()
    QDRANT = auto()
    HNSWLIB = auto()
    LOAD = auto()
    MEMORY = auto()
    COLD = auto()
    WRITER = auto()
    MILLION = auto()
    REPLICA = auto()
    TRANSFER = auto()


@dataclass(frozen=True)
class Row:
    topic: Topic
    measure: str
    data: str
    ours: str
    peer: str = ""
    ratio: str = ""
    target: str = ""
    is_met: bool | None = None

    def cells(self) -> list[str]:
        verdict = {True: "met", False: "**missed**", None: ""}[self.is_met]
        return [self.measure, self.data, self.ours, self.peer, self.ratio, self.target, verdict]


@dataclass(frozen=True)
class Search:
    store: str
    sample: Sample
    recall: float
    setting: str = ""

    def cells(self) -> list[str]:
        name = f"{self.store}, {self.setting}" if self.setting else self.store
        return [name, duration(self.sample.median), f"{self.recall:.4f}", f"{len(self.sample.seconds):,}"]


@dataclass(frozen=True)
class Race:
    """Searches that took turns."""

    data: str
    ours: Search
    peer: Search
    is_in_process: bool = False


@dataclass
class Report:
    rows: list[Row] = field(default_factory=list)
    races: list[Race] = field(default_factory=list)
    details: list[tuple[str, str, str]] = field(default_factory=list)

    def add(self, row: Row) -> None:
        self.rows.append(row)
        announce("  " + " | ".join(filter(None, row.cells())))

    def add_race(self, race: Race) -> None:
        self.races.append(race)
        announce("  " + " | ".join(race.ours.cells() + race.peer.cells()))

    def add_detail(self, data: Dataset, figure: str, value: str) -> None:
        self.details.append((str(data), figure, value))
        announce(f"  {figure}: {value}")

    def add_speedup(
        self,
        topic: Topic,
        measure: str,
        data: Dataset,
        ours: float,
        peer: tuple[str, float],
        least: float | None,
    ) -> None:
        name, theirs = peer
        target = "none" if least is None else "no slower" if least == 1 else f"{least:g}× faster"
        ratio = f"{times(theirs / ours)} faster" if ours <= theirs else f"{times(ours / theirs)} slower"
        is_met = None if least is None else theirs >= least * ours
        self.add(
            Row(
                topic, measure, str(data), duration(ours), f"{name} {duration(theirs)}", ratio, target, is_met
            )
        )

    def markdown(self) -> str:
        rows = [row.cells() for row in sorted(self.rows, key=lambda row: row.topic)]
        races = [[race.data, *race.peer.cells(), *race.ours.cells()[1:]] for race in self.races]
        tables = [
            table(["Measure", "Set", "Ours", "Peer", "Ratio", "Target", "Result"], rows),
            table(
                ["Set", "Peer", "Its median", "Recall", "Queries", "Our median", "Recall", "Queries"], races
            ),
            table(["Set", "Figure", "Value"], self.details),
        ]
        return "\n\n".join(filter(None, tables))


def duration(seconds: float) -> str:
    return f"{_rounded(seconds)} s" if seconds >= 1 else f"{_rounded(1000 * seconds)} ms"


def mebibytes(size: float) -> str:
    return f"{_rounded(size / 2**20)} MiB"


def times(ratio: float) -> str:
    return f"{_rounded(ratio)}×"


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def table(header: list[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in rows]
    return "\n".join([f"| {' | '.join(header)} |", "|---" * len(header) + "|", *lines]) if lines else ""
