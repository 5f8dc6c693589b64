"""Which sources have a chunk. A chunk is stored once, and is deleted when its last claim goes.

Each claim is a key of its own in the chunk's metadata, so that one source's patch does not undo
another's. Its value is the version of the source that last had the chunk, or one of those below.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from warm_crewai._storage.sources import UNNAMED, Label

PREVIOUS = "previous"
"""The source's latest version has lost the chunk. A crew of the version before may still be running."""
SAVED = "saved"
"""A caller saved the text itself."""
UNVERSIONED = True
"""Releases before 0.3.0 wrote this, and no owner."""

OUTDATED = "warm_outdated"
"""Marks a chunk that only previous versions have, to hide it from those who search the whole collection."""

_CLAIM_PREFIX = "warm_source_"
_USED_PREFIX = "warm_used_"
_MAX_OWNERS = 32

Metadata = dict[str, Any]


class Claim(NamedTuple):
    label: Label
    owner: str
    """The digest of the crew or agent that was given the source. It is empty for any other caller."""

    @property
    def key(self) -> str:
        return _CLAIM_PREFIX + "_".join(sorted(self.label)) + (f"@{self.owner}" if self.owner else "")


ANONYMOUS = Claim(UNNAMED, "")
"""Nothing ties these chunks to earlier ones, so none ever counts as an edit of another."""


def used_key(owner: str) -> str:
    """Holds the day on which an owner last had the chunk in one of its sources."""
    return _USED_PREFIX + owner


def claims_in(metadata: Metadata) -> dict[Claim, Any]:
    claims = {}
    for key, value in metadata.items():
        if key.startswith(_CLAIM_PREFIX):
            digests, _, owner = key.removeprefix(_CLAIM_PREFIX).partition("@")
            claims[Claim(frozenset(digests.split("_")), owner)] = value
    return claims


def without(metadata: Metadata, *claims: Claim) -> Metadata:
    keys = {claim.key for claim in claims}
    return {key: value for key, value in metadata.items() if key not in keys}


def without_least_recent_owners(metadata: Metadata) -> Metadata:
    """Crews may be named after a ticket, and their claims on a common source would fill its metadata."""
    claims = claims_in(metadata)
    owners = sorted({each.owner for each in claims} - {""}, key=lambda each: metadata.get(used_key(each), ""))
    least_recent = owners[: 1 - _MAX_OWNERS]
    return without(metadata, *(each for each in claims if each.owner in least_recent))


def with_derived_keys(metadata: Metadata) -> Metadata | None:
    """Bring the keys that follow from the claims up to date. None means that the chunk has no claim left."""
    claims = claims_in(metadata)
    if not claims:
        return None
    used = {used_key(claim.owner) for claim in claims}
    kept = {
        key: value
        for key, value in metadata.items()
        if key != OUTDATED and (key in used or not key.startswith(_USED_PREFIX))
    }
    # Text with no name may be another document, and not an older version of this one.
    if all(value == PREVIOUS and claim.label != UNNAMED for claim, value in claims.items()):
        kept[OUTDATED] = True
    return kept
