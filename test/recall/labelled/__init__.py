"""A small model-labelled set: a language model wrote the memories and the questions, and chose the answers.

In corrections.jsonl, `age_seconds` is the correction's age, and the old fact is `gap_seconds` older still.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from recall.cases import Case, Item, Question


def rows(name: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in Path(__file__).with_name(name).read_text().splitlines()]


def ordinary() -> Case:
    return Case.saved_singly(
        [Item(**row) for row in rows("memories.jsonl")],
        [
            Question.answered_by(row["question"], row["answer"], row["kind"])
            for row in rows("questions.jsonl")
        ],
    )


def corrections() -> Case:
    """The corrected facts, among the ordinary memories."""
    items, questions = ordinary().items, []
    for number, row in enumerate(rows("corrections.jsonl")):
        old = Item(f"old-{number}", row["old"], row["age_seconds"] + row["gap_seconds"], "/crew/assistant")
        correction = Item(f"correction-{number}", row["correction"], row["age_seconds"], "/crew/assistant")
        items += [old, correction]
        questions.append(Question.answered_by(row["question"], correction.id, row["kind"]))
    return Case.saved_singly(items, questions)
