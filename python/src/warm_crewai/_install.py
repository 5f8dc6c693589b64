"""Makes warm-server the default memory of a process."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from functools import wraps
from typing import Any

from crewai.memory.storage.factory import set_memory_storage_factory
from crewai.memory.types import embed_text
from crewai.memory.unified_memory import Memory

from warm_crewai._config import WarmConfig
from warm_crewai._errors import DimensionError, WarmError
from warm_crewai._memory import WarmMemoryStorage

_DEFAULT_SPEC = "lancedb"
_DEFAULT_EMBEDDER_DIM = 3072
# Long enough for a new pod's network to come up, and short enough for a wrong URL to fail promptly.
_CHECK_SECONDS = 5.0
# Where a provider does not call its model setting "model_name". ONNX has a single model.
_MODEL_SETTING = {"voyageai": "model", "watsonx": "model_id", "onnx": None}

_crewai_init = Memory.__init__


def install(config: WarmConfig | None = None) -> None:
    """Keep the memory of every crew, agent and flow built from now on in the tenant.

    Without a config it reads the tenant's Secret, as `WarmConfig.from_env` does. It raises
    `WarmError` unless the server answers, accepts the key and has the expected dimension.
    """
    config = config or WarmConfig.from_env()
    with closing(
        WarmMemoryStorage(replace(config, timeout=_CHECK_SECONDS, retry_for=_CHECK_SECONDS))
    ) as check:
        checked = replace(config, input_dim=check.input_dim)
    # A Memory that names a path or another backend has asked for a store of its own.
    set_memory_storage_factory(lambda spec: WarmMemoryStorage(checked) if spec == _DEFAULT_SPEC else None)
    # The factory is not told the embedder. model_post_init would be a narrower hook, but pydantic
    # copies that into each subclass, so one defined before this call would go unchecked.
    Memory.__init__ = _init  # type: ignore[method-assign,assignment]


@wraps(_crewai_init)
def _init(memory: Memory, /, **fields: Any) -> None:
    _crewai_init(memory, **fields)
    if isinstance(memory.storage, str) and isinstance(memory._storage, WarmMemoryStorage):
        _fit_embedder(memory, memory._storage.config)


def _fit_embedder(memory: Memory, config: WarmConfig) -> None:
    """Choose the embedder and check it now, because a crew hides the failure of every later save."""
    # Every Flow builds a Memory, wanted or not, so one that never uses it must not need an embedder.
    is_flow_default = memory.embedder is None and (memory.root_scope or "").startswith("/flow/")
    if memory.embedder is None:
        memory.embedder = _named_embedder(config)
    if is_flow_default or config.input_dim is None:
        return
    if memory.embedder is None:
        if config.input_dim != _DEFAULT_EMBEDDER_DIM:
            raise WarmError(
                f"CrewAI's default embedder gives {_DEFAULT_EMBEDDER_DIM} dimensions, but the server takes "
                f"{config.input_dim}; pass the embedder that the CrewMemory was made for, as in "
                "Crew(embedder=...) or Agent(memory=Memory(embedder=...))"
            )
        return
    dimension = len(embed_text(memory._embedder, "dimension check"))
    if dimension != config.input_dim:
        # Not a DimensionError itself, since pydantic would wrap a ValueError in one of its own.
        raise WarmError(str(DimensionError(config.input_dim, dimension)))


def _named_embedder(config: WarmConfig) -> dict[str, Any] | None:
    provider, model = config.embedder_provider, config.embedder_model
    if not provider or not model:
        return None
    settings: dict[str, Any] = {}
    if name := _MODEL_SETTING.get(provider, "model_name"):
        settings[name] = model
    if provider in ("openai", "azure") and model.startswith("text-embedding-3-"):
        settings["dimensions"] = config.input_dim
    return {"provider": provider, "config": settings}
