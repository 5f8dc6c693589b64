"""all-MiniLM-L6-v2 through ONNX, for the benchmarks and the tests that need a real embedder."""

from functools import cache

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

DIMENSION = 384
MODEL = "Xenova/all-MiniLM-L6-v2"
MODEL_TOKEN_LIMIT = 256
BATCH = 32


@cache
def _load() -> tuple[Tokenizer, onnxruntime.InferenceSession]:
    onnxruntime.disable_telemetry_events()
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_truncation(MODEL_TOKEN_LIMIT)
    tokenizer.no_padding()
    return tokenizer, onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))


def embed(texts: list[str]) -> NDArray[np.float32]:
    tokenizer, model = _load()
    tokens = [tokenizer.encode(text).ids for text in texts]
    lengths = np.array([len(ids) for ids in tokens])
    embeddings = np.empty((len(texts), DIMENSION), np.float32)
    # Texts of one length need no padding, which would be computed only to be masked.
    for length in np.unique(lengths):
        alike = np.flatnonzero(lengths == length)
        for start in range(0, len(alike), BATCH):
            rows = alike[start : start + BATCH]
            ids = np.array([tokens[row] for row in rows], np.int64)
            inputs = {
                "input_ids": ids,
                "attention_mask": np.ones_like(ids),
                "token_type_ids": np.zeros_like(ids),
            }
            embeddings[rows] = model.run(["last_hidden_state"], inputs)[0].mean(axis=1)
    return np.asarray(embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True), np.float32)
