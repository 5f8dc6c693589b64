"""What the package changes in CrewAI, when it refuses to, and how it is put back."""

import functools
import gc
import inspect
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import crewai
import pytest
from crewai import Agent, Crew, Flow, Knowledge, Memory, RuntimeState, Task
from crewai.agents.cache.cache_handler import CacheHandler
from crewai.knowledge.storage import factory as knowledge_factory
from crewai.knowledge.storage.knowledge_storage import KnowledgeStorage
from crewai.lite_agent import LiteAgent
from crewai.memory.analyze import QueryAnalysis
from crewai.memory.encoding_flow import EncodingFlow
from crewai.memory.memory_scope import MemorySlice
from crewai.memory.storage import factory as memory_factory

import offline
from crews import FACT, FILED, POLICY, chunks, crew, documents, in_new_process, llm, memories, naming, sources
from warm_crewai import WarmError, WarmKnowledgeStorage, WarmMemoryStorage, install, uninstall, use
from warm_crewai._crewai.hooks import patches

CLASSES = Agent, CacheHandler, Crew, Flow, Knowledge, LiteAgent, Memory, MemorySlice, RuntimeState, Task


@pytest.fixture(autouse=True)
def own_disk(openai, tmp_path, monkeypatch):
    """These tests build local storage on purpose."""
    monkeypatch.setenv("CREWAI_STORAGE_DIR", str(tmp_path / "crewai"))


def enter(config):
    with use(config):
        pass


def crewais_parts():
    methods = {
        (cls.__name__, name): each
        for cls in CLASSES
        for name, each in vars(cls).items()
        if name[:5] != "__pyd"
    }
    return methods | {
        ("factory", "memory"): memory_factory._factory,
        ("factory", "knowledge"): knowledge_factory._factory,
    }


def changed_by(action):
    before = crewais_parts()
    action()
    after = crewais_parts()
    return {key for key in before.keys() | after.keys() if before.get(key) is not after.get(key)}


def rename_a_step(monkeypatch):
    monkeypatch.setattr(EncodingFlow, "find_similar", EncodingFlow.parallel_find_similar, raising=False)
    monkeypatch.delattr(EncodingFlow, "parallel_find_similar")


def encode_batch(self, contents, **kwargs):
    return self._storage, self._embedder


def recall(self, query, scope=None):
    return self._backend, self._embedder


async def kickoff(self):
    pass


MISFITS = {
    "EncodingFlow.parallel_find_similar is missing": rename_a_step,
    r"Memory._encode_batch takes \(contents, \*\*kwargs\)": lambda m: m.setattr(
        Memory, "_encode_batch", encode_batch
    ),
    "Memory.recall no longer uses _storage": lambda m: m.setattr(Memory, "recall", recall),
    "QueryAnalysis.time_filter is missing": lambda m: m.delitem(
        QueryAnalysis.__pydantic_fields__, "time_filter"
    ),
    "Memory.reset_all is missing": lambda m: m.delattr(Memory, "reset_all"),
    "Crew.replay is missing": lambda m: m.delattr(Crew, "replay"),
    "Crew.kickoff has become async": lambda m: m.setattr(Crew, "kickoff", kickoff),
    "Knowledge.add_sources is missing": lambda m: m.delattr(Knowledge, "add_sources"),
}


@pytest.mark.parametrize("start", [install, enter])
@pytest.mark.parametrize("cause", MISFITS)
def test_a_crewai_that_no_longer_fits_is_refused_with_its_version_and_left_unchanged(
    tenant, monkeypatch, start, cause
):
    def refused():
        with pytest.raises(WarmError, match=f"does not fit CrewAI {crewai.__version__}: {cause}"):
            start(tenant)

    start(tenant)
    uninstall()
    MISFITS[cause](monkeypatch)
    assert changed_by(refused) == set()


def test_a_storage_is_refused_too(tenant, monkeypatch):
    rename_a_step(monkeypatch)
    with pytest.raises(WarmError, match="does not fit"):
        WarmMemoryStorage(tenant)


def test_another_librarys_wrapper_fits_and_is_left_in_place(tenant, monkeypatch):
    calls, original = [], Crew.kickoff
    install(tenant)
    ours = Crew.kickoff
    theirs = functools.wraps(ours)(lambda *args: calls.append(1) or ours(*args))
    Crew.kickoff = theirs
    try:
        install(tenant)
        crew(memory=True).kickoff()
        uninstall()
        assert (calls, memories(tenant), Crew.kickoff) == ([1], [FACT], theirs)
        assert crew().kickoff().raw == "Done."
    finally:
        Crew.kickoff = original


