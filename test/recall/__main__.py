"""Runs the parts that are asked for, and prints their figures. `make bench-recall` runs it."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

# This comes first, because it turns off CrewAI's telemetry.
import peers  # noqa: F401

# isort: split
from crewai.events.event_listener import event_listener

from peers import datasets, publish
from peers.engine import Engine
from peers.machine import REPOSITORY, announce, data_directory, scratch
from recall import embedders, figures, locomo, measures, parts, plot, rankers, scifact, speed
from recall.embedders import MINILM, MODELS, Embedder
from recall.figures import BM25, COSINE, DEFAULT, OURS, Row
from recall.parts import Part
from warm_crewai import WarmConfig

RESULTS = REPOSITORY / ".cache/recall"
SPEED_RESULT = RESULTS / "speed.md"
PAGE = REPOSITORY / "docs/reference/recall.md"
QUALITY_REGION = publish.Region("<!-- the figures of quality are written from here -->", (), PAGE)
SPEED_REGION = publish.Region(
    "<!-- the figures of speed are written from here -->", ("crewai", "lancedb"), PAGE
)

RANKERS: dict[str, rankers.Ranker] = {
    OURS: rankers.warm,
    DEFAULT: rankers.default_store,
    COSINE: rankers.cosine,
    BM25: rankers.bm25,
}
# A part's first argument is what its finder has found in the data.
FINDERS = {"facts": locomo.find, "turns": locomo.find, "scifact": scifact.find}
PARTS: dict[str, Callable[[Path, Embedder], Part]] = {
    "facts": parts.locomo_facts,
    "turns": parts.locomo_turns,
    "scifact": lambda directory, _: parts.scifact_claims(directory),
    "identifiers": lambda *_: parts.identifiers(),
    "corrections": lambda *_: parts.corrections(),
    "private": lambda *_: parts.private_memories(),
    "ordinary": lambda *_: parts.ordinary(),
}
SPEED = "speed"
LEAST_RECORDS = 1000


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="recall", description="Measure whether the right memory is recalled, and how fast."
    )
    parser.add_argument(
        "--data",
        type=Path,
        help="LoCoMo's JSON file, SciFact's directory in BEIR's layout, or a directory that holds them",
    )
    parser.add_argument("--embedder", choices=MODELS, default=MINILM.name, help="make takes it as EMBEDDER=")
    parser.add_argument(
        "--parts", nargs="*", choices=[*PARTS, SPEED], help="by default, all for which there is data"
    )
    parser.add_argument(
        "--rankers",
        nargs="+",
        choices=RANKERS,
        default=list(RANKERS),
        help="the columns to measure; the others are kept from the last run",
    )
    parser.add_argument("--records", type=int, default=datasets.RECORDS, help="for the part 'speed'")
    parser.add_argument("--misses", action="store_true", help="list the questions that we answered wrongly")
    parser.add_argument("--publish", action="store_true", help=f"write all the kept figures to {PAGE.name}")
    options = parser.parse_args()
    if not LEAST_RECORDS <= options.records <= datasets.RECORDS:
        parser.error(f"--records must be from {LEAST_RECORDS} to {datasets.RECORDS}")
    if options.data:
        options.data = options.data.expanduser()

    options.found = {name: options.data and find(options.data) for name, find in FINDERS.items()}
    lacking = [name for name, path in options.found.items() if not path]
    if options.parts is None and len(lacking) < len(FINDERS):
        options.parts = [name for name in [*PARTS, SPEED] if name not in lacking]
        if lacking:
            announce(f"{options.data} has no data for: {', '.join(lacking)}")
    elif needed := [name for name in lacking if options.parts is None or name in options.parts]:
        parser.error(f"found no data for {', '.join(needed)}: give DATA=path, or choose other --parts")
    return options


@contextmanager
def new_tenant() -> Iterator[WarmConfig]:
    with scratch() as directory, Engine(embedders.DIMENSION, directory) as engine:
        yield engine.storage.config


def result(embedder: str, part: str) -> Path:
    return RESULTS / embedder / f"{part}.json"


def measure(name: str, embedder: Embedder, options: argparse.Namespace) -> list[Row]:
    part = PARTS[name](options.found.get(name), embedder)
    rows = [Row(each.title, len(each.questions), {}) for each in part.measures]
    for ranker in options.rankers:
        if part.needs_a_filter and ranker in (COSINE, BM25):
            continue
        announce(f"{name}: {figures.COLUMNS[ranker]}")
        answers = measures.answer(part.cases, part.measures, RANKERS[ranker], embedder, new_tenant)
        for row, each in zip(rows, part.measures, strict=True):
            row.values[ranker] = each.mean(answers)
            if options.misses and ranker == OURS and not row.is_subset:
                for question, found in each.misses(answers).items():
                    announce(f"  {row.title}: {question} found {', '.join(found)}")
    return figures.update(result(options.embedder, name), rows)


def write_page() -> None:
    kept = {model: [row for name in PARTS for row in figures.load(result(model, name))] for model in MODELS}
    if not all(result(model, name).exists() for model in MODELS for name in PARTS):
        raise SystemExit("to publish, first measure every part with each embedder")
    picture = PAGE.with_suffix(".svg")
    plot.draw(MINILM.name, kept[MINILM.name], picture)
    tables = [figures.markdown(model, rows) for model, rows in kept.items()]
    publish.fill(QUALITY_REGION, "\n\n".join([f"![The first table as bars]({picture.name})", *tables]))
    if SPEED_RESULT.exists():
        publish.fill(SPEED_REGION, SPEED_RESULT.read_text())


def main() -> None:
    options = parse_options()
    # CrewAI would draw a panel for every recall.
    event_listener.formatter.verbose = False
    RESULTS.mkdir(parents=True, exist_ok=True)
    embedder = Embedder(MODELS[options.embedder], data_directory())
    if rows := [row for name in PARTS if name in options.parts for row in measure(name, embedder, options)]:
        print(figures.markdown(options.embedder, rows), end="\n\n")
        if kept := {name for row in rows for name in row.values} - set(options.rankers):
            print(f"Kept from an earlier run: {', '.join(sorted(kept))}.")
        plot.draw(options.embedder, rows, picture := RESULTS / f"{options.embedder}.svg")
        print(f"The plot is {picture.relative_to(REPOSITORY)}.", end="\n\n", flush=True)
    if SPEED in options.parts:
        timed = speed.measure(options.records, DEFAULT in options.rankers)
        SPEED_RESULT.write_text(f"{publish.setting(SPEED_REGION)}\n\n{timed}")
        print(SPEED_RESULT.read_text())
    if options.publish:
        write_page()


if __name__ == "__main__":
    main()
