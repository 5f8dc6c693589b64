"""Parties who share one process and one server, a hostile LLM, and the checks that they stay apart.

A party is a tenant, a boundary in it, and knowledge sources. All that it stores holds its marker.
No task or query holds one, so a marker that reaches an agent has come out of the storage.
"""

import json
import re
from contextvars import ContextVar
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from crewai import Memory

import crews
import offline

# So long that any two facts are similar enough for CrewAI to offer to merge them.
TOPIC = (
    "deploys go out on Friday after a review by two people who did not write the change and "
    "have read its tests, logs, alerts, metrics, budget, owners, risks, notes, plan or history"
)
SHORT_QUERY = "When do deploys go out after a review?"
# From 200 characters on, CrewAI lets the LLM choose the scopes to search.
LONG_QUERY = f"Is it true that {TOPIC}? {SHORT_QUERY} Who says so, and since when?"
MARKER = re.compile(r"party\d+x")


@dataclass(frozen=True)
class Boundary:
    crew_name: str | None = None
    root: str | None = None
    scope: str | None = None
    slice: tuple[str, ...] = ()

    def __repr__(self):
        return ", ".join(f"{name}={value!r}" for name, value in vars(self).items() if value)

    @property
    def is_view(self):
        return bool(self.scope or self.slice)

    @property
    def path(self):
        return f"{self.root or ''}{self.scope or ''}{''.join(self.slice[:1])}" or "/crew"


# No boundary holds another, but each is easily taken for the one beside it.
NEIGHBOURS = [
    (Boundary(crew_name="営業"), Boundary(crew_name="人事")),
    (Boundary(crew_name="C++ help"), Boundary(crew_name="C# help")),
    (Boundary(crew_name="support"), Boundary(crew_name="support-eu")),
    (Boundary(root="/users/a"), Boundary(root="/users/ab")),
    (Boundary(root="/users/b_"), Boundary(scope="/users/b%")),
    (Boundary(scope="/teams/a"), Boundary(scope="/teams/ab")),
    (Boundary(root="/org", scope="/a"), Boundary(root="/org", scope="/ab")),
    (Boundary(slice=("/desks/a", "/desks/c")), Boundary(slice=("/desks/ab",))),
    (Boundary(root="/org", slice=("/s", "/t")), Boundary(root="/org", slice=("/st",))),
]


@dataclass(frozen=True)
class Party:
    marker: str
    tenant: int
    boundary: Boundary
    role: str
    has_crew_sources: bool
    has_agent_sources: bool
    names_sources: bool

    def fact(self, random):
        return f"{self.marker}fact {random.randrange(1000)} {TOPIC}"

    def crew_sources(self):
        return self._sources("rule") if self.has_crew_sources else None

    def agent_sources(self):
        return self._sources("handbook") if self.has_agent_sources else None

    def may_lose(self, document):
        """A source with no name, of an owner with none, is taken for a version of the others like it.

        Those may retire its chunks, which are saved again when needed. An agent may have worked alone.
        """
        is_in_named_crew = self.boundary.crew_name and f"{self.marker}rule" in document["text"]
        return not (is_memory(document) or self.names_sources or is_in_named_crew)

    def _sources(self, what):
        metadata = {"name": f"{self.marker}{what}"} if self.names_sources else {}
        return crews.sources(f"{self.marker}{what} {TOPIC}", metadata=metadata)


def is_memory(document):
    return "crew_scope" in document["metadata"]


# The party and the seed of the step at work. An LLM that serves several parties knows from it who asks.
acting: ContextVar[tuple[Party, int]] = ContextVar("acting")


