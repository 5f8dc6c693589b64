"""JSON as the server takes it."""

import json
from collections.abc import Sequence
from typing import Any

from warm_crewai._errors import WarmError

_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def encode(value: object) -> bytes:
    try:
        return _ENCODER.encode(value).encode()
    except (TypeError, ValueError) as error:
        raise WarmError(f"cannot send this as JSON: {error}", code="invalid_json") from None


def with_items(members: dict[str, object], name: str, items: Sequence[bytes]) -> list[bytes]:
    """Encode, in parts, an object whose last member is an array of items that are encoded already."""
    parts = [part for item in items for part in (b",", item)][1:]
    return [encode(members | {name: []}).removesuffix(b"]}"), *parts, b"]}"]


def with_base64(members: dict[str, Any], name: str, text: bytes) -> bytes:
    """Encode an object whose last member is base64, which need not be searched for what to escape."""
    return b"".join([encode(members | {name: ""}).removesuffix(b'"}'), text, b'"}'])
