"""Vectors as they are sent: base64 of float32, masked if the config has a key for that."""

from __future__ import annotations

import base64
import hashlib
import struct
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from warm_crewai._errors import DimensionError, WarmError

Vector: TypeAlias = Sequence[float] | NDArray[np.float32]

_FLOAT32 = np.dtype("<f4")


class Codec:
    """The mask is WARM's: a keyed shuffle of the coordinates and their signs, which keeps every cosine."""

    def __init__(self, dimension: int, mask_key: str | None) -> None:
        self._dimension = dimension
        self._order: NDArray[np.intp] | slice = slice(None)
        self._signs = np.ones(dimension, _FLOAT32)
        self.mask_id: str | None = None
        """Tells masks apart, and is no help in undoing one."""
        if mask_key:
            key = _stretch(mask_key)
            prefix = b"hms-dense-mask-v1" + key
            tags = [
                hashlib.sha256(prefix + struct.pack("<QI", dimension, i)).digest() for i in range(dimension)
            ]
            self._order = np.array(sorted(range(dimension), key=tags.__getitem__))
            self._signs = np.array([1 if tag[-1] % 2 else -1 for tag in tags], _FLOAT32)
            self.mask_id = hashlib.sha256(b"warm-mask-id" + key).hexdigest()[:16]

    def encode(self, vector: Vector | None) -> bytes:
        values = (
            np.zeros(self._dimension, _FLOAT32) if vector is None else as_float32(vector, self._dimension)
        )
        if self.mask_id:
            values = (values * self._signs)[self._order]
        return base64.b64encode(values.tobytes())

    def decode(self, encoded: str) -> list[float]:
        values = np.empty(self._dimension, _FLOAT32)
        values[self._order] = np.frombuffer(base64.b64decode(encoded), _FLOAT32)
        unmasked: list[float] = (values * self._signs).tolist()
        return unmasked


# Stretching a key is slow by design, and a crew makes a new storage at every kickoff.
codec_for = lru_cache(maxsize=1024)(Codec)


def as_float32(vector: Vector, dimension: int) -> NDArray[np.float32]:
    try:
        values = _as_array(vector)
    except (TypeError, ValueError):
        raise WarmError("a vector must be a flat list of numbers") from None
    if values.ndim != 1:
        raise WarmError(f"a vector must be a flat list of numbers, not of shape {values.shape}")
    if len(values) != dimension:
        raise DimensionError(dimension, len(values))
    if not np.isfinite(values).all():
        raise WarmError("a vector holds NaN, or a number too large for float32", code="invalid_request")
    return values


def _as_array(vector: Vector) -> NDArray[np.float32]:
    if isinstance(vector, list):
        # A third of the time that NumPy takes. What is not a list of floats is left to it.
        with suppress(struct.error, OverflowError):
            return np.frombuffer(struct.Struct(f"<{len(vector)}f").pack(*vector), _FLOAT32)
    return np.asarray(vector, _FLOAT32)


def _stretch(passphrase: str) -> bytes:
    return hashlib.scrypt(
        passphrase.encode(), salt=b"warm-sdk-mask-v1", n=1 << 15, r=8, p=1, dklen=32, maxmem=64 << 20
    )
