"""Checks a run's storage before it starts, and raises afterwards if it lost anything.

CrewAI's hooks do not fire for an agent that runs alone, nor after its saves have ended, and cannot
set a context for the run.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from crewai import Agent, Crew, Flow
from crewai.lite_agent import LiteAgent
from crewai.memory.utils import sanitize_scope_name

from warm_crewai._client.steps import in_thread
from warm_crewai._crewai import agents
from warm_crewai._crewai.adoption import root_scope_of
from warm_crewai._crewai.binding import is_misconfiguration
from warm_crewai._crewai.crews import in_own_tenant, require_one_tenant
from warm_crewai._crewai.event_loop import bridged, is_on_a_loop, without_blocking
from warm_crewai._crewai.fit import Expected
from warm_crewai._crewai.local import RefusedKnowledge
from warm_crewai._crewai.memory import binding_of, built_too_early, require_binding
from warm_crewai._crewai.owners import knowledge_of, makes_knowledge, members_of, memory_of, view_of
from warm_crewai._crewai.patching import Method, Patch, around
from warm_crewai._crewai.runs import Run, acting_for, active_crew, hiding_run, within
from warm_crewai._errors import WarmError
from warm_crewai._storage.embedder import embedder_for, sharing_embedders


def _blocking(method: Method, is_task: bool = False) -> Method:
    def kickoff(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        # On a loop, Agent.kickoff only returns the coroutine of kickoff_async.
        if _is_part_of_a_run(owner, is_task) or (isinstance(owner, Agent) and not is_task and is_on_a_loop()):
            return method(owner, *args, **kwargs)
        with _running(owner, is_task) as run:
            if not _streams(owner):
                without_blocking(lambda: _prepare(owner, is_task))
            try:
                output = method(owner, *args, **kwargs)
            finally:
                if run:
                    without_blocking(run.wait_for_saves)
        return run.checked(output) if run else output

    return kickoff


def _awaitable(method: Method, is_task: bool = False) -> Method:
    async def kickoff(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(owner, Flow):
            return await _run_flow(method, owner, *args, **kwargs)
        if _is_part_of_a_run(owner, is_task):
            return await bridged(method(owner, *args, **kwargs))
        with _running(owner, is_task) as run:
            if not _streams(owner):
                await in_thread(lambda: _prepare(owner, is_task))
            output = await bridged(method(owner, *args, **kwargs))
            if run:
                await in_thread(run.wait_for_saves)
        return run.checked(output) if run else output

    return kickoff


async def _run_flow(method: Method, flow: Flow[Any], /, *args: Any, **kwargs: Any) -> Any:
    """Most flows never use their memory, so it is checked only at its first use."""
    if flow.is_crewai_internal:
        return await method(flow, *args, **kwargs)
    with _running(flow, is_task=False) as run:
        _name_flows_memory(flow)
        output = await method(flow, *args, **kwargs)
        if run and run.saving:
            await in_thread(run.wait_for_saves)
    return run.checked(output) if run else output


@contextmanager
def _in_flows_tenant(flow: Flow[Any]) -> Iterator[None]:
    with ExitStack() as stack:
        if not flow.is_crewai_internal:
            stack.enter_context(in_own_tenant(flow))
        yield


def _is_part_of_a_run(agent: Any, is_task: bool) -> bool:
    crew = active_crew()
    return is_task and hiding_run() is not None and crew is not None and agent.crew is crew


def _streams(owner: object) -> bool:
    """Such a kickoff returns at once, and calls itself again when the stream is read."""
    return isinstance(owner, Crew | Flow) and bool(owner.stream)


@contextmanager
def _running(owner: object, is_task: bool) -> Iterator[Run | None]:
    """Yield None if another run answers for the saves. A crew would swallow the error of one in its tool."""
    with in_own_tenant(owner), ExitStack() as stack:
        if _streams(owner):
            yield None
            return
        outer = hiding_run()
        if not (outer and outer.owner is owner):
            stack.enter_context(agents.reserving_agents(owner))
        crew = owner if isinstance(owner, Crew) else None
        if isinstance(owner, Agent):
            agents.leave_foreign_crew(owner, will_use_it=is_task)
            crew = agents.crew_of(owner) if is_task else None
        stack.enter_context(acting_for(crew))
        stack.enter_context(sharing_embedders())
        if outer:
            yield None
            return
        with within(run := Run(owner, hides_errors=not isinstance(owner, Flow))):
            try:
                yield run
            finally:
                run.is_over = True


def _prepare(owner: object, is_task: bool) -> None:
    require_one_tenant(owner)
    crew = active_crew()
    members = [*members_of(owner), *([crew] if is_task and crew else [])]
    for member in members:
        storage = getattr(getattr(member, "knowledge", None), "storage", None)
        if isinstance(storage, RefusedKnowledge) and not makes_knowledge(member):
            raise built_too_early("Knowledge")
    if crew:
        _refresh_crews_memory(crew)
    checked = set()
    for member in members:
        if memory := memory_of(member):
            binding, will_save = require_binding(memory), not view_of(member).read_only
            binding.embedder(memory, crew.embedder if crew else None)
            if (id(memory), will_save) not in checked:
                checked.add((id(memory), will_save))
                binding.check_before_run(memory, will_save)
    for agent in agents.agents_of(owner):
        agents.forget_last_run(agent, crew)
    for member in members:
        if not makes_knowledge(member):
            _load_knowledge(member)


def _refresh_crews_memory(crew: Crew) -> None:
    """The crew may have been restored, or given another embedder, since its Memory was built."""
    memory = memory_of(crew)
    if crew.memory is True and memory and (binding := binding_of(memory)):
        if memory.root_scope == root_scope_of(crew.name):
            binding.belong_to(crew.name or "crew")
        if crew.embedder:
            binding.chosen_embedder = embedder_for(crew.embedder)


def _name_flows_memory(flow: Flow[Any]) -> None:
    name, memory = flow.name or type(flow).__name__, memory_of(flow)
    if (
        memory
        and memory.root_scope == f"/flow/{sanitize_scope_name(name)}"
        and (binding := binding_of(memory))
    ):
        binding.belong_to(name)


def _load_knowledge(member: Any) -> None:
    if storage := knowledge_of(member):
        try:
            if isinstance(member, Crew) and member.knowledge_sources:
                storage.add_sources()
            else:
                storage.check_embedder()
                storage.load()
        except WarmError as error:
            if (
                storage.config.on_lost_save == "raise"
                or is_misconfiguration(error)
                or error.status in _REFUSALS
            ):
                raise


_REFUSALS = range(400, 500)
_REASON = "CrewAI hides a failed save or search, and its async runs wait for storage on the event loop"
PATCHES = [
    Patch(Crew, "kickoff", _blocking, _REASON),
    Patch(Crew, "replay", _blocking, _REASON),
    Patch(Crew, "akickoff", _awaitable, _REASON, is_async=True),
    Patch(Agent, "kickoff", _blocking, _REASON),
    Patch(Agent, "kickoff_async", _awaitable, _REASON, is_async=True),
    Patch(Agent, "execute_task", lambda method: _blocking(method, is_task=True), _REASON),
    Patch(Agent, "aexecute_task", lambda method: _awaitable(method, is_task=True), _REASON, is_async=True),
    Patch(LiteAgent, "kickoff", _blocking, _REASON),
    Patch(Flow, "kickoff_async", _awaitable, _REASON, is_async=True),
    Patch(Flow, "resume_async", _awaitable, _REASON, is_async=True),
    Patch(
        Flow, "kickoff", around(_in_flows_tenant), "it may restore a checkpoint before kickoff_async starts"
    ),
]
EXPECTED = [
    *(Expected(Flow, name) for name in ("is_crewai_internal", "memory", "stream", "name")),
    Expected(LiteAgent, "_memory"),
]
