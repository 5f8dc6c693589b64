"""Ties a checkpoint to its tenant.

A crew is saved as `memory=True`, and would resume in whichever tenant is current. So a checkpoint
gets one more entity for each tenant that it uses. CrewAI alone does not know that kind of entity,
and refuses the checkpoint, where it would otherwise carry on with an empty local store.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from crewai.events.event_bus import crewai_event_bus
from crewai.memory.encoding_flow import EncodingFlow
from crewai.memory.recall_flow import RecallFlow
from crewai.state.runtime import RuntimeState

from warm_crewai._config import WarmConfig
from warm_crewai._current import address
from warm_crewai._factories import require_tenant
from warm_crewai._owners import tenants_of
from warm_crewai._patching import Method, patch

# CrewAI's error quotes this.
_ENTITY_TYPE = "restore after warm_crewai.install() or inside warm_crewai.use()"


def guard_checkpoints() -> None:
    patch(RuntimeState, "model_dump", _marking)
    patch(RuntimeState, "model_dump_json", _marking_json)
    patch(RuntimeState, "model_validate_json", _checking)


@contextmanager
def apart_from_other_tenants(config: WarmConfig) -> Iterator[None]:
    """CrewAI keeps a restored or running crew in the context, and adds it to the next crew's checkpoints."""
    state = crewai_event_bus.runtime_state
    if state is None or all(mark["name"] == address(config) for mark in _marks(state)):
        yield
        return
    crewai_event_bus.reset_runtime_state()
    try:
        yield
    finally:
        crewai_event_bus.set_runtime_state(state)


def _marking(dump: Method) -> Method:
    def marked(state: RuntimeState, **options: Any) -> Any:
        if not (marks := _marks(state)):
            return dump(state, **options)
        # CrewAI lists the flows that it runs inside a recall or a save, and then fails to write them.
        entities = [each for each in state.root if not isinstance(each, RecallFlow | EncodingFlow)]
        # It also walks its events without their lock, while the thread of a save may be adding one.
        with state.event_record._lock.r_locked():
            checkpoint = dump(state.model_copy(update={"root": entities}), **options)
        checkpoint["entities"] += marks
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
        marks = [entity for entity in entities if entity.get("entity_type") == _ENTITY_TYPE]
        # Before anything is built, since building a crew already saves its knowledge.
        for mark in marks:
            require_tenant(mark["name"])
            entities.remove(mark)
        return load(cls, json.dumps(checkpoint) if marks else json_data, **options)

    return checked


def _marks(state: RuntimeState) -> list[dict[str, str]]:
    addresses = {address(config) for entity in state.root for config in tenants_of(entity)}
    return [{"entity_type": _ENTITY_TYPE, "name": each} for each in sorted(addresses)]
