"""The subclass that a Memory gets when its storage is ours.

CrewAI's saving and update still do the work, and so does its recall unless the ranking is hybrid. For
each call they are given a storage that limits them to the Memory's scope, and an embedder that has
been checked.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any, Literal, NamedTuple, TypeVar

from crewai.hooks.dispatch import HookAborted
from crewai.memory.encoding_flow import EncodingFlow
from crewai.memory.recall_flow import RecallFlow
from crewai.memory.types import MemoryMatch, MemoryRecord
from crewai.memory.unified_memory import Memory

from warm_crewai._client.encoding import repaired, well_formed
from warm_crewai._client.steps import in_thread, run
from warm_crewai._client.tenant import pinned
from warm_crewai._context import setting
from warm_crewai._crewai import recall as hybrid
from warm_crewai._crewai.binding import Binding, is_misconfiguration
from warm_crewai._crewai.compatibility import Expected
from warm_crewai._crewai.consolidation import SEARCH_STEP, Consolidating
from warm_crewai._crewai.event_loop import is_on_a_loop, without_blocking
from warm_crewai._crewai.patching import change_class, is_overridden, mixed, private_state
from warm_crewai._crewai.recall import Question, hybrid_recall, touch
from warm_crewai._crewai.runs import Kickoff, current_run, hiding_run, note_saving
from warm_crewai._crewai.saving import Saving, cause_of
from warm_crewai._crewai.scoped import Recalling, Updating
from warm_crewai._crewai.unsaved import Unsaved
from warm_crewai._errors import MemoryNotSaved, WarmError, reported
from warm_crewai._storage import layout

T = TypeVar("T")

_BINDING = "_warm_binding"
_SAVE_OPTIONS = "scope categories metadata importance source private"
# Each is a condition, and a filter may have 1,024.
_MAX_SCOPES_IN_ONE_FILTER = 500

EXPECTED = [
    Expected(Memory, "_encode_batch", f"contents {_SAVE_OPTIONS} root_scope", "_storage _embedder"),
    Expected(Memory, "remember", "content scope ...", "_encode_batch"),
    Expected(Memory, "remember_many", "contents scope ..."),
    Expected(Memory, "_background_encode_batch", uses="_encode_batch"),
    Expected(Memory, "recall", uses="_storage _embedder"),
    *hybrid.EXPECTED,
    Expected(Memory, "update", "record_id content scope ...", "_storage _embedder"),
    Expected(Memory, "extract_memories", "content ..."),
    Expected(Memory, "reset", "scope", "_storage"),
    *(Expected(Memory, name, "") for name in ("reset_all", "drain_writes", "close")),
    *(Expected(Memory, name) for name in ("_embedder", "embedder", "storage", "root_scope", "read_only")),
    # `Consolidating` assumes that a save searches only to consolidate, and writes only one plan.
    *(Expected(EncodingFlow, name) for name in (SEARCH_STEP, "parallel_analyze", "execute_plans")),
    *(Expected(RecallFlow, name) for name in ("analyze_query_step", "filter_and_chunk", "search_chunks")),
]


class _Override(NamedTuple):
    memory: Memory
    storage: Any
    are_queries: bool


_override: ContextVar[_Override | None] = ContextVar("warm_crewai_override", default=None)
# The run that is told of a loss. CrewAI copies the context to the thread of a save.
_run_to_notify: ContextVar[Kickoff | Unsaved | None] = ContextVar("warm_crewai_run_to_notify", default=None)


class WarmMemory(Memory):
    def model_post_init(self, context: Any, /) -> None:
        """`type(memory)(...)` must give a plain Memory first, since its storage may not be ours."""
        release(self)
        self.model_post_init(context)

    @property  # type: ignore[misc]
    def _storage(self) -> Any:
        override = _override.get()
        if override and override.memory is self:
            return override.storage
        return require_binding(self).usable_store()

    @_storage.setter
    def _storage(self, storage: Any) -> None:
        release(self)
        self._storage = storage

    @property
    def _embedder(self) -> Any:
        override = _override.get()
        are_queries = bool(override and override.memory is self and override.are_queries)
        return require_binding(self).embedding_function(self, are_queries)

    def recall(
        self,
        query: str,
        scope: str | None = None,
        categories: list[str] | None = None,
        limit: int = 10,
        depth: Literal["shallow", "deep"] = "deep",
        source: str | None = None,
        include_private: bool = False,
        **unknown: Any,
    ) -> list[MemoryMatch]:
        """Only CrewAI's recall would know what to do with an argument that a later CrewAI adds."""
        binding, crewais_recall = require_binding(self), super().recall
        question = Question(query, categories, limit, depth, source, include_private)

        def search() -> list[MemoryMatch]:
            if not unknown and (matches := _hybrid_matches(self, [scope], question)) is not None:
                return matches
            searched = layout.joined(self.root_scope, scope)
            store = binding.store_for(self, scope)
            storage = Recalling(store, searched, None if scope else binding.former_root)
            binding.mark(self)
            with _with_storage(self, storage, are_queries=True):
                matches = crewais_recall(*repaired([query, scope, *question[1:]]), **repaired(unknown))
            if storage.failure:
                raise storage.failure
            touch(store, [match.record for match in matches])
            return matches

        return _reading(binding, search)

    def remember(self, content: str, *args: Any, **kwargs: Any) -> MemoryRecord | None:
        _check_before_saving(self)
        note_saving(self)
        with _keeping_user(require_binding(self)), setting(_run_to_notify, hiding_run()):
            return super().remember(content, *args, **kwargs)

    def remember_many(self, contents: list[str], *args: Any, **kwargs: Any) -> list[MemoryRecord]:
        binding = require_binding(self)
        with _keeping_user(binding), setting(_run_to_notify, (run := current_run()) or binding.unsaved):
            if not is_on_a_loop():
                _check_before_saving(self)
            if run:
                run.note_save(self)
            else:
                note_saving(self)
            return super().remember_many(contents, *args, **kwargs)

    def extract_memories(self, content: str, *args: Any, **kwargs: Any) -> list[str]:
        binding = require_binding(self)
        if self.read_only and (hiding_run() or binding.store.documents.is_known_read_only()):
            return []  # nothing would be saved, and a lone agent does not ask first
        try:
            return super().extract_memories(well_formed(content), *args, **kwargs)
        except HookAborted:
            raise
        except Exception as error:
            if run := hiding_run():
                lost = MemoryRecord(content=well_formed(content), scope=self.root_scope or "/")
                run.note_loss(binding.store.config, error, [lost])
            raise

    def _encode_batch(self, contents: list[str], *args: Any, **kwargs: Any) -> list[MemoryRecord]:
        binding, encode_batch = require_binding(self), super()._encode_batch
        names = f"{_SAVE_OPTIONS} root_scope".split()
        options: dict[str, Any] = dict.fromkeys(names) | {"private": False}
        options |= dict(zip(names, args, strict=False)) | kwargs
        if self.root_scope:
            options["root_scope"] = layout.kept_within(self.root_scope, options["root_scope"])

        def plan(storage: Consolidating, some: list[str]) -> list[MemoryRecord]:
            with _with_storage(self, storage):
                return encode_batch(some, **options)

        store = binding.store_for(self, layout.joined(options["root_scope"], options["scope"]))
        saving = Saving(store, lambda: binding.mark(self), plan, options)
        contents = list(map(well_formed, contents))
        try:
            return [] if _has_read_only_key(binding) else saving.save(contents)
        except HookAborted:
            raise
        except Exception as error:
            if run := _run_to_notify.get():
                lost = error.records if isinstance(error, MemoryNotSaved) else saving.unplanned(contents)
                run.note_loss(binding.store.config, cause_of(error), lost)
            raise

    def update(
        self, record_id: str, content: str | None = None, scope: str | None = None, *args: Any, **kwargs: Any
    ) -> MemoryRecord:
        binding = require_binding(self)
        storage = Updating(binding.usable_store(), self.root_scope or "/", lambda: binding.mark(self))
        run(binding.store.documents.server())  # so that `read_only` is known
        if scope is not None and self.root_scope:
            scope = layout.kept_within(self.root_scope, scope)
        with _with_storage(self, storage):
            return super().update(record_id, content and well_formed(content), scope, *args, **kwargs)

    def reset(self, scope: str | None = None) -> None:
        with _with_storage(self, require_binding(self).store_for(self, scope)):
            super().reset(scope)

    def reset_all(self) -> None:
        """`Crew.reset_memories` calls this, and CrewAI's would empty every other crew too."""
        self.reset()

    def drain_writes(self) -> None:
        """Raise for saves that failed outside any run. CrewAI's own drains, as in a recall, do not."""
        if run := current_run():
            # CrewAI also waits here as it unwinds from Ctrl-C, before that reaches the run.
            run.note_error(sys.exc_info()[1])
        without_blocking(super().drain_writes)
        if (binding := binding_of(self)) and not run and not _override.get():
            binding.unsaved.check()

    def close(self) -> None:
        # Closing reads nothing, so it needs no user.
        store = require_binding(self).store
        with _with_storage(self, store):
            super().close()
        store.close()
        self.drain_writes()

    # CrewAI's async forms block the loop.
    async def arecall(self, *args: Any, **kwargs: Any) -> list[MemoryMatch]:
        return await in_thread(lambda: self.recall(*args, **kwargs))

    async def aremember(self, *args: Any, **kwargs: Any) -> MemoryRecord | None:
        return await in_thread(lambda: self.remember(*args, **kwargs))

    async def aremember_many(self, *args: Any, **kwargs: Any) -> list[MemoryRecord]:
        return await in_thread(lambda: self.remember_many(*args, **kwargs))


