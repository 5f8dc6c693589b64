"""Real embeddings: WordNet's glosses through all-MiniLM-L6-v2."""

import random
from functools import cache

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from peers.machine import tool
from peers.vectors import Vectors, unit_length

DIMENSION = 384
MODEL = "Xenova/all-MiniLM-L6-v2"
MODEL_TOKEN_LIMIT = 256
BATCH = 32


@cache
def shuffled_glosses() -> list[str]:
    glosses = {
        line.partition(" | ")[2].strip()
        for path in tool("wordnet").glob("data.*")
        for line in path.read_text(encoding="latin-1").splitlines()
        if not line.startswith(" ")  # The licence is indented.
    }
    ordered = sorted(glosses - {""})
    random.Random(0).shuffle(ordered)
    return ordered


def embed(texts: list[str]) -> Vectors:
    onnxruntime.disable_telemetry_events()
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_truncation(MODEL_TOKEN_LIMIT)
    tokenizer.no_padding()
    model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))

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
    return unit_length(embeddings)
