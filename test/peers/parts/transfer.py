"""`warm-server import` and `export` on both stores: their time, and whether their memory grows."""

import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from peers import backends, engine, server
from peers.machine import peak_resident_bytes, program, scratch
from peers.report import Report, Row, Topic, duration, mebibytes, times
from peers.server import Server
from peers.timing import Sample

TARGET_SECONDS = 60
GROWTH, MOST_GROWTH = 10, 1.5
SEARCHES = 100
POLL_SECONDS = 0.005


@dataclass(frozen=True)
class Transfer:
    seconds: float
    file_bytes: int
    peaks: tuple[int, int]
    """The resident memory of the server and of the command."""


def measure(ours: Server, report: Report) -> None:
    with server.serving(ours.data.first(len(ours.data) // GROWTH)) as smaller:
        of_few = _pass_through_stores(smaller)
    for measured, many in _pass_through_stores(ours).items():
        shown = f"{duration(many.seconds)} for {mebibytes(many.file_bytes)}"
        verdict = f"under {TARGET_SECONDS} s", many.seconds < TARGET_SECONDS
        report.add(Row(Topic.TRANSFER, measured, str(ours.data), shown, "", "", *verdict))

        few = of_few[measured]
        growths = [after / before for before, after in zip(few.peaks, many.peaks, strict=True)]
        figures = (
            " / ".join(map(mebibytes, many.peaks)),
            f"ours at {len(smaller.data):,}: {' / '.join(map(mebibytes, few.peaks))}",
            " / ".join(map(times, growths)),
        )
        verdict = f"at most {MOST_GROWTH}×", max(growths) <= MOST_GROWTH
        report.add(
            Row(
                Topic.TRANSFER,
                "its peak resident memory, server / command",
                str(ours.data),
                *figures,
                *verdict,
            )
        )


def _pass_through_stores(source: Server) -> dict[str, Transfer]:
    """Each store imports what the one before it exported."""
    transfers, expected = {}, _results(source)
    with scratch() as directory:
        file = directory / "tenant.warm"
        _run(source, "export", file)
        for store, on_postgres in (("embedded", False), ("on PostgreSQL", True)):
            with server.empty(source.data, on_postgres=on_postgres) as copy:
                transfers[f"`warm-server import`, {store}"] = _run(copy, "import", file)
                backends.require_all(copy.data, copy.storage.count())
                if _results(copy) != expected:
                    raise RuntimeError(f"searches give other results after an import, {store}")
                file.unlink()
                copy.restart()  # or its peak would be that of the searches
                transfers[f"`warm-server export`, {store}"] = _run(copy, "export", file)
    return transfers


def _results(holder: Server) -> list[backends.Hits]:
    searches = Sample()
    for spare in holder.data.spares[:SEARCHES]:
        backends.time_search(holder.storage, spare, searches)
    return searches.answers


def _run(holder: Server, subcommand: str, file: Path) -> Transfer:
    command = [str(program(engine.PACKAGE)), subcommand, str(file)]
    os.sync()  # or the kernel would be writing out the step before meanwhile
    began, peak = time.perf_counter(), 0
    with subprocess.Popen(command, env=holder.client_variables(), stdout=subprocess.DEVNULL) as process:
        # The peak that wait4 gives would include this process's memory, from before the exec.
        while process.poll() is None:
            peak = max(peak, peak_resident_bytes(process.pid))
            time.sleep(POLL_SECONDS)
    seconds = time.perf_counter() - began
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Transfer(seconds, file.stat().st_size, (holder.peak_resident_bytes(), peak))
