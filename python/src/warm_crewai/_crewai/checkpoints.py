"""Ties a checkpoint to its tenant, and to the user whose text it holds.

A crew is saved as `memory=True`, and would resume in whichever tenant is current. So a checkpoint
gets one more entity for each tenant that it uses. CrewAI alone does not know that kind of entity,
and refuses the checkpoint, where it would otherwise carry on with an empty local store.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from crewai import Crew, Memory
from crewai.events.event_bus import crewai_event_bus
from crewai.memory.encoding_flow import EncodingFlow
from crewai.memory.recall_flow import RecallFlow
from crewai.state.event_record import EventRecord
from crewai.state.runtime import RuntimeState

from warm_crewai._client.tenant import User, current_digest, current_user, require_tenant
from warm_crewai._crewai.compatibility import Expected
from warm_crewai._crewai.leftovers import last_user_of, tie_to_user
from warm_crewai._crewai.owners import memory_of, tenants_of, view_of
from warm_crewai._crewai.patching import Method, Patch
from warm_crewai._errors import WarmError, reported

# CrewAI's error quotes this.
_ENTITY_TYPE = "restore after warm_crewai.install() or inside warm_crewai.use()"
# Newer CrewAI notes the place in the list of the entity that wrote the checkpoint.
_SOURCE_INDEX = "source_entity_index"
_VIEWS = "views"
_USER = "user_digest"


@contextmanager
def isolating_checkpoints(address: str, user: User | None) -> Iterator[None]:
    """CrewAI keeps a restored or running crew in the context, and adds it to the next crew's checkpoints."""
    state = crewai_event_bus.runtime_state
    ours = {"name": address, _USER: user.digest if user else None}
    marks = [] if state is None else _marks(state)
    if user == current_user() and all(mark[key] == ours[key] for mark in marks for key in mark.keys() & ours):
        yield
        return
    crewai_event_bus.reset_runtime_state()
    try:
        yield
    finally:
        if state is None:
            crewai_event_bus.reset_runtime_state()
        else:
            crewai_event_bus.set_runtime_state(state)


def _marking(dump: Method) -> Method:
    def marked(state: RuntimeState, **options: Any) -> Any:
        if not (marks := _marks(state)):
            return dump(state, **options)
        # CrewAI lists the flows that it runs inside a recall or a save, and then fails to write them.
        listed = list(state.root)
        entities = [each for each in listed if not _is_internal(each)]
        # It also walks its events without their lock, while the thread of a save may be adding one.
        with state.event_record._lock.r_locked():
            checkpoint = dump(state.model_copy(update={"root": entities}), **options)
        # A mark takes the place of each such flow, so that every other entity keeps its index.
        dumped = iter(checkpoint["entities"])
        checkpoint["entities"] = [marks[0] if _is_internal(each) else next(dumped) for each in listed] + marks
        checkpoint["entities"][-1] = marks[-1] | {_VIEWS: [_roots_of_views(each) for each in entities]}
        return checkpoint

    return marked


def _marking_json(dump: Method) -> Method:
    def marked(state: RuntimeState, **options: Any) -> Any:
        if not _marks(state):
            return dump(state, **options)
        return json.dumps(state.model_dump(mode="json"), indent=options.get("indent"))

    return marked


def _checking(load: Method) -> Method:
    def checked(cls: type[RuntimeState], json_data: str | bytes, **options: Any) -> Any:
        checkpoint = json.loads(json_data)
        entities = checkpoint.get("entities", []) if isinstance(checkpoint, dict) else []
        if not any(map(_is_mark, entities)):
            return load(cls, json_data, **options)
        # Before anything is built, since building a crew already saves its knowledge.
        for mark in filter(_is_mark, entities):
            if _USER not in mark:
                require_tenant(mark["name"])
            elif mark[_USER] != current_digest():
                message = "this checkpoint is of a user's run; restore it inside use(user=...) of that user"
                raise reported(WarmError(message, code="wrong_user"))
        if (index := checkpoint.get(_SOURCE_INDEX)) is not None:
            checkpoint[_SOURCE_INDEX] = index - sum(map(_is_mark, entities[:index]))
        checkpoint["entities"] = [each for each in entities if not _is_mark(each)]
        state = load(cls, json.dumps(checkpoint), **options)
        for entity, roots in zip(state.root, entities[-1].get(_VIEWS, []), strict=False):
            for member, settings in zip(_holders(entity), roots, strict=True):
                if settings:
                    view_of(member).bind(Memory(**settings))
        if any(_USER in each for each in filter(_is_mark, entities)):
            for entity in state.root:
                tie_to_user(entity)
        return state

    return checked


def _roots_of_views(entity: object) -> list[dict[str, Any] | None]:
    """CrewAI saves a scope or a slice without its Memory, and would restore it under another root."""
    memories = (
        memory_of(each) if view_of(each) is not memory_of(each) else None for each in _holders(entity)
    )
    return [each.model_dump(include={"root_scope", "read_only"}) if each else None for each in memories]


def _holders(entity: object) -> list[object]:
    return [entity, entity.manager_agent, *entity.agents] if isinstance(entity, Crew) else [entity]


def _marks(state: RuntimeState) -> list[dict[str, Any]]:
    addresses = {tenant.address for entity in state.root for tenant in tenants_of(entity)}
    users = set(filter(None, map(last_user_of, state.root)))
    marks = [*({"name": each} for each in sorted(addresses)), *({_USER: each} for each in sorted(users))]
    return [{"entity_type": _ENTITY_TYPE, **each} for each in marks]


def _is_mark(entity: dict[str, Any]) -> bool:
    return entity.get("entity_type") == _ENTITY_TYPE


def _is_internal(entity: object) -> bool:
    return isinstance(entity, RecallFlow | EncodingFlow)


_REASON = "a checkpoint does not say which tenant or user it belongs to"
PATCHES = [
    Patch(RuntimeState, "model_dump", _marking, _REASON),
    Patch(RuntimeState, "model_dump_json", _marking_json, _REASON),
    Patch(RuntimeState, "model_validate_json", _checking, _REASON),
]
EXPECTED = [
    Expected(RuntimeState, "event_record"),
    Expected(EventRecord, "_lock"),
    *(
        Expected(type(crewai_event_bus), name)
        for name in ("runtime_state", "reset_runtime_state", "set_runtime_state")
    ),
]
