"""A checkpoint holds no key, and resumes only in its tenant."""

import contextvars
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from crewai import Agent, CheckpointConfig, Crew, Flow, Memory, RuntimeState
from crewai.events import crewai_event_bus
from crewai.events.base_events import BaseEvent
from crewai.flow import listen, start
from crewai.state.event_record import EventRecord

import offline
from crews import (
    FACT,
    FILED,
    HOSTED_LLM,
    LESSON,
    QUESTION,
    agent,
    crew,
    documents,
    in_new_process,
    memories,
    naming,
    sources,
    task,
)
from warm_crewai import WarmError, WarmMemoryStorage, install, use

pytestmark = pytest.mark.usefixtures("contained")

EARLIER = "Cats purr."


class Steps(Flow):
    @start()
    def first(self):
        self.remember(EARLIER, **FILED)

    @listen(first)
    def second(self):
        self.remember(FACT, **FILED)


KINDS = {
    Crew: (
        "task_completed",
        lambda **options: crew(QUESTION, LESSON, member=agent(llm=HOSTED_LLM), memory=True, **options),
    ),
    Agent: ("lite_agent_execution_started", lambda **options: agent(llm=HOSTED_LLM, memory=True, **options)),
    Steps: ("method_execution_started", lambda **options: Steps(tracing=False, **options)),
}


def run(entity, **options):
    entity.kickoff(*[LESSON] * isinstance(entity, Agent), **options)
    crewai_event_bus.flush()


def by_hand(kind, directory):
    return RuntimeState(root=[KINDS[kind][1]()]).checkpoint(str(directory))


def automatically(kind, directory):
    event, build = KINDS[kind]
    run(build(checkpoint=CheckpointConfig(location=str(directory), on_events=[event])))
    return min(directory.rglob("*.json"), key=lambda path: path.stat().st_mtime_ns)


def resume(kind, path):
    """In a context of its own, since CrewAI leaves a restored state in the one that restored it."""
    contextvars.copy_context().run(lambda: run(kind.from_checkpoint(CheckpointConfig(restore_from=path))))


def has_learned(config):
    return any(FACT in each for each in memories(config))


@pytest.fixture
def home(server):
    return naming(server.with_own_key())


@pytest.fixture(params=KINDS, ids=["crew", "agent", "flow"])
def kind(request):
    return request.param


@pytest.fixture(params=[by_hand, automatically])
def checkpoint(request, kind, home, tmp_path):
    """Its tenant is then emptied, to show what resuming writes."""
    with use(home):
        path = request.param(kind, tmp_path / "checkpoints")
    WarmMemoryStorage(home).reset()
    return path


def test_a_checkpoint_holds_no_key_and_resumes_in_its_tenant_with_a_new_one(server, home, kind, checkpoint):
    assert home.api_key.partition(".")[2] not in Path(checkpoint).read_text()
    rotated = server.with_own_key(home)
    server.revoke(home)
    with use(rotated):
        resume(kind, checkpoint)
    assert has_learned(rotated)


def test_an_event_that_comes_during_a_checkpoint_waits_for_it(home, monkeypatch):
    adding, dump, was_waiting = [], EventRecord.model_dump, []

    def interrupted(record, **options):
        adding.append(threading.Thread(target=record.add, args=[BaseEvent(type="meanwhile")]))
        adding[0].start()
        adding[0].join(0.2)
        was_waiting.append(adding[0].is_alive())
        return dump(record, **options)

    monkeypatch.setattr(EventRecord, "model_dump", interrupted)
    with use(home):
        state = RuntimeState(root=[KINDS[Agent][1]()])
        state.model_dump(mode="json")
    adding[0].join()
    assert (was_waiting, len(state.event_record)) == ([True], 1)


def test_a_checkpoint_is_refused_anywhere_else(server, home, kind, checkpoint):
    other = naming(server.new_tenant())
    another_collection = replace(home, collection="other")
    for elsewhere in other, another_collection:
        with use(elsewhere), pytest.raises(WarmError, match=f"belongs to warm://{home.tenant_id}@"):
            resume(kind, checkpoint)
    with pytest.raises(WarmError, match="there is no tenant here"):
        resume(kind, checkpoint)
    assert (documents(home), documents(other)) == ([], [])


def test_a_new_process_refuses_a_checkpoint_until_it_has_called_install(server, tmp_path):
    homes = [naming(server.with_own_key()) for _ in KINDS]
    cases = []
    for kind, home in zip(KINDS, homes, strict=True):
        with use(home):
            cases.append((str(automatically(kind, tmp_path / kind.__name__)), server.secret(home)))
        WarmMemoryStorage(home).reset()
    script = f"""
import os, pytest, warm_crewai
from test_checkpoints import KINDS, resume
cases = list(zip(KINDS, {cases!r}))
for kind, (path, _) in cases:
    with pytest.raises(ValueError, match=r"restore after warm_crewai.install"):
        resume(kind, path)
for kind, (path, secret) in cases:
    os.environ.update(secret)
    warm_crewai.install()
    resume(kind, path)
"""
    in_new_process(script, {}, tmp_path / "home")
    assert [has_learned(home) for home in homes] == [True] * 3


