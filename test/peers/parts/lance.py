"""Against CrewAI's default store: a search, and the storage calls of a remember."""

import statistics

from crewai.memory.storage.lancedb_storage import LanceDBStorage

from peers import backends, records
from peers.machine import scratch
from peers.remembering import remembering
from peers.report import OURS, Race, Report, Search, Topic, duration
from peers.server import Server, serving
from peers.timing import alternate

NAME = "LanceDB"
BATCH = 5000
SEARCHES = 30
REMEMBERS = 20


def measure(ours: Server, report: Report) -> None:
    with serving(ours.data.first(len(ours.data) // 10)) as smaller:
        _compare(smaller, report, search_target=10, remember_target=None)
    _compare(ours, report, search_target=50, remember_target=20)


def _compare(ours: Server, report: Report, search_target: float, remember_target: float | None) -> None:
    with scratch() as directory:
        lance = LanceDBStorage(directory)
        for batch in records.batches(ours.data, BATCH):
            lance.save(batch)
        lance.optimize()
        backends.require_all(ours.data, lance.count())
        _search(ours, lance, report, search_target)
        _remember(ours, lance, report, remember_target)


def _search(ours: Server, lance: LanceDBStorage, report: Report, target: float) -> None:
    data = ours.data
    calls = min(SEARCHES, len(data.queries))
    our, their = alternate(backends.searching(ours.storage, data), backends.searching(lance, data, calls))
    peer = Search(NAME, their, backends.recall(data, their))
    report.add_race(Race(str(data), Search(OURS, our, backends.recall(data, our)), peer))
    report.add_speedup(Topic.LANCEDB, "`storage.search`", data, our.median, (NAME, their.median), target)


def _remember(ours: Server, lance: LanceDBStorage, report: Report, target: float | None) -> None:
    data = ours.data
    our, their = alternate(remembering(ours.storage, data, REMEMBERS), remembering(lance, data, REMEMBERS))
    measured = "storage calls of one `Memory.remember`"
    report.add_speedup(Topic.REMEMBER, measured, data, our.median, (NAME, their.median), target)
    for store, sample in ((OURS, our), (NAME, their)):
        medians = {
            name: statistics.median(each[name] for each in sample.answers) for name in sample.answers[0]
        }
        calls = ", ".join(f"`{name}` {duration(seconds)}" for name, seconds in medians.items())
        report.add_detail(data, f"one remember's calls to {store}", calls)
