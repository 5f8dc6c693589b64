"""The `warm-crewai` command."""

from __future__ import annotations

import argparse
import logging
import sys
from dataclasses import replace
from pathlib import Path

import rich.progress
from rich.console import Console

from warm_crewai._cli.check import FAILED, findings
from warm_crewai._cli.lancedb import LocalMemory
from warm_crewai._client.config import WarmConfig
from warm_crewai._client.steps import run
from warm_crewai._errors import WarmError, log
from warm_crewai._install import verified
from warm_crewai._storage.memory import MemoryStore

_INTERRUPTED = 130


def main(argv: list[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    # Each failure is printed once below, and not by the logger too.
    log.addHandler(logging.NullHandler())
    try:
        if arguments.command == "check":
            return _check(arguments.collection)
        return _import_lancedb(arguments.path, arguments.collection)
    except WarmError as error:
        print(f"warm-crewai: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("warm-crewai: interrupted; run it again to carry on", file=sys.stderr)
        return _INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="warm-crewai")
    commands = parser.add_subparsers(required=True, dest="command", metavar="COMMAND")
    check = commands.add_parser(
        "check",
        help="say what a crew here would connect to, and whether it works",
        description="Try the server, TLS, key, quota and embedder that WARM_BINDING_DIR or the WARM_* "
        "variables name, and the installed CrewAI. It writes nothing. The status is 1 if a part fails.",
    )
    command = commands.add_parser(
        "import-lancedb",
        help="copy a crew's local memory to its tenant",
        description="Copy a crew's local memory to the tenant that WARM_BINDING_DIR or the WARM_* variables "
        "name. Records that the tenant has already are left as they are. To mask the vectors, set "
        "WARM_ZERO_TRUST_KEY.",
    )
    command.add_argument(
        "path", metavar="PATH", type=Path, help="the crew's storage directory, or its memory folder"
    )
    for each in check, command:
        each.add_argument("--collection", help="the collection of the crew's WarmConfig, if it has one")
    return parser


def _check(collection: str | None) -> int:
    status = 0
    for part, verdict, detail in findings(collection):
        # A server's or a provider's message must not drive the terminal.
        detail = "".join(each if each.isprintable() else " " for each in detail)
        print(f"{part:<9} {verdict:<8} {detail}".rstrip(), flush=True)
        status |= verdict == FAILED
    return status


def _import_lancedb(path: Path, collection: str | None) -> int:
    local = LocalMemory(path.expanduser())
    storage = MemoryStore(replace(WarmConfig.from_env(), collection=collection))
    run(verified(storage))
    columns = *rich.progress.Progress.get_default_columns(), rich.progress.MofNCompleteColumn()
    with rich.progress.Progress(*columns, console=Console(stderr=True)) as bar:
        task = bar.add_task("Importing", total=len(local))
        for progress in local.copy_to(storage):
            bar.update(task, completed=progress.done)
    for record_id, cause in progress.refused.items():
        print(f"warm-crewai: record {record_id!r}: {cause}", file=sys.stderr)
    print(f"{progress.imported} imported, {progress.present} already there, {len(progress.refused)} refused")
    return 1 if progress.refused else 0
