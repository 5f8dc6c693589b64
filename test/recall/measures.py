"""How answers are scored."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from recall.cases import Case, Question
from recall.embedders import Embedder
from recall.rankers import Ranker
from warm_crewai import WarmConfig

Metric = Callable[[Question, list[str], int], float]
Answers = dict[tuple[Question, int], list[str]]
"""The ids that were found, by the question and the limit with which it was asked."""


def first(question: Question, found: list[str], limit: int) -> float:
    return hit(question, found[:1], limit)


def hit(question: Question, found: list[str], _: int) -> float:
    return any(ids.intersection(found) for ids in question.evidence)


def evidence_recall(question: Question, found: list[str], _: int) -> float:
    return statistics.fmean(not ids.isdisjoint(found) for ids in question.evidence)


def ndcg(question: Question, found: list[str], limit: int) -> float:
    relevant = frozenset[str]().union(*question.evidence)
    gains = [1 / math.log2(rank + 2) for rank in range(limit)]
    earned = sum(gain for gain, each in zip(gains, found, strict=False) if each in relevant)
    return earned / sum(gains[: len(relevant)])


@dataclass(frozen=True)
class Measure:
    title: str
    metric: Metric
    questions: list[Question]
    limit: int = 5

    def mean(self, answers: Answers) -> float:
        return statistics.fmean(self._score(question, answers) for question in self.questions)

    def misses(self, answers: Answers) -> dict[str, list[str]]:
        """What was found for each question that scored nothing."""
        return {
            each.text: answers[each, self.limit] for each in self.questions if not self._score(each, answers)
        }

    def _score(self, question: Question, answers: Answers) -> float:
        return self.metric(question, answers[question, self.limit], self.limit)


def answer(
    cases: list[Case],
    measures: list[Measure],
    ranker: Ranker,
    embedder: Embedder,
    new_tenant: Callable[[], AbstractContextManager[WarmConfig]],
) -> Answers:
    """Stores each case in a tenant of its own, and asks what the measures need."""
    wanted = dict.fromkeys((question, each.limit) for each in measures for question in each.questions)
    answers: Answers = {}
    for case in cases:
        own = set(case.questions)
        embedder.embed_query([question.text for question in case.questions])  # faster than one by one
        with new_tenant() as config, ranker(case, embedder, config) as ask:
            answers |= {(each, limit): ask(each, limit) for each, limit in wanted if each in own}
    return answers
