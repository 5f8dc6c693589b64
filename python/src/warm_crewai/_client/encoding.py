"""JSON and text as the server takes them."""

import json
from collections.abc import Sequence
from typing import Any

from warm_crewai._errors import WarmError

_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def well_formed(text: str) -> str:
    """Put U+FFFD in place of each half of a surrogate pair, as extraction from a PDF leaves them."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def repaired(value: Any) -> Any:
    """The value with each of its texts well formed, to compare with what was stored."""
    if isinstance(value, dict):
        return {repaired(key): repaired(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(repaired, value))
    return well_formed(value) if isinstance(value, str) else value


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        return well_formed(text).encode()


def strict(identifier: str) -> str:
    """Repairing an id would make two ids one."""
    if well_formed(identifier) != identifier:
        raise WarmError(f"the id {identifier!a} holds half of a surrogate pair", code="invalid_json")
    return identifier


def encode(value: object) -> bytes:
    try:
        return utf8(_ENCODER.encode(value))
    except (TypeError, ValueError) as error:
        raise WarmError(f"cannot send this as JSON: {error}", code="invalid_json") from None


def with_items(members: dict[str, object], name: str, items: Sequence[bytes]) -> bytes:
    """Encode an object whose last member is an array of items that are encoded already."""
    parts = [part for item in items for part in (b",", item)][1:]
    return b"".join([encode(members | {name: []}).removesuffix(b"]}"), *parts, b"]}"])


def with_base64(members: dict[str, Any], name: str, text: bytes) -> bytes:
    """Encode an object whose last member is base64, which need not be searched for what to escape."""
    return b"".join([encode(members | {name: ""}).removesuffix(b'"}'), text, b'"}'])
