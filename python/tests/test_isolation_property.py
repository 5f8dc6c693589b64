"""Random mixes of tenants, boundaries, threads, copies and hostile LLMs, in which no party meets another.

ISOLATION_SEEDS=100-199 runs more seeds, and ISOLATION_SEEDS=7 one. A seed fixes the parties and the
steps, but not how the steps of one round interleave.
"""

import asyncio
import inspect
import os
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from random import Random

import pytest

from parties import LONG_QUERY, NEIGHBOURS, SHORT_QUERY, Party, World, acting
from warm_crewai import WarmError, install, uninstall, use

pytestmark = pytest.mark.usefixtures("contained")

DEFAULT_SEEDS = "0-5"


@dataclass
class Step:
    party: Party
    operation: Callable
    place: Callable
    host: Party
    """Another party, whose block some places open too."""
    reuses: bool
    """Whether it takes the crew and the Memory of earlier steps, or builds its own."""
    seed: int

    def __str__(self):
        how = f"host {self.host.marker}, {'reusing' if self.reuses else 'building anew'}"
        return f"{self.party.marker}: {self.operation.__name__} {self.place.__name__} ({how})"


class Work:
    """A step in its world. An operation builds what it needs, and returns a function that runs it."""

    def __init__(self, world, step, pool):
        self.world, self.step, self.pool = world, step, pool
        self.party, self.random = step.party, Random(step.seed)
        self.home, self.away = world.tenants[step.party.tenant], world.tenants[step.host.tenant]
        self.query = self.random.choice([LONG_QUERY, LONG_QUERY, SHORT_QUERY])

    def crew(self, member=None):
        return self.world.crew(self.party, self.step.reuses, self.query, member)

    def memory(self):
        return self.world.memory(self.party, self.step.reuses)

    def hostile_path(self):
        return self.random.choice(self.world.hostile_paths(self.party))

    def build(self):
        acting.set((self.party, self.step.seed))
        return self.step.operation(self)

    def run(self, built=None):
        built = built or self.build()
        acting.set((self.party, self.step.seed))
        if inspect.iscoroutine(result := built()):
            asyncio.run(result)


# Operations.


def kickoff(work):
    return work.crew().kickoff


def akickoff(work):
    return work.crew().akickoff


def kickoff_async(work):
    return work.crew().kickoff_async


def kickoff_for_each(work):
    crew = work.crew()
    return lambda: crew.kickoff_for_each([{}, {}])


def copy_crew(work):
    crew = work.crew()
    return lambda: crew.copy().kickoff()


def lone_agent(work):
    agent = work.world.agent(work.party, memory=work.memory())
    return lambda: agent.kickoff(work.query)


def copy_agent(work):
    agent = work.world.agent(work.party, memory=work.memory())
    return lambda: agent.copy().kickoff(work.query)


def shared_agent_in_crew(work):
    agent = work.world.shared_agent
    agent.memory, agent.knowledge_sources = None, work.party.agent_sources()
    return getattr(work.crew(agent), work.random.choice(["kickoff", "akickoff"]))


def shared_agent_alone(work):
    agent = work.world.shared_agent
    agent.memory, agent.knowledge_sources = work.memory(), work.party.agent_sources()
    return lambda: agent.kickoff(work.query)


def remember(work):
    memory, scope = work.memory(), work.random.choice([None, work.hostile_path()])
    return lambda: memory.remember(work.party.fact(work.random), scope=scope)


def recall(work):
    memory = work.memory()

    def run():
        for scope, depth in [(None, "deep"), (work.hostile_path(), work.random.choice(["deep", "shallow"]))]:
            matches = memory.recall(work.query, scope=scope, depth=depth)
            work.world.show(work.party, "recall", str([match.record for match in matches]))
        for path in "/", work.hostile_path():
            listed = memory.list_scopes(path), memory.list_categories(path), memory.info(path)
            work.world.show(work.party, "listing", str(listed))

    return run


def update(work):
    memory, world, party = work.memory(), work.world, work.party

    def run():
        for record_id in world.foreign_ids(party):
            with pytest.raises(ValueError, match="not found"):
                memory.update(record_id, content=party.fact(work.random))
        for record in world.memories(party)[:1]:
            memory.update(record["id"], content=party.fact(work.random), scope=work.hostile_path())

    return run


def forget(work):
    memory = work.memory()
    foreign = {"record_ids": work.world.foreign_ids(work.party)}
    wide = work.random.choice([{}, {"categories": ["all"]}, {"scope": work.hostile_path()}])
    return lambda: (memory.forget(**foreign), memory.forget(**wide))


def reset_memories(work):
    crew = work.crew()
    kind = work.random.choice(["all", "memory", *(["knowledge"] if work.party.has_crew_sources else [])])
    return lambda: crew.reset_memories(kind)


SHARING = [shared_agent_in_crew, shared_agent_alone]
OPERATIONS = [
    *(kickoff, akickoff, kickoff_async, kickoff_for_each, copy_crew, lone_agent, copy_agent),
    *(*SHARING, remember, recall, update, forget, reset_memories),
]


def can_do(party, operation):
    """CrewAI's views have no `update`, and its slices no `forget`."""
    boundary = party.boundary
    return not ((operation is update and boundary.is_view) or (operation is forget and boundary.slice))


# Places.


def directly(work):
    with use(work.home):
        work.run()


def inside_anothers_block(work):
    with use(work.away):
        directly(work)


def built_at_home_and_run_in_anothers_block(work):
    with use(work.home):
        built = work.build()
    with use(work.away):
        work.run(built)


def in_a_new_thread(work):
    with use(work.away), ThreadPoolExecutor(1) as thread:
        thread.submit(directly, work).result()


