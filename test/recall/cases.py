"""What is stored in one tenant, and what is asked of it."""

from __future__ import annotations

from dataclasses import dataclass

DAY = 86_400


@dataclass(frozen=True)
class Item:
    """One memory or document. Its age is counted back from the moment at which the case is stored."""

    id: str
    text: str
    age_seconds: float = 0
    scope: str = "/"
    importance: float = 0.5
    private_to: str | None = None


@dataclass(frozen=True, eq=False)
class Question:
    """`evidence` has one entry for each thing to be found: the ids of the items that stand for it."""

    text: str
    evidence: tuple[frozenset[str], ...]
    kind: str
    user: str | None = None

    @classmethod
    def answered_by(cls, text: str, answer: str, kind: str, user: str | None = None) -> Question:
        return cls(text, (frozenset([answer]),), kind, user)


@dataclass(frozen=True)
class Case:
    """`saves` holds the items in the groups and the order in which they are stored."""

    saves: list[list[Item]]
    questions: list[Question]
    is_knowledge: bool = False
    score_threshold: float = 0.6
    """For knowledge. This is the default of `Knowledge.query`."""

    @classmethod
    def saved_singly(cls, items: list[Item], questions: list[Question]) -> Case:
        return cls([[item] for item in sorted(items, key=lambda item: -item.age_seconds)], questions)

    @property
    def items(self) -> list[Item]:
        return [item for save in self.saves for item in save]
