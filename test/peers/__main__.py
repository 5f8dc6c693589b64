"""Runs the parts that are asked for, one set at a time."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from peers import datasets, engine, inprocess_program, plot, publish, server
from peers.datasets import NAMES, QUERIES, RECORDS, SYNTHETIC_1536, WORDNET
from peers.machine import announce, program, tool
from peers.parts import (
    cold,
    hnsw,
    lance,
    memory,
    million,
    postgres,
    qdrant,
    recall,
    replica,
    transfer,
    writer,
)
from peers.report import Report

LEAST_RECORDS = 1000  # The narrowest filter must pass ten.
LEAST_QUERIES = 10


@dataclass(frozen=True)
class Part:
    measure: Callable[[server.Server, Report], None]
    sets: tuple[str, ...]
    region: publish.Region = publish.PEERS


# Those that leave records behind come last in their region, since recall is against the set as it was loaded.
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
    "transfer": Part(transfer.measure, (SYNTHETIC_1536,), publish.STORES),
    "replica": Part(replica.measure, (SYNTHETIC_1536,), publish.STORES),
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="peers",
        description="Compare warm-server with other stores. A region of the docs is written when all its "
        "parts run at full size: 'transfer' and 'replica' have one, and the rest have the other.",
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


def is_complete(region: publish.Region, options: argparse.Namespace) -> bool:
    return (options.records, options.queries) == (RECORDS, QUERIES) and all(
        name in options.parts and set(part.sets) <= set(options.sets)
        for name, part in PARTS.items()
        if part.region == region
    )


def measure(region: publish.Region, options: argparse.Namespace) -> Report:
    """Each region has servers of its own, so that its figures are the same whether or not it runs alone."""
    report = Report()
    asked = {name: part for name, part in PARTS.items() if name in options.parts and part.region == region}
    for set_name in options.sets:
        if parts := [name for name, part in asked.items() if set_name in part.sets]:
            with server.serving(datasets.load(set_name, options.records, options.queries)) as ours:
                for name in parts:
                    announce(f"{ours.data}: {name}")
                    PARTS[name].measure(ours, report)
    return report


def main() -> None:
    options = parse_options()
    regions = dict.fromkeys(part.region for name, part in PARTS.items() if name in options.parts)
    # What can fail does so now, and not a quarter of an hour in.
    for region in regions:
        publish.around(region)
    program(engine.PACKAGE)
    if "hnswlib" in options.parts:
        program(inprocess_program.PACKAGE)
    if {"pgvector", "replica"} & set(options.parts):
        tool("pgvector")
    if publish.STORES in regions:
        tool("postgres")

    for region in regions:
        report = measure(region, options)
        print(publish.text(region, report))
        if options.plot and report.races:
            plot.draw(report.races, options.plot)
        if is_complete(region, options):
            publish.write(region, report)


if __name__ == "__main__":
    main()
