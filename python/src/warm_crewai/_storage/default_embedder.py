"""The embedder of a crew that names none."""

from __future__ import annotations

from typing import Any

from crewai.rag.embeddings.providers.openai.openai_provider import OpenAIProvider

from warm_crewai._client.config import WarmConfig
from warm_crewai._errors import DimensionError, reported
from warm_crewai._storage.embedder import Alternatives

CREWAIS_EMBEDDER = {"provider": "openai", "config": {}}

_CREWAIS_MODEL, _CREWAIS_DIMENSION = "text-embedding-3-large", 3072
# Where a provider does not call its model setting "model_name". ONNX has a single model.
_MODEL_SETTING = {"voyageai": "model", "watsonx": "model_id", "onnx": None}
_SIZE_SETTING = {
    "azure": "dimensions",
    "google-vertex": "output_dimensionality",
    "openai": "dimensions",
    "openrouter": "dimensions",
    "voyageai": "output_dimension",
}


def default_embedder(config: WarmConfig) -> Any:
    """The config's, else the one named in the Secret, else CrewAI's for memory."""
    if config.embedder is not None:
        return config.embedder
    provider, model = config.embedder_provider, config.embedder_model
    if provider and model:
        name = _MODEL_SETTING.get(provider, "model_name")
        settings: dict[str, Any] = {name: model} if name else {}
        choices = [settings]
        if size := _SIZE_SETTING.get(provider):
            # A model with one size may refuse the setting, even when it names that size.
            choices.insert(0, settings | {size: config.input_dim})
        return Alternatives({"provider": provider, "config": each} for each in choices)
    # Known without a call, so the error names the mismatch and not a missing OpenAI key.
    default = OpenAIProvider()
    if default.model_name == _CREWAIS_MODEL and config.input_dim:
        dimension = default.dimensions or _CREWAIS_DIMENSION
        if dimension != config.input_dim:
            raise reported(DimensionError(config.input_dim, dimension, "CrewAI's default embedder"))
    return CREWAIS_EMBEDDER