def test_a_kickoff_from_its_own_checkpoint_stays_in_its_tenant_in_anothers_block(
    server, home, kind, tmp_path
):
    with use(home):
        path, entity = by_hand(kind, tmp_path), KINDS[kind][1]()
    with use(other := naming(server.new_tenant())):
        options = CheckpointConfig(restore_from=path, location=str(tmp_path))
        contextvars.copy_context().run(run, entity, from_checkpoint=options)
    assert (has_learned(home), documents(other)) == (True, [])


def test_a_crew_of_one_tenant_cannot_kick_off_from_anothers_checkpoint(server, home, tmp_path):
    with use(home):
        path = by_hand(Crew, tmp_path)
    with use(other := naming(server.new_tenant())), pytest.raises(WarmError, match="belongs to"):
        crew(memory=True).kickoff(from_checkpoint=CheckpointConfig(restore_from=path))
    assert (documents(home), documents(other)) == ([], [])


@pytest.mark.parametrize("owner", ["crew", "agent"])
def test_a_checkpoint_with_only_knowledge_leaves_none_in_another_tenant(server, home, tmp_path, owner):
    with use(home):
        member = agent(llm=HOSTED_LLM, knowledge_sources=sources() if owner == "agent" else None)
        team = crew(member=member, knowledge_sources=sources() if owner == "crew" else None)
        team.kickoff()
        path = RuntimeState(root=[team]).checkpoint(str(tmp_path))
    assert home.api_key not in Path(path).read_text()
    with use(other := naming(server.new_tenant())), pytest.raises(WarmError, match="belongs to"):
        resume(Crew, path)
    assert documents(other) == []


def test_a_checkpoint_holds_nothing_of_a_tenant_that_was_restored_before_it(server, home, tmp_path):
    other = naming(server.new_tenant())

    def serve_both():
        with use(other):
            path = RuntimeState(root=[agent(role="Outsider", llm=HOSTED_LLM, memory=True)]).checkpoint(
                str(tmp_path)
            )
            Agent.from_checkpoint(CheckpointConfig(restore_from=path))
        restored = crewai_event_bus.runtime_state
        with use(home):
            ours = automatically(Crew, tmp_path / "ours")
        assert crewai_event_bus.runtime_state is restored
        return ours

    text = contextvars.copy_context().run(serve_both).read_text()
    assert (home.tenant_id in text, other.tenant_id in text, "Outsider" in text) == (True, False, False)


def test_a_checkpoint_holds_no_mask_key(home, kind, tmp_path):
    with use(replace(home, zero_trust_key="open sesame")):
        assert "open sesame" not in automatically(kind, tmp_path).read_text()


def test_a_checkpoint_that_uses_no_storage_resumes_in_any_tenant(server, home, openai, tmp_path):
    with use(home):
        path = RuntimeState(root=[crew(member=agent(llm=HOSTED_LLM))]).checkpoint(str(tmp_path))
    with use(server.new_tenant()):
        resume(Crew, path)
    assert len(openai.llm.task_prompts) == 1


def test_copies_and_a_restored_crew_all_write_to_one_tenant(home, tmp_path):
    install(home)
    keeper, plain = agent(role="Keeper", llm=HOSTED_LLM, memory=True), agent(llm=HOSTED_LLM)
    tasks = [
        task(offline.FACT_MARK + text, agent=member)
        for text, member in (("Kept {word}.", keeper), ("Shared {word}.", plain))
    ]
    team = Crew(agents=[keeper, plain], tasks=tasks, memory=True, tracing=False)
    team.kickoff_for_each([{"word": word} for word in ("ants", "bees", "cats")])
    path = RuntimeState(root=[team]).checkpoint(str(tmp_path))
    assert home.api_key not in Path(path).read_text()
    restored = contextvars.copy_context().run(Crew.from_checkpoint, CheckpointConfig(restore_from=path))
    restored.kickoff({"word": "dogs"})
    saved = memories(home)
    expected = [f"{verb} {word}." for verb in ("Kept", "Shared") for word in ("ants", "bees", "cats", "dogs")]
    assert [fact for fact in expected if not any(fact in each for each in saved)] == []


def test_a_flows_second_crew_is_the_one_that_its_checkpoint_restores(home, tmp_path):
    def build(name, **options):
        return crew(QUESTION, LESSON, name=name, member=agent(llm=HOSTED_LLM), memory=True, **options)

    class Both(Flow):
        @start()
        def both(self):
            self.recall(QUESTION)
            build("first").kickoff()
            build("second", checkpoint=CheckpointConfig(location=str(tmp_path))).kickoff()

    install(home)
    run(Both(tracing=False))
    path = next(tmp_path.rglob("*.json"))
    restored = contextvars.copy_context().run(Crew.from_checkpoint, CheckpointConfig(restore_from=path))
    # Older CrewAI does not note who wrote a checkpoint, and restores the first crew on any storage.
    assert restored.name == ("second" if hasattr(RuntimeState, "_entity_to_restore") else "first")


@pytest.mark.parametrize("holder", ["crew", "agent", "lone agent"])
def test_a_view_is_restored_under_its_own_root(home, tmp_path, holder):
    install(home)
    view = Memory(root_scope="/users/a").scope("/notes")
    member = agent(llm=HOSTED_LLM, memory=None if holder == "crew" else view)
    entity = (
        member if holder == "lone agent" else crew(member=member, memory=view if holder == "crew" else True)
    )
    resume(type(entity), RuntimeState(root=[entity]).checkpoint(str(tmp_path)))
    assert [each.scope for each in WarmMemoryStorage(home).list_records()] == ["/users/a/notes"]
