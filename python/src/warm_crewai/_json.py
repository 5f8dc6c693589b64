"""JSON as the server takes it."""

import json
from collections.abc import Sequence

from warm_crewai._errors import WarmError


def encode(value: object) -> bytes:
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
    except (TypeError, ValueError) as error:
        raise WarmError(f"cannot send this as JSON: {error}", code="invalid_json") from None


def with_items(members: dict[str, object], name: str, items: Sequence[bytes]) -> bytes:
    """Encode an object whose last member is an array of items that are encoded already."""
    return encode(members | {name: []}).removesuffix(b"]}") + b",".join(items) + b"]}"
