"""Finds the storages of a crew, an agent or a flow, and so its tenant."""

from __future__ import annotations

from typing import Any

from crewai import Agent, Crew

from warm_crewai._client.tenant import Tenant
from warm_crewai._crewai.memory import WarmMemory, binding_of
from warm_crewai._crewai.patching import private_state
from warm_crewai._storage.knowledge import KnowledgeStore

_TENANT = "_warm_tenant"


def members_of(owner: object) -> list[Any]:
    """The owner and its agents, once each."""
    if not isinstance(owner, Crew):
        return [owner]
    members = [owner, *owner.agents, owner.manager_agent, *(task.agent for task in owner.tasks)]
    return list({id(each): each for each in members if each is not None}.values())


def agents_of(owner: object) -> list[Agent]:
    return [each for each in members_of(owner) if isinstance(each, Agent)]


def view_of(member: object) -> Any:
    """A member's Memory, or a scope or a slice of one. Crews and lite agents keep theirs in `_memory`."""
    return getattr(member, "_memory", None) or getattr(member, "memory", None)


def memory_of(member: object) -> WarmMemory | None:
    view = view_of(member)
    memory = getattr(view, "_memory", view)
    return memory if isinstance(memory, WarmMemory) else None


def knowledge_of(member: object) -> KnowledgeStore | None:
    storage = getattr(getattr(member, "knowledge", None), "storage", None)
    return storage if isinstance(storage, KnowledgeStore) else None


def makes_knowledge(member: object) -> bool:
    """An agent makes knowledge from its sources in the tenant that it runs in. What it has is left over."""
    if not isinstance(member, Agent):
        return False
    storage = knowledge_of(member)
    return bool(member.knowledge_sources or (storage and storage.given and storage.given.owner))


def tenants_of(owner: object) -> list[Tenant]:
    """Storages that the user built are left out: passing one is how to share it on purpose."""
    members = members_of(owner)
    knowledges = (knowledge_of(each) for each in members if not makes_knowledge(each))
    bindings = (binding_of(memory_of(each)) for each in members)
    tenants = [
        private_state(owner).get(_TENANT),
        *(each.tenant for each in knowledges if each),
        *(each.tenant for each in bindings if each),
    ]
    return [each for each in tenants if each]


def keep_in(crew: Crew, tenant: Tenant | None) -> None:
    """Tie a crew to the tenant that it was built in, if it has storage or will have."""
    if tenants_of(crew) or any(map(makes_knowledge, members_of(crew))):
        private_state(crew)[_TENANT] = tenant
