"""Durable, isolated CrewAI memory and knowledge on warm-server."""

from warm_crewai._client.config import WarmConfig
from warm_crewai._crewai.storages import WarmKnowledgeStorage, WarmMemoryStorage
from warm_crewai._errors import MemoryNotRead, MemoryNotSaved, WarmError
from warm_crewai._install import install, uninstall, use
from warm_crewai._storage.hashing import HashingEmbedder

__all__ = [
    "HashingEmbedder",
    "MemoryNotRead",
    "MemoryNotSaved",
    "WarmConfig",
    "WarmError",
    "WarmKnowledgeStorage",
    "WarmMemoryStorage",
    "install",
    "uninstall",
    "use",
]
