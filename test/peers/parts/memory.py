"""The memory that the server needs to search and write, and its search time with no more."""

from dataclasses import dataclass
from http import HTTPStatus

from peers import backends, records
from peers.engine import StartError
from peers.report import Report, Row, Topic, duration, mebibytes, times
from peers.server import BATCH, Server
from peers.timing import Sample, alternate
from warm_crewai import WarmError

TARGET_SHARE = 0.25
STEP = 1.1
MOST_STEPS = 50
SINGLE_WRITES = 50
SEARCHES_FROM_DISK = 100
REFUSALS = (
    HTTPStatus.INSUFFICIENT_STORAGE,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
)


@dataclass(frozen=True)
class Footprint:
    limit: int
    peak: int
    median: float
    recall: float
    median_from_disk: float


def measure(ours: Server, report: Report) -> None:
    add_rows(ours, least_footprint(ours), report)


def least_footprint(ours: Server) -> Footprint:
    """Begin at the target, and raise the limit for as long as the server refuses."""
    for step in range(MOST_STEPS):
        try:
            footprint = _serve_within(ours, int(TARGET_SHARE * ours.data.vectors.nbytes * STEP**step))
        except StartError:
            continue
        except WarmError as error:
            if error.status not in REFUSALS:
                raise
        else:
            ours.restart()
            return footprint
    raise RuntimeError("warm-server refused every memory limit")


def add_rows(ours: Server, footprint: Footprint, report: Report) -> None:
    data, raw = ours.data, ours.data.vectors.nbytes
    measured = f"peak resident memory, with a limit of {mebibytes(footprint.limit)}"
    figures = mebibytes(footprint.peak), f"raw vectors {mebibytes(raw)}", times(footprint.peak / raw)
    verdict = f"at most {TARGET_SHARE}×", footprint.peak <= TARGET_SHARE * raw
    report.add(Row(Topic.MEMORY, measured, str(data), *figures, *verdict))
    shown = f"{duration(footprint.median)} at recall {footprint.recall:.4f}"
    report.add(
        Row(
            Topic.MEMORY,
            "`storage.search` with that limit, and the store in the page cache",
            str(data),
            shown,
            target="none",
        )
    )
    shown = duration(footprint.median_from_disk)
    report.add(Row(Topic.MEMORY, "the same, with none of it there", str(data), shown, target="none"))


def _serve_within(ours: Server, limit: int) -> Footprint:
    data = ours.data
    ours.restart(f"--memory-limit-bytes={limit}")
    (searches,) = alternate(backends.searching(ours.storage, data))
    later = [records.later_record(data, number) for number in range(BATCH + SINGLE_WRITES)]
    ours.storage.save(later[:BATCH])
    try:
        for record in later[BATCH:]:
            ours.storage.save([record])
        # A write reaches the index with the next read.
        alternate(backends.searching(ours.storage, data, SINGLE_WRITES))
        from_disk = Sample()
        for spare in data.spares[-SEARCHES_FROM_DISK:]:
            ours.drop_from_page_cache()
            backends.time_search(ours.storage, spare, from_disk)
        return Footprint(
            limit,
            ours.peak_resident_bytes(),
            searches.median,
            backends.recall(data, searches),
            from_disk.median,
        )
    finally:
        ours.storage.delete(record_ids=[record.id for record in later])
