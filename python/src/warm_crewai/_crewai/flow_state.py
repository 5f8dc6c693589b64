"""Takes a user's text out of a flow's state, which CrewAI carries from each run to the next."""

from __future__ import annotations

import uuid
from copy import deepcopy
from typing import Any

from crewai import Flow

from warm_crewai._crewai.compatibility import Expected
from warm_crewai._crewai.patching import private_state

_BEFORE_USERS = "_warm_state_before_users"
_AS_LEFT = "_warm_state_as_left"
_HISTORIES = "human_feedback_history _method_outputs _completed_methods _input_history"
_LATEST = "last_human_feedback _pending_feedback_context"

EXPECTED = [Expected(Flow, name) for name in ("_state", *_HISTORIES.split(), *_LATEST.split())]


def note_start(flow: Flow[Any]) -> None:
    """Call it before a user's run, while the state is no user's."""
    private_state(flow)[_BEFORE_USERS] = _copied(flow._state)


def note_end(flow: Flow[Any]) -> None:
    private_state(flow)[_AS_LEFT] = _values(flow._state)


def put_back(flow: Flow[Any]) -> None:
    """What the caller has assigned since the last run is meant for the next one, so it stays."""
    before, left = private_state(flow)[_BEFORE_USERS], private_state(flow)[_AS_LEFT]
    assigned = {
        k: value for k, value in _values(flow._state).items() if k not in left or left[k] is not value
    }
    # With the same id, a flow that persists its state would give one user's to the next.
    flow._state = _copied(before, {"id": str(uuid.uuid4())} | assigned)
    for name in _HISTORIES.split():
        setattr(flow, name, type(getattr(flow, name))())
    for name in _LATEST.split():
        setattr(flow, name, None)


def _values(state: Any) -> dict[str, Any]:
    """A state is a dict or a model, and a model may have a field named `keys` or `items`."""
    return dict(state if isinstance(state, dict) else iter(state))


def _copied(state: Any, changes: dict[str, Any] | None = None) -> Any:
    values = {name: _copied_value(value) for name, value in _values(state).items()} | (changes or {})
    return values if isinstance(state, dict) else state.model_copy(update=values)


def _copied_value(value: Any) -> Any:
    try:
        return deepcopy(value)
    except Exception:  # such as a client, which holds a lock
        return value
