"""A coprocess that saves single records at a steady rate, between one request and the next."""

import itertools
import json
import select
import sys
import time
from pathlib import Path

from peers import records, vectors
from warm_crewai import WarmConfig, WarmMemoryStorage


def main() -> None:
    job = json.loads(input())
    storage = WarmMemoryStorage(WarmConfig(**job["config"]))
    spares = vectors.read(Path(job["held_out"]), job["dimension"])[job["first_spare"] :]
    pending = itertools.starmap(records.record, enumerate(itertools.cycle(spares), job["first_row"]))
    storage.save([next(pending)])
    _reply("ready")
    while sys.stdin.readline():
        _reply("writing")
        began, saves = time.monotonic(), 0
        # By the clock and not by pauses, so that a slow save does not lighten the load.
        while not _is_asked_by(began + saves / job["rate"]):
            storage.save([next(pending)])
            saves += 1
        if sys.stdin.readline():
            _reply({"saves": saves, "seconds": time.monotonic() - began})


def _is_asked_by(deadline: float) -> bool:
    return bool(select.select([sys.stdin], [], [], max(deadline - time.monotonic(), 0))[0])


def _reply(value: object) -> None:
    print(json.dumps(value), flush=True)


if __name__ == "__main__":
    main()
