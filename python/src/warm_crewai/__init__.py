"""Durable, isolated CrewAI memory and knowledge on warm-server."""

from warm_crewai._client.config import WarmConfig
from warm_crewai._crewai.storages import WarmKnowledgeStorage, WarmMemoryStorage
from warm_crewai._errors import MemoryNotRead, MemoryNotSaved, WarmError
from warm_crewai._history import (
    Forgotten,
    RecordChange,
    RecordState,
    Reverted,
    Run,
    SkippedRecord,
    changes,
    forget_user,
    revert,
    runs,
)
from warm_crewai._install import install, uninstall, use
from warm_crewai._storage.hashing import HashingEmbedder

__all__ = [
    "Forgotten",
    "HashingEmbedder",
    "MemoryNotRead",
    "MemoryNotSaved",
    "RecordChange",
    "RecordState",
    "Reverted",
    "Run",
    "SkippedRecord",
    "WarmConfig",
    "WarmError",
    "WarmKnowledgeStorage",
    "WarmMemoryStorage",
    "changes",
    "forget_user",
    "install",
    "revert",
    "runs",
    "uninstall",
    "use",
]
