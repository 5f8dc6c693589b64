"""A flow's tenant, its memory and its saves. Most flows use no memory, so nothing is checked in advance."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from crewai import Flow
from crewai.memory.utils import sanitize_scope_name

from warm_crewai._client.steps import in_thread
from warm_crewai._crewai.compatibility import Expected
from warm_crewai._crewai.crews import in_own_tenant
from warm_crewai._crewai.kickoff import REASON, arunning, name_of
from warm_crewai._crewai.memory import binding_of
from warm_crewai._crewai.owners import memory_of
from warm_crewai._crewai.patching import Method, Patch, after, around


def name_memory(flow: Flow[Any]) -> None:
    name, memory = name_of(flow), memory_of(flow)
    if (
        memory
        and memory.root_scope == f"/flow/{sanitize_scope_name(name)}"
        and (binding := binding_of(memory))
    ):
        binding.belong_to(memory, name)


def _awaitable(method: Method) -> Method:
    async def kickoff(flow: Flow[Any], /, *args: Any, **kwargs: Any) -> Any:
        if flow.is_crewai_internal:
            return await method(flow, *args, **kwargs)
        async with arunning(flow) as run:
            name_memory(flow)  # it may have been restored, or built before `install`
            output = await method(flow, *args, **kwargs)
            if run and run.saving:
                await in_thread(run.wait_for_saves)
        return run.checked(output) if run else output

    return kickoff


@contextmanager
def _in_own_tenant(flow: Flow[Any]) -> Iterator[None]:
    with nullcontext() if flow.is_crewai_internal else in_own_tenant(flow):
        yield


PATCHES = [
    Patch(Flow, "_flow_post_init", after(name_memory), "two names can give a flow's Memory the same root"),
    Patch(Flow, "kickoff", around(_in_own_tenant), "it may restore a checkpoint before kickoff_async starts"),
    Patch(Flow, "kickoff_async", _awaitable, REASON, is_async=True),
    Patch(Flow, "resume_async", _awaitable, REASON, is_async=True),
]
EXPECTED = [Expected(Flow, name) for name in ("is_crewai_internal", "memory", "stream", "name")]