def recall_together(memory: Memory, scopes: list[str], question: Question) -> list[MemoryMatch] | None:
    """Rank the memories of several scopes as one. None means that each scope needs a recall of its own."""
    if is_overridden(memory.recall) or len(scopes) > _MAX_SCOPES_IN_ONE_FILTER:
        return None
    return _reading(require_binding(memory), lambda: _hybrid_matches(memory, scopes, question))


def bind(memory: Memory, binding: Binding | None) -> None:
    """With no binding, the Memory refuses all work."""
    if not isinstance(memory, WarmMemory):
        change_class(memory, _subclass_of(type(memory)))
    private_state(memory)[_BINDING] = binding


def release(memory: Memory) -> None:
    original = next(each for each in type(memory).__mro__ if not issubclass(each, WarmMemory))
    change_class(memory, original)
    private_state(memory).pop(_BINDING, None)


def binding_of(memory: object) -> Binding | None:
    return private_state(memory).get(_BINDING)


def require_binding(memory: Memory) -> Binding:
    if binding := binding_of(memory):
        return binding
    raise built_too_early("Memory")


def built_too_early(what: str) -> WarmError:
    return reported(
        WarmError(
            f"this {what} was built on the local disk, before any tenant was chosen; build it after "
            "warm_crewai.install() has succeeded, or inside `with warm_crewai.use(config)`",
            code="no_tenant",
        )
    )


