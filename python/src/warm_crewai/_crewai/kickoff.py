"""Makes each kickoff a run, checks its storage before it starts, and raises if it lost anything.

CrewAI's hooks do not fire for an agent that runs alone, nor after its saves have ended, and cannot
set a context for the run.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, nullcontext
from functools import partial
from typing import Any

from crewai import Agent, Crew, Flow
from crewai.lite_agent import LiteAgent

from warm_crewai._client.origin import in_a_run
from warm_crewai._client.steps import in_thread
from warm_crewai._client.tenant import has_users
from warm_crewai._crewai import agents
from warm_crewai._crewai.compatibility import Expected
from warm_crewai._crewai.crews import in_own_tenant
from warm_crewai._crewai.event_loop import bridged, is_on_a_loop, yielding_to_loop
from warm_crewai._crewai.leftovers import replaying
from warm_crewai._crewai.patching import Method, Patch, around
from warm_crewai._crewai.preparation import prepare
from warm_crewai._crewai.runs import Kickoff, acting_for, active_crew, hiding_run, within
from warm_crewai._crewai.saving import cause_of
from warm_crewai._crewai.turns import awaiting_turn, taking_turn
from warm_crewai._errors import MemoryNotSaved, WarmError
from warm_crewai._storage.embedder import sharing_embedders


def _blocking(method: Method, is_task: bool = False) -> Method:
    def kickoff(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        # On a loop, Agent.kickoff only returns the coroutine of kickoff_async.
        if _is_part_of_a_run(owner, is_task) or (isinstance(owner, Agent) and not is_task and is_on_a_loop()):
            return method(owner, *args, **kwargs)
        with running(owner, is_task) as run:
            if not _streams(owner):
                prepare(owner)
            output = method(owner, *args, **kwargs)
            if run:
                run.wait_for_saves()
        return run.checked(output) if run else output

    return kickoff


def _awaitable(method: Method, is_task: bool = False) -> Method:
    async def kickoff(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _is_part_of_a_run(owner, is_task):
            return await bridged(method(owner, *args, **kwargs))
        async with arunning(owner, is_task) as run:
            if not _streams(owner):
                await in_thread(lambda: prepare(owner))
            output = await bridged(method(owner, *args, **kwargs))
            if run:
                await in_thread(run.wait_for_saves)
        return run.checked(output) if run else output

    return kickoff


def _waiting_on_the_loop(method: Method) -> Method:
    async def kickoff(crew: Crew, /, *args: Any, **kwargs: Any) -> Any:
        async with awaiting_turn(crew) if has_users() and not _streams(crew) else nullcontext():
            return await method(crew, *args, **kwargs)

    return kickoff


def _for_each(method: Method) -> Method:
    def kickoff(crew: Crew, /, *args: Any, **kwargs: Any) -> Any:
        with _running_copies(crew) as run:
            outputs = method(crew, *args, **kwargs)
        return run.checked(outputs) if run else outputs

    return kickoff


def _for_each_async(method: Method) -> Method:
    async def kickoff(crew: Crew, /, *args: Any, **kwargs: Any) -> Any:
        # It begins with copies, which cannot wait for a run on this loop.
        async with awaiting_turn(crew, only_reads=True):
            pass
        with _running_copies(crew) as run:
            outputs = await method(crew, *args, **kwargs)
        return run.checked(outputs) if run else outputs

    return kickoff


@contextmanager
def _running_copies(crew: Crew) -> Iterator[Kickoff | None]:
    """The copies report their losses together, or the first would take the others' outputs with it.

    To the server, each copy is still a run of its own.
    """
    if crew.stream:
        yield None
        return
    with within(run := Kickoff(crew, hides_errors=True, outer=hiding_run(), outputs=[])), acting_for(None):
        try:
            yield run
        except WarmError as error:
            # A copy could not start.
            if not run.outputs or run.outer:
                raise
            run.checked(run.outputs)
            raise MemoryNotSaved(cause_of(error), output=run.outputs) from error


@contextmanager
def running(owner: object, is_task: bool = False) -> Iterator[Kickoff | None]:
    """Yield None for a stream, whose run starts when it is read."""
    with in_own_tenant(owner):
        if _streams(owner):
            yield None
            return
        with taking_turn(owner), _started(owner, is_task) as run:
            yield run


@asynccontextmanager
async def arunning(owner: object, is_task: bool = False) -> AsyncIterator[Kickoff | None]:
    with in_own_tenant(owner):
        if _streams(owner):
            yield None
            return
        async with awaiting_turn(owner):
            with _started(owner, is_task) as run:
                yield run


@contextmanager
def _started(owner: object, is_task: bool) -> Iterator[Kickoff]:
    with ExitStack() as stack:
        outer = hiding_run()
        if not (outer and outer.owner is owner):
            stack.enter_context(agents.reserving_agents(owner))
        crew = owner if isinstance(owner, Crew) else None
        if isinstance(owner, Agent):
            agents.leave_foreign_crew(owner, will_use_it=is_task)
            crew = agents.crew_of(owner) if is_task else None
        stack.enter_context(acting_for(crew))
        stack.enter_context(sharing_embedders())
        stack.enter_context(in_a_run(name_of(owner)))
        run = Kickoff(owner, hides_errors=outer is not None or not isinstance(owner, Flow), outer=outer)
        with within(run):
            yield run


def name_of(owner: Any) -> str:
    if isinstance(owner, Crew):
        return owner.name or "crew"
    return str(owner.name or type(owner).__name__ if isinstance(owner, Flow) else owner.role)


def _is_part_of_a_run(agent: Any, is_task: bool) -> bool:
    crew = active_crew()
    return is_task and hiding_run() is not None and crew is not None and agent.crew is crew


def _streams(owner: object) -> bool:
    """Such a kickoff returns at once, and calls itself again when the stream is read."""
    return isinstance(owner, Crew | Flow) and bool(owner.stream)


REASON = "CrewAI hides a failed save or search"
_BLOCKS = "an async kickoff calls this on the event loop, and it waits for the storage"
_FILLS_POOL = "users who wait in the loop's few threads would leave none for the run that they wait for"
_waiting = around(lambda _: yielding_to_loop())
PATCHES = [
    Patch(Crew, "kickoff", _blocking, REASON),
    Patch(Crew, "replay", lambda replay: around(replaying)(_blocking(replay)), REASON),
    Patch(Crew, "akickoff", _awaitable, REASON, is_async=True),
    Patch(Crew, "kickoff_async", _waiting_on_the_loop, _FILLS_POOL, is_async=True),
    Patch(Crew, "kickoff_for_each", _for_each, REASON),
    Patch(Crew, "kickoff_for_each_async", _for_each_async, REASON, is_async=True),
    Patch(Crew, "akickoff_for_each", _for_each_async, REASON, is_async=True),
    Patch(Agent, "kickoff", _blocking, REASON),
    Patch(Agent, "kickoff_async", _awaitable, REASON, is_async=True),
    Patch(Agent, "execute_task", partial(_blocking, is_task=True), REASON),
    Patch(Agent, "aexecute_task", partial(_awaitable, is_task=True), REASON, is_async=True),
    Patch(LiteAgent, "kickoff", _blocking, REASON),
    Patch(Agent, "_retrieve_memory_context", _waiting, _BLOCKS),
    Patch(Agent, "_prepare_kickoff", _waiting, _BLOCKS),
    Patch(Crew, "_drain_memory_writes", _waiting, _BLOCKS),
]
EXPECTED = [Expected(LiteAgent, "_memory")]