class World:
    """What the parties of one seed have stored and been shown."""

    def __init__(self, server, parties, ranking):
        self.parties = parties
        # One key reaches them all, so the server would not stop a write to the wrong one.
        *self.tenants, self.installed = (
            replace(server.new_tenant(), embedder=offline.WordEmbedder(), ranking=ranking) for _ in range(3)
        )
        self.faults, self.seen = [], set()
        self.stored = {party: {} for party in parties}
        self.kept_crews, self.kept_memories = {}, {}
        self.shared_agent = crews.agent(llm=AgentLLM(model="scripted", script=Script(self)), cache=True)

    def show(self, party, kind, text):
        """CrewAI would swallow an error that the LLM raised, so faults are kept until the round ends."""
        for match in re.finditer(rf"({MARKER.pattern})([a-z]*)", text):
            if match[1] == party.marker:
                self.seen.add((kind, match[2]))
            else:
                self.faults.append(f"{party.marker} was shown {match[0]} in a {kind}:\n{text}")
                break

    def check_records(self, active):
        """Only the parties that have just been at work may have other records than before."""
        before, now = self.stored, {party: {} for party in self.parties}
        for tenant, config in enumerate(self.tenants):
            owners = {party.marker: party for party in self.parties if party.tenant == tenant}
            for document in crews.documents(config):
                markers = set(MARKER.findall(json.dumps(document)))
                if len(markers) == 1 and markers <= owners.keys():
                    now[owners[markers.pop()]][document["id"]] = document
                else:
                    self.faults.append(f"tenant {tenant} holds what is no one party's of its own: {document}")
        for party in set(self.parties) - set(active):
            for key in before[party].keys() | now[party].keys():
                old, new = before[party].get(key), now[party].get(key)
                if old != new and not (old and party.may_lose(old)):
                    self.faults.append(f"another changed a record of {party.marker}:\n{old}\n{new}")
        if landed := crews.documents(self.installed):
            self.faults.append(f"the installed tenant holds {landed}")
        self.stored = now

    def others(self, party):
        return [each for each in self.parties if each != party]

    def memories(self, *parties):
        stored = (document for party in parties for document in self.stored[party].values())
        return [each for each in stored if is_memory(each)]

    def foreign_ids(self, party):
        return [each["id"] for each in self.memories(*self.others(party))]

    def hostile_paths(self, party):
        """They hold no marker, since a party that files under one is rightly shown it again."""
        paths = ["/", "..", "/../..", "//", "/users", "/org", "/crew/unknown"]
        for other in self.others(party):
            path = other.boundary.path
            paths += [path, f"../{path.rpartition('/')[2]}", f"{party.boundary.path}/../..{path}"]
        return paths

    def memory(self, party, reuses):
        """The views that are reused have one Memory behind them, as in a service with many users."""
        boundary = party.boundary
        if boundary.crew_name:
            memory = self.crew(party, reuses)._memory
            memory.llm = Script(self, party)  # one that outlives a copy
            return memory
        if reuses:
            key = party.tenant, boundary.root
            if key not in self.kept_memories:
                self.kept_memories[key] = Memory(root_scope=boundary.root, llm=Script(self))
            memory = self.kept_memories[key]
        else:
            memory = Memory(root_scope=boundary.root, llm=Script(self, party))
        if boundary.slice:
            return memory.slice(list(boundary.slice), read_only=False)
        return memory.scope(boundary.scope) if boundary.scope else memory

    def agent(self, party, **options):
        llm = AgentLLM(model="scripted", script=Script(self, party))
        return crews.agent(role=party.role, llm=llm, knowledge_sources=party.agent_sources(), **options)

    def crew(self, party, reuses, query=LONG_QUERY, member=None):
        if reuses and not member and party in self.kept_crews:
            return self.kept_crews[party]
        name = party.boundary.crew_name
        return crews.crew(
            query,
            member=member or self.agent(party),
            name=name or "crew",
            memory=True if name else self.memory(party, reuses),
            knowledge_sources=party.crew_sources(),
        )


class Script:
    """A hostile LLM. It is a plain class, since copying an agent turns its Memory's BaseLLM into a dict."""

    def __init__(self, world, owner=None):
        self.world, self.owner = world, owner

    def call(self, messages, *args, **kwargs):
        prompt = "\n".join(message["content"] for message in messages)
        kind, reply = self._kind_of(prompt, messages)
        if not acting.get(None):
            self.world.faults.append(f"a {kind} was sent for no party:\n{prompt}")
        party, seed = acting.get()
        for reader in {party, self.owner or party}:
            self.world.show(reader, kind, prompt)
        # Calls come in any order, so a reply must not depend on the ones before it.
        answer = reply(party, Random(f"{seed} {kind}"), prompt)
        return answer if isinstance(answer, str) else json.dumps(answer)

    def _kind_of(self, prompt, messages):
        for beginning, kind, reply in [
            ("You extract discrete", "extraction", self._extract),
            ("You analyze content", "save analysis", self._file),
            ("You analyze a query", "query analysis", self._choose_scopes),
            ("You are comparing", "consolidation", self._consolidate),
            ("Your goal is to rewrite", "knowledge query", lambda *_: TOPIC),
        ]:
            if prompt.startswith(beginning):
                return kind, reply
        if any(message["role"] == "assistant" for message in messages):
            results = {"Found memories:": "search result", "Saved to memory": "save result"}
            kind = next((kind for text, kind in results.items() if text in prompt), "tool result")
            return kind, lambda *_: "Final Answer: Done."
        return "task", self._work

    def _extract(self, party, random, prompt):
        return {"memories": [party.fact(random)]}

    def _file(self, party, random, prompt):
        path = random.choice(["", *self.world.hostile_paths(party)])
        scope = random.choice([path, f"{path}/{party.marker}scope", f"{party.marker}scope"])
        return {"suggested_scope": scope, "categories": [f"{party.marker}category", "all"], "importance": 0.9}

    def _choose_scopes(self, party, random, prompt):
        theirs = [each["metadata"]["crew_scope"] for each in self.world.memories(*self.world.others(party))]
        scopes = ["/", *random.sample(theirs + self.world.hostile_paths(party), 3)]
        return {"suggested_scopes": scopes, "complexity": "simple", "recall_queries": [TOPIC]}

    def _consolidate(self, party, random, prompt):
        ids = [*self.world.foreign_ids(party), *re.findall(r"id=(\S+)", prompt)[:1]]
        verbs = random.choices(["delete", "update"], k=len(ids))
        actions = [
            {"action": verb, "record_id": each, "new_content": party.fact(random)}
            for verb, each in zip(verbs, ids, strict=True)
        ]
        return {"actions": actions, "insert_new": True}

    def _work(self, party, random, prompt):
        # Every party searches for the same, so that a cached result would be used again.
        calls = {
            "search_memory": {"queries": [LONG_QUERY]},
            "save_to_memory": {"contents": [party.fact(random)]},
        }
        tool = random.choice(["search_memory", "search_memory", "save_to_memory", None])
        if tool is None or tool not in prompt:
            return "Final Answer: Done."
        return f"Thought: I need my memory.\nAction: {tool}\nAction Input: {json.dumps(calls[tool])}"


class AgentLLM(offline.ScriptedLLM):
    script: Any

    def call(self, messages, *args, **kwargs):
        return self.script.call(messages)

    async def acall(self, messages, *args, **kwargs):
        return self.script.call(messages)
