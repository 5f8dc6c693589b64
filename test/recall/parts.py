"""The parts of the benchmark that measure quality: their cases, and what is measured on them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from recall import labelled, locomo, private, scifact, support
from recall.cases import Case, Question
from recall.embedders import Embedder
from recall.measures import Measure, Metric, evidence_recall, first, hit, ndcg

# The ranking's constants were chosen on LoCoMo's first conversations, so the others are also shown apart.
TUNED_ON = 5


@dataclass(frozen=True)
class Part:
    cases: list[Case]
    measures: list[Measure]
    needs_a_filter: bool = False
    """Cosine alone and BM25 alone have none."""


def locomo_facts(path: Path, embedder: Embedder) -> Part:
    cases = locomo.cases(path, locomo.facts, embedder)
    return Part(cases, _evidence_recall("LoCoMo facts", cases))


def locomo_turns(path: Path, embedder: Embedder) -> Part:
    cases = locomo.cases(path, locomo.turns, embedder)
    hits = [
        Measure(f"LoCoMo turns, hit at 10, all categories{which}", hit, questions, limit=10)
        for which, questions in _halves(cases).items()
    ]
    return Part(cases, _evidence_recall("LoCoMo turns", cases) + hits)


def scifact_claims(directory: Path) -> Part:
    case = scifact.case(directory)
    splits = _by_kind(case).items()
    return Part([case], [Measure(f"SciFact {split}, nDCG at 10", ndcg, some, 10) for split, some in splits])


def identifiers() -> Part:
    case = support.case()
    return Part([case], _whole_and_by_kind("Identifier among look-alikes, first", first, case))


def corrections() -> Part:
    case = labelled.corrections()
    return Part([case], _whole_and_by_kind("Corrected fact, correction first", first, case))


def ordinary() -> Part:
    case = labelled.ordinary()
    in_five = Measure("Ordinary question, in the top 5", hit, case.questions)
    return Part([case], [in_five, *_whole_and_by_kind("Ordinary question, first", first, case)])


def private_memories() -> Part:
    case = private.case()
    return Part([case], [Measure("Own private memory, in the top 5", hit, case.questions)], True)


def _evidence_recall(name: str, cases: list[Case]) -> list[Measure]:
    return [
        Measure(
            f"{name}, evidence recall at 5{which}",
            evidence_recall,
            [each for each in questions if each.evidence and each.kind != locomo.ADVERSARIAL],
        )
        for which, questions in _halves(cases).items()
    ]


def _halves(cases: list[Case]) -> dict[str, list[Question]]:
    groups = {"": cases}
    if len(cases) > TUNED_ON:
        groups[f": conversations 1 to {TUNED_ON}"] = cases[:TUNED_ON]
        groups[f": conversations {TUNED_ON + 1} to {len(cases)}"] = cases[TUNED_ON:]
    return {which: [each for case in some for each in case.questions] for which, some in groups.items()}


def _whole_and_by_kind(title: str, metric: Metric, case: Case) -> list[Measure]:
    kinds = [Measure(f"{title}: {kind}", metric, some) for kind, some in _by_kind(case).items()]
    return [Measure(title, metric, case.questions), *kinds]


def _by_kind(case: Case) -> dict[str, list[Question]]:
    kinds: dict[str, list[Question]] = {}
    for question in case.questions:
        kinds.setdefault(question.kind, []).append(question)
    return kinds
