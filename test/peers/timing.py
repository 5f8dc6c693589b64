"""Wall-clock times, taken in turns so that a slow spell of the machine falls on both sides."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ParamSpec

import numpy as np

ROUNDS = 5

Parameters = ParamSpec("Parameters")


@dataclass
class Sample:
    seconds: list[float] = field(default_factory=list)
    answers: list[Any] = field(default_factory=list)

    @property
    def median(self) -> float:
        return float(np.median(self.seconds))

    @property
    def p99(self) -> float:
        return float(np.percentile(self.seconds, 99))

    def add(self, seconds: float, answer: Any = None) -> None:
        self.seconds.append(seconds)
        self.answers.append(answer)

    def time(
        self, call: Callable[Parameters, Any], *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> None:
        began = time.perf_counter()
        answer = call(*args, **kwargs)
        self.add(time.perf_counter() - began, answer)


@dataclass(frozen=True)
class Contender:
    run: Callable[[range, Sample], None]
    """Makes the calls that have these numbers, and adds them to the sample."""
    calls: int


def alternate(*contenders: Contender, rounds: int = ROUNDS) -> list[Sample]:
    os.sync()  # or the kernel would be writing out a load meanwhile
    samples = [Sample() for _ in contenders]
    for turn in range(rounds):
        for each, sample in zip(contenders, samples, strict=True):
            each.run(range(each.calls * turn // rounds, each.calls * (turn + 1) // rounds), sample)
    return samples
