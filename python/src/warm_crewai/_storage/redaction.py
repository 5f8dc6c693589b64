"""Takes users' text and keys out of a provider's error message, which is going to be logged."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping

_HIDDEN = "***"
_MAX_MESSAGE_CHARS = 400
_SECRET_NAME = re.compile(r"key|token|secret|password|credential|authorization", re.IGNORECASE)
_MIN_SECRET_CHARS = 6
# After a name such as Bearer or api_key=, the user of a URL, or anything as long and mixed as a key.
_KEY_LIKE = re.compile(
    r"(?:(?<=Bearer )|(?<=key=)|(?<=token=)|(?<=key provided: ))[^\s'\"&]+"
    r"|(?<=://)[^/\s]+(?=@)|\bsk-[\w*-]+|\b(?=\w*\d)\w{20,}",
    re.IGNORECASE,
)
_ESCAPED_SPACE = re.compile(r"\\+[nrt]")
_ESCAPED_LETTERS = re.compile(r"(?:\w*\\+(?:x[0-9a-f]{2}|u[0-9a-f]{4}))+\w*", re.IGNORECASE)
_WORD = re.compile(r"\w+")
# Fewer common words in a row may be the provider's own, as in "too long".
_QUOTED_RUN = 3


def redacted(message: str, texts: Iterable[str], settings: object) -> str:
    """`settings` is the embedder's spec, whose keys the message may quote."""
    text = " ".join(texts)
    for secret in [text.strip(), *_secrets(settings), *_secrets(os.environ)]:
        if secret:
            message = re.sub(rf"(?<!\w){re.escape(secret[:_MAX_MESSAGE_CHARS])}(?!\w)", _HIDDEN, message)
    message = _KEY_LIKE.sub(_HIDDEN, message[: 10 * _MAX_MESSAGE_CHARS])
    message = _ESCAPED_LETTERS.sub(_HIDDEN, _ESCAPED_SPACE.sub(" ", message))
    message = _without_quotes_of(text, message)
    return re.sub(r"\*{3}(?:\W*\*{3})+", _HIDDEN, message)[:_MAX_MESSAGE_CHARS]


def _without_quotes_of(text: str, message: str) -> str:
    spaced = f" {' '.join(_WORD.findall(text))} "
    words = _WORD.findall(message)
    quoted = {i for i, word in enumerate(words) if _is_identifying(word, spaced)}
    for start in range(len(words) - _QUOTED_RUN + 1):
        if " ".join(words[start : start + _QUOTED_RUN]) in spaced:
            quoted.update(range(start, start + _QUOTED_RUN))
    hidden = (i in quoted for i in range(len(words)))
    return _WORD.sub(lambda word: _HIDDEN if next(hidden) else word[0], message)


def _is_identifying(word: str, spaced: str) -> bool:
    """A name, a number or a rare word gives something away even alone, or cut short."""
    is_common = word.isascii() and word.isalpha() and word.islower() and len(word) < 12
    return not is_common and (f" {word} " in spaced or (len(word) > 3 and word in spaced))


def _secrets(settings: object, is_secret: bool = False) -> Iterator[str]:
    if isinstance(settings, str):
        if is_secret and len(settings) >= _MIN_SECRET_CHARS:
            yield settings
    elif isinstance(settings, Mapping):
        for name, value in settings.items():
            yield from _secrets(value, bool(_SECRET_NAME.search(str(name))))
