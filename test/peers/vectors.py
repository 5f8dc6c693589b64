"""Vectors in files of raw little-endian float32, which the Go program reads too."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]


def unit_length(vectors: Vectors) -> Vectors:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), np.float32)


def write(path: Path, chunks: Iterable[Vectors]) -> None:
    """An interrupted write leaves nothing that a later run would take for the whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    with draft.open("wb") as file:
        for chunk in chunks:
            chunk.astype("<f4", copy=False).tofile(file)
    draft.replace(path)


def read(path: Path, dimension: int) -> Vectors:
    return np.asarray(np.memmap(path, "<f4", mode="r")).reshape(-1, dimension)