def in_the_executor_with_the_context(work):
    with use(work.home):
        work.pool.submit(copy_context().run, work.run).result()


def in_the_executor_without_the_context(work):
    with use(work.home), pytest.raises(WarmError, match="there is no tenant here"):
        work.pool.submit(work.run).result()


async def in_a_task(work):
    async with use(work.home):
        built = work.build()
        # CrewAI's blocking calls refuse to run on a loop. An async one only makes its coroutine there.
        if inspect.iscoroutine(result := await asyncio.to_thread(built)):
            await result


PLACES = [
    *(directly, inside_anothers_block, built_at_home_and_run_in_anothers_block, in_a_new_thread),
    *(in_the_executor_with_the_context, in_a_task),
]


def choose_parties(random):
    """Two pairs of neighbours in one tenant, and in the other a party with the boundary of one of them."""
    # The first pair can do every operation.
    first = random.choice([pair for pair in NEIGHBOURS if not pair[0].is_view])
    boundaries = [*first, *random.choice([pair for pair in NEIGHBOURS if pair != first])]
    homes = [*((0, each) for each in boundaries), (1, random.choice(boundaries))]
    return [
        Party(
            f"party{number}x",
            tenant,
            boundary,
            role=random.choice(["Assistant", "Assistant", "Clerk"]),
            has_crew_sources=random.random() < 0.7,
            has_agent_sources=random.random() < 0.7,
            names_sources=random.random() < 0.5,
        )
        for number, (tenant, boundary) in enumerate(homes)
    ]


def choose_rounds(random, parties):
    """Every operation and place at least once. The steps of one round run at the same time."""
    operations = [*OPERATIONS, shared_agent_in_crew, shared_agent_in_crew]
    places = random.sample(PLACES * 3, len(operations))
    pairs = [*zip(operations, places, strict=True)]
    pairs.append((random.choice(OPERATIONS), in_the_executor_without_the_context))
    random.shuffle(pairs)
    rounds = []
    for operation, place in pairs:
        party = random.choice([each for each in parties if can_do(each, operation)])
        host = random.choice([each for each in parties if each != party])
        # What was built in a block keeps its tenant, and so would not miss the context.
        reuses = place is not in_the_executor_without_the_context and random.random() < 0.5
        step = Step(party, operation, place, host, reuses, random.getrandbits(32))
        if rounds and random.random() < 0.4 and not any(clash(step, each) for each in rounds[-1]):
            rounds[-1].append(step)
        else:
            rounds.append([step])
    return rounds


def clash(step, other):
    return step.party == other.party or (step.operation in SHARING and other.operation in SHARING)


def move_in(work):
    """Give a party something to lose, and the crew that its later steps may reuse."""
    work.world.kept_crews[work.party] = work.crew()
    memory, marker = work.memory(), work.party.marker
    scope = f"{''.join(work.party.boundary.slice[:1])}/{marker}scope"
    filed = {"scope": scope, "categories": [f"{marker}category", "all"], "importance": 0.9}
    return lambda: memory.remember(work.party.fact(work.random), **filed)


async def run_together(works):
    starts = (
        in_a_task(work) if work.step.place is in_a_task else asyncio.to_thread(work.step.place, work)
        for work in works
    )
    await asyncio.gather(*starts)


def play(server, seed):
    """Return what was exercised."""
    random = Random(seed)
    parties = choose_parties(random)
    rounds = [[Step(party, move_in, directly, party, True, seed)] for party in parties]
    rounds += choose_rounds(random, parties)
    # Each ranking has its own path to the server, and only CrewAI's shows the LLM the stored scopes.
    ranking = "crewai" if seed % 3 == 0 else "hybrid"
    world, is_installed = World(server, parties, ranking), seed % 2 == 1
    log = [f"ISOLATION_SEEDS={seed}", f"installed: {is_installed}", ranking, *map(str, parties)]
    if is_installed:
        install(world.installed)
    # One worker, so that it serves every party in turn.
    with ThreadPoolExecutor(1) as pool:
        for steps in rounds:
            log.append(" | ".join(map(str, steps)))
            works = [Work(world, step, pool) for step in steps]
            try:
                if len(steps) == 1 and steps[0].place is not in_a_task:
                    copy_context().run(steps[0].place, works[0])
                else:
                    asyncio.run(run_together(works))
            except (Exception, pytest.fail.Exception):
                world.faults.append(traceback.format_exc())
            world.check_records(active=[step.party for step in steps])
            if world.faults:
                pytest.fail("\n".join([*log, "", *world.faults[:3]]), pytrace=False)
    uninstall()
    done = {each for steps in rounds for step in steps for each in (step.operation, step.place)}
    return done | world.seen | {"concurrent" for steps in rounds if len(steps) > 1}


# Each is a kind of prompt or result, and what of the party's own was in it.
OWN_DATA = {
    *(("task", what) for what in ("fact", "rule", "handbook")),
    *(("save analysis", what) for what in ("scope", "category")),
    *((kind, "fact") for kind in ("consolidation", "search result", "save result", "recall")),
    *((kind, "scope") for kind in ("query analysis", "listing")),
}


def test_no_party_sees_or_changes_what_is_anothers(server):
    seeds = os.environ.get("ISOLATION_SEEDS", DEFAULT_SEEDS).split("-")
    first, last = int(seeds[0]), int(seeds[-1])
    exercised = set().union(*(play(server, seed) for seed in range(first, last + 1)))
    # One seed, run again to look into a failure, need not reach everything.
    if first != last:
        assert {*OPERATIONS, *PLACES, in_the_executor_without_the_context, "concurrent"} <= exercised
        assert exercised >= OWN_DATA