def test_a_storage_patches_only_the_classes_that_it_serves(tenant):
    assert {cls for cls, _ in changed_by(lambda: WarmMemoryStorage(tenant))} == {"Memory", "MemorySlice"}
    assert {cls for cls, _ in changed_by(lambda: WarmKnowledgeStorage(tenant))} == {"Knowledge"}


def test_importing_the_package_patches_nothing(tmp_path):
    script = """
import crewai
classes = crewai.Agent, crewai.Crew, crewai.Flow, crewai.Knowledge, crewai.Memory, crewai.RuntimeState
before = [dict(vars(each)) for each in classes]
import warm_crewai
result = before == [dict(vars(each)) for each in classes]
"""
    assert in_new_process(script, {}, tmp_path / "home") == "True"


def test_every_change_to_crewai_is_a_listed_patch_with_a_reason(tenant):
    listed = {(each.owner.__name__, each.name) for each in patches() if each.reason and each.owner in CLASSES}
    assert changed_by(lambda: install(tenant)) == listed | {("factory", "memory"), ("factory", "knowledge")}
    assert inspect.iscoroutinefunction(Crew.akickoff)


@pytest.mark.parametrize("start", [install, enter])
def test_uninstall_puts_crewai_back_as_it_was(tenant, monkeypatch, start):
    monkeypatch.setattr(memory_factory, "_factory", lambda spec: None)
    early = local_memory()
    assert changed_by(lambda: (start(tenant), uninstall(), uninstall())) == set()
    for memory in early, local_memory():
        memory.remember(FACT, **FILED)
        assert (type(memory), memory.storage) == (Memory, "lancedb")
    assert documents(tenant) == []
    install(tenant)
    crew(memory=True).kickoff()
    assert memories(tenant) == [FACT]


def local_memory():
    return Memory(llm=llm(), embedder=offline.WordEmbedder())


def local_crew():
    return crew(memory=True, knowledge_sources=sources(), embedder=offline.EMBEDDER)


def test_what_was_built_before_install_moves_to_the_tenant(tenant, caplog):
    memory, team = local_memory(), local_crew()
    on_purpose = Knowledge(collection_name="local", sources=[], storage=KnowledgeStorage())
    install(tenant)
    memory.remember("Cats purr.", **FILED)
    team.kickoff()
    assert (memories(tenant), chunks(tenant)) == (["Cats purr.", FACT], [POLICY])
    assert (type(on_purpose.storage), "import-lancedb" in caplog.text) == (KnowledgeStorage, True)


def test_frozen_objects_are_moved_too(tenant):
    memory = local_memory()
    gc.freeze()
    try:
        install(tenant)
    finally:
        gc.unfreeze()
    memory.remember(FACT, **FILED)
    assert memories(tenant) == [FACT]


def test_what_was_built_before_use_is_refused(tenant):
    memory, team = local_memory(), local_crew()
    with use(tenant):
        for work in team.kickoff, lambda: memory.recall(FACT), lambda: team.knowledge.query([FACT]):
            with pytest.raises(WarmError, match="was built on the local disk"):
                work()
    assert team.agents[0].llm.prompts == []


PROJECT = {
    "crew.py": "import crews as c\nteam = c.crew(name='support', memory=True, knowledge_sources=c.sources())",
    "main.py": "import warm_crewai\nwarm_crewai.install()\n",
}


@pytest.mark.parametrize("key", ["right", "wrong"])
def test_crewais_reset_command_resets_the_tenant_or_fails(server, tmp_path, key):
    install(config := naming(server.with_own_key()))
    crew(name="support", memory=True, knowledge_sources=sources()).kickoff()
    crew(name="billing", memory=True).kickoff()
    (project := tmp_path / "project").mkdir()
    for name, text in PROJECT.items():
        (project / name).write_text(text)
    secret = server.secret(config if key == "right" else replace(config, api_key="wrong"))
    secret |= {"WARM_EMBEDDER_PROVIDER": "openai", "WARM_EMBEDDER_MODEL": config.embedder_model}
    paths = {"HOME": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [Path(sys.executable).with_name("crewai"), "reset-memories", "--all"]
    result = subprocess.run(
        command, cwd=project, env=os.environ | paths | secret, capture_output=True, text=True
    )
    expected = (0, [FACT], []) if key == "right" else (1, [FACT, FACT], [POLICY])
    assert (result.returncode, memories(config), chunks(config)) == expected, result.stderr
