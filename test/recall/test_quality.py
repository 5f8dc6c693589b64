"""Recall on the model-labelled set, through real CrewAI, a real engine and a real embedder.

A floor lies a question or two below what the ranking reaches, since processors round differently.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import pytest

from recall import labelled, measures, private, rankers, support
from recall.cases import DAY, Case, Item, Question
from recall.embedders import DIMENSION, MINILM, Embedder
from recall.measures import Answers, Measure, first, hit

pytestmark = pytest.mark.usefixtures("contained")

Answer = Callable[[Case, rankers.Ranker], Answers]


@pytest.fixture(scope="module")
def answer(start_server: Any, tmp_path_factory: pytest.TempPathFactory) -> Answer:
    server, embedder = (
        start_server(DIMENSION, "--log-level=warn"),
        Embedder(MINILM, tmp_path_factory.mktemp("vectors")),
    )
    return lambda case, ranker: measures.answer(
        [case], [in_top_five(case)], ranker, embedder, lambda: nullcontext(server.new_tenant())
    )


def in_top_five(case: Case) -> Measure:
    return Measure("in the top 5", hit, case.questions)


def comes_first(case: Case, *kinds: str) -> Measure:
    return Measure("first", first, [each for each in case.questions if not kinds or each.kind in kinds])


def as_knowledge(case: Case) -> Case:
    """With the threshold of `Crew.query_knowledge`. At 0.6, a cosine below 0.2 hides even an exact name."""
    return replace(case, is_knowledge=True, score_threshold=0.35)


@pytest.mark.parametrize("case", [support.case(), as_knowledge(support.case())], ids=["memory", "knowledge"])
def test_what_a_question_names_comes_first_among_look_alikes(answer: Answer, case: Case) -> None:
    assert comes_first(case).misses(answer(case, rankers.warm)) == {}


def test_a_correction_comes_before_the_fact_that_it_corrects(answer: Answer) -> None:
    case = labelled.corrections()
    ours, crewais = answer(case, rankers.warm), answer(case, rankers.crewai_ranking)

    assert len(comes_first(case, "same wording", "announced").misses(ours)) <= 3
    assert comes_first(case).mean(ours) >= 0.72, comes_first(case).misses(ours)
    assert in_top_five(case).misses(ours) == {}
    assert comes_first(case).mean(ours) > comes_first(case).mean(crewais)


@pytest.mark.parametrize(
    ("question", "right", "newer"),
    [
        ("What is the adult dose?", "The adult dose is 500 mg.", "The child dose was reduced to 125 mg."),
        ("Anna is allergic to what?", "Anna is allergic to nuts.", "Anne is now allergic to shellfish."),
        ("Write a 500 word blog post.", "Blog posts must avoid jargon.", "The printer is in room 500."),
        ("Was the refund in #41 paid?", "Ticket #41 is about a login.", "The refund in #42 was paid."),
        ("Was the refund for Anna paid?", "Anna called about a login.", "Anne called about a refund."),
    ],
)
def test_a_newer_memory_about_something_else_is_not_first(
    answer: Answer, question: str, right: str, newer: str
) -> None:
    items = [*labelled.ordinary().items, Item("right", right, 60 * DAY), Item("newer", newer, DAY)]
    case = Case.saved_singly(items, [Question.answered_by(question, "right", "look-alike")])

    assert comes_first(case).misses(answer(case, rankers.warm)) == {}


def test_relevance_outweighs_age_and_importance(answer: Answer) -> None:
    case = labelled.ordinary()
    ours, crewais = answer(case, rankers.warm), answer(case, rankers.crewai_ranking)

    assert in_top_five(case).mean(ours) >= 0.9, in_top_five(case).misses(ours)
    assert comes_first(case).mean(ours) >= 0.75, comes_first(case).misses(ours)
    assert in_top_five(case).mean(ours) >= 2 * in_top_five(case).mean(crewais)


def test_knowledge_is_found_by_its_words_and_by_its_meaning(answer: Answer) -> None:
    case = as_knowledge(labelled.ordinary())
    ours = answer(case, rankers.warm)

    assert in_top_five(case).mean(ours) >= 0.9, in_top_five(case).misses(ours)
    assert comes_first(case).mean(ours) >= 0.78, comes_first(case).misses(ours)
    assert comes_first(case, "rare word").misses(ours) == {}


def test_each_user_recalls_their_own_private_memory_and_no_other(answer: Answer) -> None:
    case = private.case()
    found = {question.user: ids for (question, _), ids in answer(case, rankers.warm).items()}

    assert found == {item.private_to: [item.id] for item in case.items}
