"""Takes a user's text off the objects that the next user's run will use.

CrewAI writes a run's inputs and plans into its tasks and agents, and keeps tool results, messages and
outputs on them. A later run, or a copy, would put those in its prompts or give them as its answer.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any, TypeVar

from crewai import Agent, Crew, Flow, Task
from crewai.agents.cache.cache_handler import CacheHandler

from warm_crewai._client.tenant import current_digest, has_users
from warm_crewai._crewai import flow_state
from warm_crewai._crewai.compatibility import Expected
from warm_crewai._crewai.owners import members_of
from warm_crewai._crewai.patching import Method, Patch, around, private_state
from warm_crewai._errors import WarmError, reported

T = TypeVar("T")

_LAST_USER = "_warm_last_user"
_ONLY_USER = "_warm_only_user"
_CONVERSATIONS_USER = "_warm_conversations_user"

# What is put back when a user's run ends. So is each private attribute that holds a template.
_RESTORED: dict[type, str] = {
    Task: "description expected_output output_file artifact prompt_context _input_description "
    "checkpoint_original_description checkpoint_original_expected_output checkpoint_input_description",
    Agent: "role goal backstory tools_results tools_handler cache_handler "
    "agent_knowledge_context crew_knowledge_context knowledge_search_query",
    Crew: "_inputs _cache_handler checkpoint_inputs",
}
_TEMPLATES = "_original_"


def parts_of(owner: object) -> list[Any]:
    """All that a run writes on, or reads an output from."""
    tasks = owner.tasks if isinstance(owner, Crew) else []
    context = [each for task in tasks if isinstance(task.context, list) for each in task.context]
    return list({id(each): each for each in [*members_of(owner), *tasks, *context]}.values())


def last_user_of(part: object) -> str | None:
    """The digest of the user whose outputs it holds."""
    return private_state(part).get(_LAST_USER)


def tie_to_user(owner: object) -> None:
    """What comes from a user's checkpoint has no state without that user's text to go back to."""
    for part in parts_of(owner):
        private_state(part).update(dict.fromkeys([_LAST_USER, _ONLY_USER], current_digest()))


def require_same_user(parts: list[Any]) -> None:
    if any(private_state(each).get(_ONLY_USER) not in (None, current_digest()) for each in parts):
        message = "this is from a user's checkpoint, and works only inside use(user=...) of that user"
        raise reported(WarmError(message, code="wrong_user"))


@contextmanager
def clearing(owner: object, parts: list[Any]) -> Iterator[None]:
    """Outputs and messages stay for the caller to read, until a run for someone else begins."""
    digest = current_digest()
    for part in parts:
        if last_user_of(part) not in (None, digest):
            _drop_outputs(part)
        elif digest and isinstance(part, Flow) and last_user_of(part) is None:
            flow_state.note_start(part)
        # Another crew's task is only read, and its output stays whose it was.
        if not isinstance(part, Task) or any(part is each for each in getattr(owner, "tasks", ())):
            private_state(part)[_LAST_USER] = digest
    if digest is None:
        yield
        return
    before = [(part, _state_of(part)) for part in parts]
    _use_new_cache(parts)
    try:
        yield
    finally:
        for part, state in before:
            if isinstance(part, Flow):
                flow_state.note_end(part)
            for name, value in state.items():
                (private_state(part) if name.startswith("_") else vars(part))[name] = value
        # The run may have made a manager.
        manager = owner.manager_agent if isinstance(owner, Crew) else None
        if isinstance(manager, Agent) and not any(manager is each for each in parts):
            manager.tools_results = []
            manager.set_cache_handler(CacheHandler())
            private_state(manager)[_LAST_USER] = digest


def _state_of(part: Any) -> dict[str, Any]:
    restored = next((names.split() for cls, names in _RESTORED.items() if isinstance(part, cls)), None)
    if restored is None:
        return {}
    return {
        name: copy(value) if isinstance(value, list) else value
        for name, value in (vars(part) | private_state(part)).items()
        if name in restored or name.startswith(_TEMPLATES)
    }


def _drop_outputs(part: Any) -> None:
    if isinstance(part, Task):
        part.output = None
    elif isinstance(part, Agent):
        part.agent_executor, part._last_messages = None, []
    elif isinstance(part, Flow):
        flow_state.put_back(part)


def _use_new_cache(parts: list[Any]) -> None:
    """A tool's result may depend on who asks."""
    cache = CacheHandler()
    for part in parts:
        if isinstance(part, Crew):
            part._cache_handler = cache
        elif isinstance(part, Agent) and part.tools_handler and part.tools_handler.cache:
            part.set_cache_handler(cache)


def with_templates(original: object, copied: T) -> T:
    """CrewAI's copy takes the last inputs for its templates, so it would ignore a user's own."""
    if has_users():
        templates = {k: value for k, value in private_state(original).items() if k.startswith(_TEMPLATES)}
        private_state(copied).update(templates)
    return copied


def _keeping_templates(copy_task: Method) -> Method:
    return lambda task, /, *args, **kwargs: with_templates(task, copy_task(task, *args, **kwargs))


@contextmanager
def _conversing(owner: Agent | Flow[Any]) -> Iterator[None]:
    if private_state(owner).setdefault(_CONVERSATIONS_USER, current_digest()) != current_digest():
        message = f"this {type(owner).__name__} holds another user's conversation; build one for each user"
        raise reported(WarmError(message, code="wrong_user"))
    yield


@contextmanager
def replaying(crew: Crew) -> Iterator[None]:
    if has_users():
        message = "replay reads CrewAI's file of task outputs, which does not say which user's they are"
        raise reported(WarmError(message, code="no_user"))
    yield


PATCHES = [
    Patch(Task, "copy", _keeping_templates, "after a run with no user, copies would repeat its inputs")
]
# CrewAI calls conversations experimental, so they may go.
PATCHES += [
    Patch(cls, name, around(_conversing), "it has one conversation, whoever speaks")
    for cls, name in [(Agent, "as_flow"), (Flow, "handle_turn"), (Flow, "stream_turn")]
    if hasattr(cls, name)
]
EXPECTED = [
    *(Expected(Task, name) for name in ("description", "expected_output", "output", "context")),
    *(Expected(Agent, name) for name in ("tools_results", "_last_messages", "_original_goal")),
    *(Expected(Crew, name) for name in ("_inputs", "_cache_handler")),
    *flow_state.EXPECTED,
]
