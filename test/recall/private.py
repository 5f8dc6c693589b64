"""Generates users who each have one private memory, much like everyone else's."""

from __future__ import annotations

import itertools

from recall.cases import Case, Item, Question

SEATS = ["an aisle seat", "a window seat", "an exit row", "a front row", "a seat by the galley"]
FLIGHTS = ["early", "overnight", "short", "long", "weekend"]
CABINS = ["economy", "premium economy", "business class", "first class"]


def case() -> Case:
    items, questions = [], []
    for number, (seat, flight, cabin) in enumerate(itertools.product(SEATS, FLIGHTS, CABINS)):
        user = f"user-{number}"
        text = f"The user prefers {seat} in {cabin} on {flight} flights."
        items.append(Item(user, text, age_seconds=3600 * number, scope="/travel", private_to=user))
        questions.append(Question.answered_by("Which seat does the user prefer?", user, "private", user))
    return Case.saved_singly(items, questions)
