"""The tail of search times while another process writes, against that with no writer."""

import sys

from peers import backends
from peers.coprocess import coprocess
from peers.datasets import QUERIES
from peers.report import Report, Row, Topic, duration, times
from peers.server import Server
from peers.timing import Contender, Sample, alternate

SAVES_A_SECOND = 50
SEARCHES_OF_EACH_QUERY = 5
ROUNDS = 10
MOST_RATIO = 3


def measure(ours: Server, report: Report) -> None:
    data, config = ours.data, ours.storage.config
    job = {
        "config": {
            name: getattr(config, name) for name in ("url", "api_key", "tenant_id", "ca_cert", "retry_for")
        },
        "held_out": str(data.queries_path),
        "dimension": data.dimension,
        "first_spare": QUERIES,
        "first_row": len(data),
        "rate": SAVES_A_SECOND,
    }
    spells = []
    with coprocess([sys.executable, "-m", "peers.steady_writer"]) as ask:
        ask(job)
        alone = backends.searching(ours.storage, data, SEARCHES_OF_EACH_QUERY * len(data.queries))

        def run_beside_writer(numbers: range, sample: Sample) -> None:
            ask("start")
            alone.run(numbers, sample)
            spells.append(ask("stop"))

        # Or whichever side went first would pay for caching the queries' neighbours.
        alone.run(range(len(data.queries)), Sample())
        quiet, busy = alternate(alone, Contender(run_beside_writer, alone.calls), rounds=ROUNDS)

    figures = duration(busy.p99), f"ours with none: {duration(quiet.p99)}", times(busy.p99 / quiet.p99)
    verdict = f"at most {MOST_RATIO}×", busy.p99 <= MOST_RATIO * quiet.p99
    report.add(Row(Topic.WRITER, "`storage.search` p99 with a steady writer", str(data), *figures, *verdict))
    rate = sum(spell["saves"] for spell in spells) / sum(spell["seconds"] for spell in spells)
    medians = f"{duration(busy.median)} / {duration(quiet.median)}"
    report.add_detail(
        data, f"median of {alone.calls:,} searches, with {rate:.0f} saves a second / with none", medians
    )
