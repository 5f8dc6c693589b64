"""What a knowledge source is called, and which chunks it has now."""

from __future__ import annotations

import inspect
import os
from pathlib import Path
from typing import Any

from crewai.knowledge.source.base_knowledge_source import BaseKnowledgeSource

from warm_crewai._documents import digest
from warm_crewai._errors import WarmError

Label = frozenset[str]
"""The digests of a source's name, or of its paths. Labels that overlap are of the same source."""

UNNAMED: Label = frozenset({"unnamed"})

# A label goes in each chunk's metadata. Two long lists that mostly agree share their least digests.
_MOST_DIGESTS = 16
# From `save` to the source's `add`, with room for a subclass or a wrapper.
_MOST_FRAMES = 5


def label_of(source: BaseKnowledgeSource) -> Label:
    if name := source.metadata.get("name"):
        names = [f"name {name}"]
    else:
        names = [f"path {_portable(path)}" for path in getattr(source, "safe_file_paths", ())]
    digests = sorted({digest(each)[:16] for each in names})
    return frozenset(digests[:_MOST_DIGESTS]) or UNNAMED


def label_of_caller() -> Label:
    """CrewAI does not tell a storage which source is saving, but the source is the one that calls."""
    frame = inspect.currentframe()
    for _ in range(_MOST_FRAMES + 1):
        if frame is None:
            break
        if isinstance(caller := frame.f_locals.get("self"), BaseKnowledgeSource):
            return label_of(caller)
        frame = frame.f_back
    return UNNAMED


def reread(source: BaseKnowledgeSource) -> list[str]:
    """Bring a source up to date with its files or content, and return its chunks.

    A source reads its files only when it is built, and keeps every chunk that it ever made.
    Left so, it would save the stale ones again at the next kickoff.
    """
    if not isinstance(source, BaseKnowledgeSource):
        raise WarmError(f"sync takes knowledge sources, not {type(source).__name__}")
    recorder: Any = _Recorder()
    storage, source.storage, source.chunks = source.storage, recorder, []
    try:
        # Most sources read their files in the first, and Docling's in a validator.
        source.model_post_init(None)
        type(source).model_validate(source)
        source.add()
    finally:
        source.storage = storage
    return list(recorder.chunks)


def _portable(path: Path | str) -> str:
    """The same however the path is written, and wherever the project is unpacked."""
    absolute, here = Path(os.path.abspath(path)), Path.cwd()
    return (absolute.relative_to(here) if absolute.is_relative_to(here) else absolute).as_posix()


class _Recorder:
    def __init__(self) -> None:
        self.chunks: list[str] = []

    def save(self, documents: list[str]) -> None:
        self.chunks += documents
