"""The errors that the package raises."""

import logging

from crewai.memory.storage.backend import EmbeddingDimensionMismatchError


class WarmError(Exception):
    """A failure of configuration, connection or request.

    `status` and `code` are those of the server's reply, if there was one.
    """

    def __init__(self, message: str, status: int | None = None, code: str | None = None) -> None:
        Exception.__init__(self, message)
        self.status = status
        self.code = code


class DimensionError(WarmError, EmbeddingDimensionMismatchError):
    """A vector of the wrong length. CrewAI's own text advises a reset, which would not help here."""

    def __init__(self, stored_dim: int, new_dim: int) -> None:
        super().__init__(
            f"the embedder gives {new_dim} dimensions, but the server takes {stored_dim}; "
            "use the embedder that the CrewMemory was made for"
        )
        self.stored_dim = stored_dim
        self.new_dim = new_dim


def logged(error: WarmError) -> WarmError:
    """Log an error on its way up: CrewAI hides a failed save, and shows a failed search as no memories."""
    logging.getLogger("warm_crewai").error("%s", error)
    return error
