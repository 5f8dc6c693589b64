"""Lists a tenant's runs, reverts them, and forgets its end users."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Literal, TypeVar
from urllib.parse import quote

from crewai import Memory
from crewai_core.paths import db_storage_path
from pydantic import TypeAdapter

from warm_crewai._client import steps
from warm_crewai._client.config import WarmConfig
from warm_crewai._client.encoding import encode, utf8
from warm_crewai._client.origin import in_no_run
from warm_crewai._client.pages import Pages
from warm_crewai._client.tenant import User, current_or_env
from warm_crewai._client.transport import Transport
from warm_crewai._crewai.memory import binding_of
from warm_crewai._crewai.runs import saving_memories
from warm_crewai._errors import WarmError
from warm_crewai._storage import layout
from warm_crewai._storage.documents import ID, Document, record_id_of
from warm_crewai._storage.models import forget_checks

T = TypeVar("T")

# Before Python 3.11, `fromisoformat` cannot read the server's nanoseconds.
_TIME = TypeAdapter(datetime)


@dataclass(frozen=True)
class Run:
    """What one kickoff, or one revert, wrote. The counts are of records."""

    id: str
    crew: str
    """The crew's or the flow's name, or the agent's role."""
    user: str | None = field(repr=False)
    started: datetime
    """The time of its first write, in UTC."""
    added: int
    changed: int
    removed: int


@dataclass(frozen=True, repr=False)
class RecordState:
    """A record at one time. One that is not a CrewAI memory, such as a note, has no scope."""

    content: str
    scope: str | None
    categories: list[str]
    metadata: dict[str, Any]

    def __repr__(self) -> str:
        # An LLM chooses the other fields from the content, so they are hidden too.
        return "RecordState(content=<hidden>)"


@dataclass(frozen=True)
class RecordChange:
    """What one write did to one record. A state is None if there was none, or it is no longer kept."""

    record_id: str
    action: Literal["added", "changed", "removed"]
    time: datetime
    before: RecordState | None
    after: RecordState | None


@dataclass(frozen=True)
class SkippedRecord:
    """One that a revert leaves as it is."""

    record_id: str
    reason: Literal["changed_later", "not_kept"]
    run_id: str | None
    """The run that last changed it, if that is known."""


@dataclass(frozen=True)
class Reverted:
    """The counts are of what the revert itself does."""

    run_id: str | None
    """The revert's own run. It is None in a dry run, and if nothing changed."""
    added: int
    changed: int
    removed: int
    skipped: int
    skipped_records: list[SkippedRecord]
    """The first 1,000."""
    revertible: bool
    """False if the tenant keeps no history, or has no room for all that the revert replaces."""
    dry_run: bool


@dataclass(frozen=True)
class Forgotten:
    """How much of a user's data is erased, and where more may remain."""

    memories: int
    notes: int
    history: int
    runs: int
    in_replaced_stores: int
    not_reached: list[str]
    task_outputs_file: Path
    dry_run: bool


def runs() -> Sequence[Run]:
    """List the runs of the current tenant, newest first. Older ones are fetched as they are read."""
    return _pages(current_or_env(), "runs", "runs", _run)


def changes(run_id: str) -> Sequence[RecordChange]:
    """List what a run did, in order. Later changes are fetched as they are read."""
    config, route = current_or_env(), f"runs/{quote(utf8(_checked_id(run_id)), safe='')}"
    return _pages(config, route, "changes", lambda each: _change(each, config))


def revert(
    run_id: str | None = None, *, since: datetime | None = None, force: bool = False, dry_run: bool = False
) -> Reverted:
    """Take back one run, or every write to the current tenant since a time, in one atomic write.

    A record that has changed since is left as it is and reported, unless `force` is set.
    """
    if (run_id is None) == (since is None):
        raise WarmError("revert takes either a run's id or since=, as in revert(runs()[0].id)")
    target = {"run": _checked_id(run_id)} if since is None else {"since": _timestamp(since)}
    config = current_or_env()
    reply = _write(config, "revert", {**target, "force": force, "dry_run": dry_run})
    return Reverted(
        run_id=reply.get("run"),
        added=reply["added"],
        changed=reply["changed"],
        removed=reply["removed"],
        skipped=reply["skipped"],
        skipped_records=[
            SkippedRecord(record_id_of(config.collection or "", each["id"]), each["reason"], each.get("run"))
            for each in reply["skipped_records"]
        ],
        revertible=reply["revertible"],
        dry_run=dry_run,
    )


