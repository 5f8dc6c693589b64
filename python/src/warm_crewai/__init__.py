"""Durable, isolated CrewAI memory on warm-server."""

from warm_crewai._config import WarmConfig
from warm_crewai._errors import WarmError
from warm_crewai._install import install
from warm_crewai._memory import WarmMemoryStorage

__all__ = ["WarmConfig", "WarmError", "WarmMemoryStorage", "install"]
