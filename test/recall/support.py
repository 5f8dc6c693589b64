"""Generates a support crew's memories, which differ in little but an identifier, and questions naming one."""

from __future__ import annotations

import itertools
import random

from recall.cases import DAY, Case, Item, Question

PER_KIND = 60
ASKED_PER_KIND = 20

FIRST_NAMES = ["William", "Robert", "Daniel", "Daniela", "Michael", "Michaela", "Ann", "Anna", "Jon", "John"]
LAST_NAMES = ["Williams", "Roberts", "Daniels", "Michaels", "Johnson", "Johnston", "Peters", "Peterson"]
DOMAINS = ["acme.example", "acme-corp.example", "mail.acme.example"]
PROBLEMS = [
    "a double charge on the last invoice",
    "a password reset link that never arrives",
    "an export that stops halfway",
    "a dashboard that loads slowly",
    "a refund that has not been paid",
    "webhooks that are delivered twice",
    "a file upload that fails",
    "calendar events that do not sync",
]
OUTCOMES = [
    "It was escalated to engineering.",
    "It was resolved by clearing the cache.",
    "A credit was issued.",
    "We are waiting for the customer's logs.",
    "A workaround was sent by email.",
]
MEMORIES = {
    "ticket": ["Ticket {} is about {}.", "The customer opened {} to report {}.", "{}: complaint about {}."],
    "error code": ["Error {} comes with {}.", "The logs showed code {} during {}.", "{} was seen with {}."],
    "version": ["Release {} has a known issue: {}.", "After upgrading to {}, users reported {}."],
    "e-mail address": ["The user {} wrote in about {}.", "An email from {} describes {}."],
    "name": ["{} called about {}.", "The customer {} reported {}.", "Spoke with {} about {}."],
}
# Some questions share more of their wording with other memories than with the right one.
QUESTIONS = {
    "ticket": ["What is the status of ticket {}?", "What did the customer report in {}?", "{}"],
    "error code": ["What does error {} mean?", "The logs show code {}. Was it escalated to engineering?"],
    "version": ["What is the known issue in release {}?", "Is it safe to upgrade to {}?"],
    "e-mail address": ["What did {} write in about?", "Draft a reply to the customer's email from {}."],
    "name": ["What did {} call about?", "Was a credit issued to the customer {}?", "Follow up with {}."],
}


def identifiers(chance: random.Random) -> dict[str, list[str]]:
    """Each kind is drawn from a small range, so that most have a neighbour that differs in one part."""
    people = list(itertools.product(FIRST_NAMES, LAST_NAMES))
    every = {
        "ticket": [f"{queue}-{number}" for queue in ("TCK", "INC") for number in range(40400, 40450)],
        "error code": [f"E{number}" for number in [*range(500, 510), *range(5000, 5080)]],
        "version": [f"v{a}.{b}.{c}" for a in (1, 2, 4) for b in (1, 2, 4, 14, 41) for c in (0, 1, 2, 4, 10)],
        "e-mail address": [
            f"{first}.{last}@{domain}".lower() for first, last in people[:30] for domain in DOMAINS
        ],
        "name": [f"{first} {last}" for first, last in people]
        + [f"{first} {last}" for first, last in itertools.permutations(["William", "Robert", "Daniel"], 2)],
    }
    return {kind: chance.sample(values, PER_KIND) for kind, values in every.items()}


def case(seed: int = 1) -> Case:
    chance = random.Random(seed)
    items, questions = [], []
    for kind, values in identifiers(chance).items():
        for value in values:
            report = chance.choice(MEMORIES[kind]).format(value, chance.choice(PROBLEMS))
            items.append(
                Item(
                    id=value,
                    text=f"{report} {chance.choice(OUTCOMES)}",
                    age_seconds=chance.uniform(0, 180 * DAY),
                    scope=chance.choice(["/support/billing", "/support/technical", "/support/accounts"]),
                    importance=chance.choice([0.3, 0.5, 0.7, 0.9]),
                )
            )
        for value in values[:ASKED_PER_KIND]:
            spelling = chance.choice([value, value.lower(), value.upper()])
            questions.append(
                Question.answered_by(chance.choice(QUESTIONS[kind]).format(spelling), value, kind)
            )
    return Case.saved_singly(items, questions)
