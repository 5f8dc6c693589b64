"""Keeps a collection under one mask, since vectors under two would rank at random and raise nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from warm_crewai._documents import MASK, Document
from warm_crewai._embedder import Embedder
from warm_crewai._errors import WarmError
from warm_crewai._filters import has
from warm_crewai._steps import Steps

if TYPE_CHECKING:
    from warm_crewai._collection import Collection

Marks = set[str | None]


class MaskGuard:
    """It holds no reference to its collection, which can then let go of its connections at once."""

    def __init__(self, embedder: Embedder | None) -> None:
        self._embedder = embedder
        self.known: Marks | None = None
        """The marks that are ours, while the collection is known to hold documents that have them."""

    def check(self, collection: Collection) -> Steps[Marks]:
        """Raise unless all documents are under our mask, and return the marks that say so."""
        if known := self.known:
            return known
        ours = (yield from collection.codec()).mask_id
        summary = yield from collection.summarise({}, [MASK])
        marked, accepted = summary.values[MASK], {ours}
        if marked.keys() - accepted:
            raise _wrong_mask()
        # WARM's clients mask without leaving a mark.
        if ours and summary.count > sum(marked.values()):
            if not (
                self._embedder and (yield from collection.was_embedded_by(self._embedder, has(MASK, False)))
            ):
                raise _wrong_mask(
                    "; if WARM masked them with this one, set config.embedder to their embedder"
                )
            accepted.add(None)
        # While the collection is empty, a client with another mask may yet write first.
        if summary.count:
            self.known = accepted
        return accepted

    def check_read(self, collection: Collection, documents: Sequence[Document]) -> Steps[None]:
        is_masking = documents and (yield from collection.codec()).mask_id
        accepted = (yield from self.check(collection)) if is_masking else {None}
        if any(document.metadata.get(MASK) not in accepted for document in documents):
            raise _wrong_mask()


def _wrong_mask(hint: str = "") -> WarmError:
    return WarmError(
        "zero_trust_key is not the one that these records were saved with, so their neighbours would be "
        f"wrong; restore that key, or choose another collection{hint}",
        code="wrong_mask",
    )
