"""Reads SciFact, in BEIR's layout, as knowledge."""

from __future__ import annotations

import csv
import gzip
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from recall.cases import Case, Item, Question


def find(data: Path) -> Path | None:
    """The directory of the corpus: `data` itself, or one named scifact below it."""
    return next((each for each in [data, *data.rglob("scifact")] if any(each.glob("corpus.jsonl*"))), None)


def case(directory: Path) -> Case:
    """A question's kind is its split, such as "test" for qrels/test.tsv or qrels-test.tsv."""
    corpus = [Item(row["_id"], f"{row['title']} {row['text']}") for row in _rows(directory, "corpus")]
    claims = {row["_id"]: row["text"] for row in _rows(directory, "queries")}
    questions = []
    for path in sorted([*directory.glob("qrels/*.tsv"), *directory.glob("qrels-*.tsv")]):
        relevant = defaultdict(list)
        for row in csv.DictReader(path.read_text().splitlines(), delimiter="\t"):
            if int(row["score"]) > 0:
                relevant[row["query-id"]].append(frozenset([row["corpus-id"]]))
        split = path.stem.removeprefix("qrels-")
        questions += [Question(claims[claim], tuple(evidence), split) for claim, evidence in relevant.items()]
    if not questions:
        raise SystemExit(f"{directory} has no judgements: put them in qrels/test.tsv or qrels/train.tsv")
    return Case([corpus], questions, is_knowledge=True)


def _rows(directory: Path, name: str) -> list[Any]:
    plain = directory / f"{name}.jsonl"
    with plain.open("rb") if plain.exists() else gzip.open(f"{plain}.gz") as lines:
        return [json.loads(line) for line in lines]
