"""Durable, isolated CrewAI memory and knowledge on warm-server."""

from warm_crewai._config import WarmConfig
from warm_crewai._errors import WarmError
from warm_crewai._hashing import HashingEmbedder
from warm_crewai._install import install, use
from warm_crewai._knowledge import WarmKnowledgeStorage
from warm_crewai._memory import WarmMemoryStorage

__all__ = [
    "HashingEmbedder",
    "WarmConfig",
    "WarmError",
    "WarmKnowledgeStorage",
    "WarmMemoryStorage",
    "install",
    "use",
]
