"""Keeps the memories of a scope to one model, since vectors of two would rank at random and raise nothing."""

from __future__ import annotations

import time

from warm_crewai._client.steps import Steps
from warm_crewai._errors import EmbedderError, WarmError
from warm_crewai._storage import layout
from warm_crewai._storage.collection import Collection
from warm_crewai._storage.documents import EMBEDDER
from warm_crewai._storage.embedder import SAME_MODEL_COSINE, Embedder, of_same_model
from warm_crewai._storage.filters import Filter, all_of, has

# How long a check holds. Another client may empty a scope, and fill it with another model.
_CHECK_SECONDS = 60.0
_MAX_REMEMBERED = 4096
# The vectors of two unrelated models have a cosine near 0.
_RELATED_COSINE = 0.5

# The fingerprint that unmarked records were found to have, by their place, their number and the cosine asked.
# A service builds a crew for each request, and must not embed the samples each time.
_sampled: dict[tuple[str, int, float], str] = {}
_forgotten_at = 0.0


def forget_checks() -> None:
    """For when this process has changed the records in another way, as by a revert."""
    global _forgotten_at
    _forgotten_at = time.time()
    _sampled.clear()


class ModelCheck:
    """A caller who builds a storage may make vectors in a way of its own, such as from a title and the text.

    So unless `is_strict`, a record with no mark need only be near its embedding, or not even that once
    the caller has saved vectors of its own. And an embedder is not refused for failing on our text.
    """

    def __init__(self, documents: Collection, address: str, is_strict: bool) -> None:
        self._documents = documents
        self._address = address
        self._is_strict = is_strict
        self._checked: dict[tuple[str, str, str | None], tuple[str, float]] = {}
        self.has_seen_own_vectors = False

    def mark_for(self, embedder: Embedder, scope: str | None, again: bool = False) -> Steps[str | None]:
        """Raise if another model made the vectors in a scope, and return the mark for this one's."""
        try:
            fingerprint = yield from embedder.fingerprint((yield from self._documents.server()).dimension)
            scope = layout.joined(scope, None)
            key = scope, fingerprint, self._documents.view().digest
            mark, until = self._checked.get(key, ("", 0.0))
            if again or until <= max(time.time(), _forgotten_at + _CHECK_SECONDS):
                mark, count = yield from self._check(embedder, scope, fingerprint)
                if len(self._checked) >= _MAX_REMEMBERED:
                    self._checked.clear()
                # While the scope is empty, a client with another model may yet write first.
                self._checked[key] = mark, time.time() + _CHECK_SECONDS if count else 0.0
        except EmbedderError:
            if self._is_strict:
                raise
            return None
        return mark

    def _check(self, embedder: Embedder, scope: str, fingerprint: str) -> Steps[tuple[str, int]]:
        where, place = all_of(layout.selecting(scope), layout.SEARCHABLE), f"{scope} of {self._address}"
        summary = yield from self._documents.summarise(where, [EMBEDDER])
        marked = summary.values[EMBEDDER]
        ours = of_same_model(marked, fingerprint)
        foreign = sum(count for mark, count in marked.items() if mark not in ours)
        # Releases before 0.3.0, WARM's adapter, an import and a caller with its own vectors leave no mark.
        unmarked = summary.count - sum(marked.values())
        if (
            unmarked
            and not foreign
            and not (yield from self._fits(embedder, fingerprint, where, place, unmarked))
        ):
            foreign = unmarked
        if foreign:
            raise WarmError(
                f"another embedder made the vectors of {foreign} of the memories in {place}, so their "
                "neighbours would be wrong; go back to that embedder, reset this memory, or embed it again "
                f"with WarmMemoryStorage().reembed({scope!r})",
                code="wrong_embedder",
            )
        # A hosted model's fingerprint varies a little. Reusing a stored one keeps the marks few.
        return (ours or [fingerprint])[0], summary.count

    def _fits(
        self, embedder: Embedder, fingerprint: str, where: Filter, place: str, count: int
    ) -> Steps[bool]:
        """Whether the embedder made the unmarked records, as far as a sample can tell."""
        if self.has_seen_own_vectors and not self._is_strict:
            return True
        least = SAME_MODEL_COSINE if self._is_strict else _RELATED_COSINE
        if not of_same_model([_sampled.get((place, count, least), "")], fingerprint):
            yield from self._documents.check_mask()
            unmarked = all_of(where, has(EMBEDDER, False))
            if (yield from self._documents.was_embedded_by(embedder, unmarked, least)) is False:
                return False
            if len(_sampled) >= _MAX_REMEMBERED:
                _sampled.clear()
            _sampled[place, count, least] = fingerprint
        return True
