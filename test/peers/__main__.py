"""Runs the parts that are asked for, one set at a time."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from peers import datasets, inprocess_program, plot, publish, server
from peers.datasets import NAMES, QUERIES, RECORDS, SYNTHETIC_1536, WORDNET
from peers.machine import announce, program, tool
from peers.parts import cold, hnsw, lance, memory, million, postgres, qdrant, recall, writer
from peers.report import Report

LEAST_RECORDS = 1000  # The narrowest filter must pass ten.
LEAST_QUERIES = 10


@dataclass(frozen=True)
class Part:
    measure: Callable[[server.Server, Report], None]
    sets: tuple[str, ...]


# Those that leave records behind come last, since recall is against the set as it was loaded.
PARTS = {
    "recall": Part(recall.measure, NAMES),
    "pgvector": Part(postgres.measure, (WORDNET, SYNTHETIC_1536)),
    "qdrant": Part(qdrant.measure, (SYNTHETIC_1536,)),
    "hnswlib": Part(hnsw.measure, NAMES),
    "cold": Part(cold.measure, NAMES),
    "memory": Part(memory.measure, (SYNTHETIC_1536,)),
    "million": Part(million.measure, (SYNTHETIC_1536,)),
    "lancedb": Part(lance.measure, (SYNTHETIC_1536,)),
    "writer": Part(writer.measure, (WORDNET, SYNTHETIC_1536)),
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="peers", description="Compare warm-server with other stores. Only a full run writes the docs."
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--sets", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument(
        "--records", type=int, default=RECORDS, help="the part 'million' takes ten times this"
    )
    parser.add_argument("--queries", type=int, default=QUERIES)
    parser.add_argument("--plot", type=Path, help="also draw the plot here, as .svg or .png")
    options = parser.parse_args()
    if not LEAST_RECORDS <= options.records <= RECORDS:
        parser.error(f"--records must be from {LEAST_RECORDS} to {RECORDS}")
    if not LEAST_QUERIES <= options.queries <= QUERIES:
        parser.error(f"--queries must be from {LEAST_QUERIES} to {QUERIES}")
    return options


def main() -> None:
    options = parse_options()
    asked = set(options.parts), set(options.sets), options.records, options.queries
    is_full = asked == (set(PARTS), set(NAMES), RECORDS, QUERIES)
    # What can fail does so now, and not a quarter of an hour in.
    if is_full:
        publish.around_region()
    program(server.PACKAGE)
    if "hnswlib" in options.parts:
        program(inprocess_program.PACKAGE)
    if "pgvector" in options.parts:
        tool("pgvector")

    report = Report()
    for set_name in options.sets:
        if parts := [name for name, part in PARTS.items() if name in options.parts and set_name in part.sets]:
            with server.serving(datasets.load(set_name, options.records, options.queries)) as ours:
                for name in parts:
                    announce(f"{ours.data}: {name}")
                    PARTS[name].measure(ours, report)

    print(publish.text(report))
    if options.plot and report.races:
        plot.draw(report.races, options.plot)
    if is_full:
        publish.write(report)


if __name__ == "__main__":
    main()