@cache
def _subclass_of(base: type) -> type[WarmMemory]:
    """`read_only` follows the key. The field stays as it was set, since copies and checkpoints carry it."""

    def is_read_only(memory: Memory) -> bool:
        binding = binding_of(memory)
        return bool(vars(memory)["read_only"] or (binding and binding.store.documents.is_known_read_only()))

    def set_read_only(memory: Memory, value: bool) -> None:
        vars(memory)["read_only"] = value

    subclass = mixed(base, WarmMemory)
    # After the class is made, or pydantic would take the property for the field's default.
    type.__setattr__(subclass, "read_only", property(is_read_only, set_read_only))
    return subclass


def _with_storage(memory: Memory, storage: Any, are_queries: bool = False) -> AbstractContextManager[None]:
    return setting(_override, _Override(memory, storage, are_queries))


def _keeping_user(binding: Binding) -> AbstractContextManager[None]:
    """For work that goes on in CrewAI's threads, which may end after the user's block does."""
    binding.usable_store()
    return pinned(None)


def _reading(binding: Binding, read: Callable[[], T]) -> T:
    try:
        with _keeping_user(binding):
            return without_blocking(read)
    except WarmError as error:
        if run := current_run():
            run.note_failed_read(binding.store.config, error)
        raise


def _hybrid_matches(
    memory: Memory, scopes: Sequence[str | None], question: Question
) -> list[MemoryMatch] | None:
    """None means that hybrid ranking does not apply."""
    binding = require_binding(memory)
    store, *others = (binding.store_for(memory, scope) for scope in scopes)
    # A user's `search` may hide or decode records, so it must not be bypassed.
    if is_overridden(store.search) or any(each is not store for each in others):
        return None
    if not run(store.documents.is_hybrid()):
        return None
    searched = [layout.joined(memory.root_scope, scope) for scope in scopes]
    if binding.former_root and not any(scopes):
        searched.append(binding.former_root)
    with _with_storage(memory, store, are_queries=True):
        memory.drain_writes()
        embedder = memory._embedder
    question = Question(*repaired(list(question)))
    return hybrid_recall(memory, store, searched, question, embedder, lambda: binding.mark(memory))


def _has_read_only_key(binding: Binding) -> bool:
    with suppress(WarmError):  # the save is about to fail too, and says why
        run(binding.store.documents.server())
    return binding.store.documents.is_known_read_only()


def _check_before_saving(memory: Memory) -> None:
    """A wrong embedder raises in the caller's thread. A crew or an agent was checked when it started."""
    binding = require_binding(memory)
    if not hiding_run() and not memory.read_only:
        binding.usable_store()
        try:
            binding.mark(memory)
        except WarmError as error:
            if is_misconfiguration(error):
                raise
