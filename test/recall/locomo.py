"""Reads LoCoMo's conversations as memories. Each conversation is one case."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
from scipy.cluster.vq import kmeans2

from recall.cases import Case, Item, Question
from recall.embedders import Embedder

ADVERSARIAL = "category 5"
SCOPES = 8
NEWEST_AGE = timedelta(hours=1)

Reader = Callable[[Any, str], Iterator[tuple[str, Any]]]
"""Gives each memory of a conversation's session, with the turn or turns that it stands for."""


def facts(conversation: Any, session: str) -> Iterator[tuple[str, Any]]:
    for of_speaker in conversation["observation"].get(f"{session}_observation", {}).values():
        yield from of_speaker


def turns(conversation: Any, session: str) -> Iterator[tuple[str, Any]]:
    for turn in conversation["conversation"][session]:
        yield f"{turn['speaker']}: {turn['text']}", turn["dia_id"]


def find(data: Path) -> Path | None:
    """The file with the most conversations, if there are several."""
    found = [data] if data.is_file() else data.rglob("locomo*.json")
    return max(found, key=lambda path: path.stat().st_size, default=None)


def cases(path: Path, reader: Reader, embedder: Embedder) -> list[Case]:
    return [_spread(_case(each, reader), embedder) for each in json.loads(path.read_bytes())]


def _case(conversation: Any, reader: Reader) -> Case:
    starts = {
        name: datetime.strptime(conversation["conversation"][f"{name}_date_time"], "%I:%M %p on %d %B, %Y")
        for name in conversation["conversation"]
        if re.fullmatch(r"session_\d+", name)
    }
    memories = {name: list(reader(conversation, name)) for name in sorted(starts, key=starts.__getitem__)}
    now = NEWEST_AGE + max(starts[name] + timedelta(seconds=len(memories[name]) - 1) for name in starts)

    saves, standing_for = [], defaultdict(set)
    for name, of_session in memories.items():
        save = []
        for place, (text, its_turns) in enumerate(of_session):
            save.append(Item(f"{name}/{place}", text, (now - starts[name]).total_seconds() - place))
            for turn in _turn_ids(its_turns):
                standing_for[turn].add(save[-1].id)
        saves.append(save)

    questions = [
        Question(
            each["question"],
            tuple(
                frozenset(standing_for[turn]) for turn in _turn_ids(each["evidence"]) if standing_for[turn]
            ),
            f"category {each['category']}",
        )
        for each in conversation["qa"]
        if each["evidence"]
    ]
    return Case(saves, questions)


def _turn_ids(named: Any) -> set[str]:
    """LoCoMo names turns in a string or a list, and sometimes several in one string."""
    return set(re.findall(r"D\d+:\d+", str(named)))


def _spread(case: Case, embedder: Embedder) -> Case:
    """Files the memories by topic, as CrewAI's LLM would."""
    vectors = np.array(embedder([item.text for item in case.items]))
    topics = iter(kmeans2(vectors, SCOPES, minit="++", rng=0)[1])
    saves = [[replace(item, scope=f"/topic-{next(topics)}") for item in save] for save in case.saves]
    return replace(case, saves=saves)
