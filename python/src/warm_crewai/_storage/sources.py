"""What a knowledge source is called, and which chunks it has now."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from crewai.knowledge.source.base_knowledge_source import BaseKnowledgeSource
from pydantic_core import to_jsonable_python

from warm_crewai._client.encoding import encode, well_formed
from warm_crewai._errors import WarmError
from warm_crewai._storage.documents import digest

Label = frozenset[str]
"""The digests of a source's name, or of its paths. To `sync`, labels that overlap are of the same source."""

UNNAMED: Label = frozenset({"unnamed"})

# A label goes in each chunk's metadata. Two long lists that mostly agree share their least digests.
_MOST_DIGESTS = 16


@dataclass
class Source:
    """The chunks of the sources that have one label, as they were when they were read."""

    label: Label
    name: str
    texts: dict[str, str] = field(default_factory=dict)
    metadata: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """By chunk id. Sources with no name share a label, and may have the same text with other metadata."""

    def add(self, texts: Iterable[str], metadata: dict[str, Any]) -> None:
        # What JSON cannot hold, such as a date or a path, is stored as its text.
        stored = json.loads(encode(_jsonable(metadata)))
        for text in texts:
            if text.strip():
                chunk_id = digest(text)[:32]
                self.texts[chunk_id] = well_formed(text)
                if stored not in self.metadata.setdefault(chunk_id, []):
                    self.metadata[chunk_id].append(stored)

    @cached_property
    def version(self) -> str:
        return digest(json.dumps(self.metadata, sort_keys=True))[:16]


class _Added(list[str]):
    """A source's chunks after it has been read. CrewAI would keep them, and add the next reading's."""

    preset: list[str]
    """Those that the source had before it was ever read."""


class _Recorder:
    def __init__(self) -> None:
        self.saved: list[tuple[list[str], dict[str, Any]]] = []

    def save(self, documents: list[str]) -> None:
        self.save_with(documents)

    async def asave(self, documents: list[str]) -> None:
        self.save_with(documents)

    def save_with(self, documents: list[str], metadata: Any = None) -> None:
        self.saved += [([text], each) for text, each in with_metadata(documents, metadata)]


class _Reading:
    """Adds a copy of a source to a recorder, since CrewAI does not tell a storage which source is saving.

    The source itself may be in use by another crew, in another thread.
    """

    def __init__(self, source: BaseKnowledgeSource) -> None:
        if not isinstance(source, BaseKnowledgeSource):
            raise WarmError(f"sync takes knowledge sources, not {type(source).__name__}")
        self._source, self._recorder = source, _Recorder()
        self._preset = getattr(source.chunks, "preset", source.chunks)
        self.copy = source.model_copy(update={"chunks": list(self._preset), "storage": self._recorder})

    def finish(self, into: dict[Label, Source]) -> None:
        source, added = self._source, _Added(self.copy.chunks)
        added.preset = self._preset
        source.chunks = added
        label, name = _label_of(source)
        merged = into.setdefault(label, Source(label, name))
        merged.add([text for (text,), own in self._recorder.saved if not own], source.metadata)
        for texts, own in self._recorder.saved:
            if own:
                merged.add(texts, source.metadata | own)


def read(sources: Iterable[BaseKnowledgeSource]) -> list[Source]:
    by_label: dict[Label, Source] = {}
    for reading in map(_Reading, sources):
        reading.copy.add()
        reading.finish(by_label)
    return list(by_label.values())


async def aread(sources: Iterable[BaseKnowledgeSource]) -> list[Source]:
    by_label: dict[Label, Source] = {}
    for reading in map(_Reading, sources):
        await reading.copy.aadd()
        reading.finish(by_label)
    return list(by_label.values())


def reload_files(source: BaseKnowledgeSource) -> BaseKnowledgeSource:
    """A source reads its files only when it is built."""
    if isinstance(source, BaseKnowledgeSource):
        source.chunks = list(getattr(source.chunks, "preset", []))
        # Most sources read their files in the first, and Docling's in a validator.
        source.model_post_init(None)
        type(source).model_validate(source)
    return source


def with_metadata(documents: list[str], metadata: Any) -> list[tuple[str, dict[str, Any]]]:
    """Pair each text with its metadata, of which there is one for all, or one for each."""
    if isinstance(documents, str):
        raise WarmError("documents must be a list of texts, not one text")
    each = metadata if isinstance(metadata, list | tuple) else [metadata] * len(documents)
    if len(each) != len(documents) or not all(one is None or isinstance(one, dict) for one in each):
        raise WarmError("metadata must be a dict, or a list with a dict for each document")
    return [(text, one or {}) for text, one in zip(documents, each, strict=True)]


def _label_of(source: BaseKnowledgeSource) -> tuple[Label, str]:
    if name := source.metadata.get("name"):
        kind, names = "name", [str(name)]
    else:
        kind, names = "path", [_portable(path) for path in getattr(source, "safe_file_paths", ())]
    digests = sorted({digest(f"{kind} {each}")[:16] for each in names})
    shown = ", ".join(names[:3]) + (", ..." if names[3:] else "")
    return frozenset(digests[:_MOST_DIGESTS]) or UNNAMED, ascii(shown) if shown else type(source).__name__


def _portable(path: Path | str) -> str:
    """The same however the path is written, and wherever the project is unpacked."""
    absolute, here = Path(os.path.abspath(path)), Path.cwd()
    return (absolute.relative_to(here) if absolute.is_relative_to(here) else absolute).as_posix()


def _jsonable(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _jsonable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_jsonable, value))
    # pydantic refuses half of a surrogate pair, which `encode` repairs.
    return value if isinstance(value, str) else to_jsonable_python(value, fallback=str, inf_nan_mode="null")
