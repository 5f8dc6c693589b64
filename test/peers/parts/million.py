"""Ten times the records: time and memory, and how they have grown."""

from collections.abc import Callable

from peers import backends, datasets
from peers.parts import memory
from peers.report import Report, Row, Topic, duration, mebibytes, times
from peers.server import Server, serving
from peers.timing import Sample, alternate

GROWTH, MOST_GROWTH = 10, 12
TARGET_SECONDS, TARGET_RECALL = 0.015, 0.99


def measure(ours: Server, report: Report) -> None:
    with serving(datasets.enlarged(ours.data, GROWTH * len(ours.data))) as large:
        data = large.data

        def add_growth(measured: str, shown: Callable[[float], str], before: float, after: float) -> None:
            figures = shown(after), f"ours at {len(ours.data):,}: {shown(before)}", times(after / before)
            verdict = f"at most {MOST_GROWTH}×", after <= MOST_GROWTH * before
            report.add(Row(Topic.MILLION, measured, str(data), *figures, *verdict))

        report.add_detail(
            data, "durable load until searchable, by `storage.save`", duration(large.load_seconds)
        )
        _restart_and_warm(ours)
        report.add_detail(data, "first answer after a restart", duration(_restart_and_warm(large)))
        few, many = alternate(
            backends.searching(ours.storage, ours.data), backends.searching(large.storage, data)
        )

        recall = backends.recall(data, many)
        shown = f"{duration(many.median)} at recall {recall:.4f}"
        target = f"under {1000 * TARGET_SECONDS:g} ms at {TARGET_RECALL}"
        is_met = many.median < TARGET_SECONDS and recall >= TARGET_RECALL
        report.add(Row(Topic.MILLION, "`storage.search`", str(data), shown, "", "", target, is_met))
        add_growth("growth of that time", duration, few.median, many.median)
        peaks = ours.peak_resident_bytes(), large.peak_resident_bytes()
        add_growth("growth of peak resident memory, with no limit", mebibytes, *peaks)

        least_of_few, least_of_many = memory.least_footprint(ours), memory.least_footprint(large)
        memory.add_rows(large, least_of_many, report)
        add_growth(
            "growth of peak resident memory, with the limits",
            mebibytes,
            least_of_few.peak,
            least_of_many.peak,
        )


def _restart_and_warm(server: Server) -> float:
    """Give both sizes the same history, and return the time of the first answer."""
    server.restart()
    searches = Sample()
    for spare in server.data.spares[: len(server.data.queries)]:
        backends.time_search(server.storage, spare, searches)
    return searches.seconds[0]