def forget_user(user: str, *, dry_run: bool = False) -> Forgotten:
    """Erase an end user's memories, history, runs and notes from the current tenant. It cannot be undone."""
    digest, config = User.named(user).digest, current_or_env()
    reply = _write(config, "users/forget", {"user_digest": digest, "dry_run": dry_run})
    if not dry_run:
        for binding in filter(None, map(binding_of, saving_memories())):
            if (binding.store.config.url, binding.store.config.tenant_id) == (config.url, config.tenant_id):
                binding.unsaved.forget(digest)
    task_outputs = Path(db_storage_path(), "latest_kickoff_task_outputs.db")
    return Forgotten(
        memories=reply["documents"],
        notes=reply["notes"],
        history=reply["history"],
        runs=reply["runs"],
        in_replaced_stores=reply["in_replaced"],
        not_reached=[
            "backups and exports",
            f"CrewAI's own file of task outputs, {task_outputs}",
            *(f"the replaced store {name}, which cannot be read" for name in reply.get("unreadable", [])),
        ],
        task_outputs_file=task_outputs,
        dry_run=dry_run,
    )


def _pages(config: WarmConfig, route: str, name: str, read: Callable[[Any], T]) -> Pages[T]:
    transport = Transport(config)

    def fetch(cursor: str) -> tuple[list[T], str | None]:
        reply = _ask(transport.get(f"{route}?cursor={quote(cursor, safe='')}" if cursor else route))
        return list(map(read, reply[name])), reply.get("next")

    return Pages(fetch)


def _write(config: WarmConfig, route: str, request: dict[str, object]) -> Any:
    # A save that came later could bring back what this takes away.
    for memory in saving_memories():
        # A server can have several URLs, so only another tenant id rules a Memory out.
        binding = binding_of(memory)
        theirs = binding.store.config.tenant_id if binding else None
        if not (theirs and config.tenant_id and theirs != config.tenant_id):
            # CrewAI's own, which leaves a failure for whoever made the save.
            Memory.drain_writes(memory)
    try:
        # A revert is a run of its own, even inside a kickoff.
        with in_no_run():
            return _ask(Transport(config).write(route, encode(request)))
    finally:
        forget_checks()


def _ask(request: steps.Steps[Any]) -> Any:
    def explained() -> steps.Steps[Any]:
        try:
            return (yield from request)
        except WarmError as error:
            if error.code != "not_found":
                raise
            raise WarmError(
                "this warm-server is too old to list runs, revert or forget a user; set the CrewMemory's "
                "spec.image to 0.3.0 or later, and wait for all its pods to be replaced",
                error.status,
                error.code,
            ) from None

    return steps.run(explained())


def _checked_id(run_id: object) -> str:
    if not isinstance(run_id, str) or not run_id:
        raise WarmError("a run's id is a string that is not empty, such as runs()[0].id")
    return run_id


def _timestamp(moment: object) -> str:
    # A naive time is UTC in CrewAI and local in Python, and a wrong guess would revert hours of good work.
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise WarmError(
            "since must be a datetime with a time zone, such as a run's started; "
            "use .astimezone() for a local time, or .replace(tzinfo=timezone.utc) for one of CrewAI's"
        )
    return moment.astimezone(timezone.utc).isoformat()


def _time(timestamp: str) -> datetime:
    """Rounds down, so that `since=run.started` includes the run."""
    return _TIME.validate_python(timestamp).astimezone(timezone.utc)


def _run(reply: Any) -> Run:
    counts = reply["added"], reply["changed"], reply["removed"]
    return Run(reply["id"], reply["name"], reply["user"], _time(reply["started"]), *counts)


def _change(reply: Any, config: WarmConfig) -> RecordChange:
    before, after = reply["before"], reply["after"]
    metadata = (after or before or {}).get("metadata") or {}
    record_id = metadata.get(ID, record_id_of(config.collection or "", reply["id"]))
    return RecordChange(record_id, reply["action"], _time(reply["time"]), _state(before), _state(after))


def _state(reply: Any) -> RecordState | None:
    if reply is None:
        return None
    text, stored = reply["text"], reply["metadata"] or {}
    if layout.SCOPE not in stored:
        return RecordState(text, None, [], stored)
    metadata = Document("", stored).under(layout.METADATA_PREFIX)
    return RecordState(text, stored[layout.SCOPE], stored.get(layout.CATEGORIES, []), metadata)
