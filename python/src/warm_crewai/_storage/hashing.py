"""An embedder that needs no model."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from warm_crewai._errors import WarmError

_LEAST_DIMENSION = 8


@dataclass(eq=False)
class HashingEmbedder:
    """Hashes words and pairs of words, as WARM's does. Texts are near if they share words, not meaning."""

    dim: int = 384
    bigrams: bool = True

    def __post_init__(self) -> None:
        if self.dim < _LEAST_DIMENSION:
            raise WarmError(f"HashingEmbedder needs {_LEAST_DIMENSION} dimensions or more, not {self.dim}")

    def __call__(self, input: Sequence[str]) -> list[list[float]]:
        if isinstance(input, str):
            raise TypeError("HashingEmbedder takes a list of texts, not one text")
        return [self._embed(text) for text in input]

    def _embed(self, text: str) -> list[float]:
        words = re.findall(r"\w+", text.lower())
        pairs = map(" ".join, pairwise(words)) if self.bigrams else ()
        vector = [0.0] * self.dim
        for feature in (*words, *pairs):
            hashed = int.from_bytes(hashlib.blake2b(feature.encode(), digest_size=8).digest(), "little")
            vector[hashed % self.dim] += 1 if hashed >> 63 else -1
        norm = math.hypot(*vector)
        return [x / norm for x in vector] if norm else [1.0, *vector[1:]]
