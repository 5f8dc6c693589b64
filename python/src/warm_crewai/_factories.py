"""The storage and the embedder that CrewAI gets under `install` or `use`."""

from __future__ import annotations

from typing import Any

from crewai.rag.embeddings.providers.openai.openai_provider import OpenAIProvider

from warm_crewai._config import WarmConfig
from warm_crewai._current import address, current
from warm_crewai._errors import DimensionError, WarmError, reported
from warm_crewai._knowledge import WarmKnowledgeStorage
from warm_crewai._memory import WarmMemoryStorage
from warm_crewai._owners import mark
from warm_crewai._steps import run

_DEFAULT_SPEC = "lancedb"
_DEFAULT_MODEL, _DEFAULT_MODEL_DIMENSION = "text-embedding-3-large", 3072
# Where a provider does not call its model setting "model_name". ONNX has a single model.
_MODEL_SETTING = {"voyageai": "model", "watsonx": "model_id", "onnx": None}


class TenantSpec(str):
    """What a Memory has for `storage`. A copy passes on this very object, and JSON only the address."""

    config: WarmConfig
    crews_embedder: Any
    """For the copy of an agent, which may have no crew."""

    @classmethod
    def of(cls, config: WarmConfig, crews_embedder: Any = None) -> TenantSpec:
        spec = cls(address(config))
        spec.config, spec.crews_embedder = config, crews_embedder
        return spec


def memory_storage(spec: str) -> WarmMemoryStorage | None:
    if isinstance(spec, TenantSpec):
        return WarmMemoryStorage(spec.config)
    if spec.startswith("warm://"):
        return WarmMemoryStorage(require_tenant(spec))
    # A Memory that names a path or another backend has asked for a store of its own.
    return WarmMemoryStorage(require_tenant()) if spec == _DEFAULT_SPEC else None


def knowledge_storage(embedder: Any, collection_name: str | None) -> WarmKnowledgeStorage:
    config = require_tenant()
    storage = WarmKnowledgeStorage(
        config, collection_name=collection_name, embedder=embedder or default_embedder(config)
    )
    mark(storage, config)
    run(storage._chunks.fingerprint())
    return storage


def require_tenant(expected: str | None = None) -> WarmConfig:
    """Return the current config, which must have the expected address."""
    config = current()
    if config is None:
        raise reported(
            WarmError(
                "there is no tenant here; build and restore crews inside `with warm_crewai.use(config)`"
            )
        )
    if expected not in (None, address(config)):
        raise reported(WarmError(f"this belongs to {expected}, and cannot be used with {address(config)}"))
    return config


def default_embedder(config: WarmConfig) -> Any:
    """For a crew that has none: the config's, else the one named in the Secret, else CrewAI's for memory."""
    if config.embedder is not None:
        return config.embedder
    provider, model = config.embedder_provider, config.embedder_model
    if provider and model:
        settings: dict[str, Any] = {}
        if name := _MODEL_SETTING.get(provider, "model_name"):
            settings[name] = model
        if provider in ("openai", "azure") and model.startswith("text-embedding-3-"):
            settings["dimensions"] = config.input_dim
        return {"provider": provider, "config": settings}
    # Known without a call, so the error names the misfit and not a missing OpenAI key.
    default = OpenAIProvider()
    if default.model_name == _DEFAULT_MODEL and config.input_dim:
        dimension = default.dimensions or _DEFAULT_MODEL_DIMENSION
        if dimension != config.input_dim:
            raise reported(DimensionError(config.input_dim, dimension, "CrewAI's default embedder"))
    return {"provider": "openai", "config": {}}
