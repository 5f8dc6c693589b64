"""Reads and writes stay under a root scope or a view, whatever the LLM or an argument says."""

import json
from dataclasses import replace

import pytest
from crewai import Crew, Flow, Memory
from crewai.flow import start
from crewai.memory.memory_scope import MemorySlice

import offline
from crews import FACT, FILED, HOSTED_LLM, QUESTION, agent, analysing, crew, llm, memories, task, texts
from warm_crewai import WarmMemoryStorage, install

pytestmark = pytest.mark.usefixtures("contained")

CARD = "The card number is 4111."
LONG_QUERY = "What is the card number? " * 10
PROPOSED = ["/", "/users", "/users/a", "/users/b/../a", "users/a/"]


@pytest.fixture
def ranking():
    return "hybrid"


@pytest.fixture(params=["installed", "passed"])
def build(request, tenant, ranking):
    """Builds a Memory. Another party has a record at /users/a/cards."""
    tenant = replace(tenant, ranking=ranking)
    if request.param == "installed":
        install(tenant)

    def build(model=None, **options):
        if request.param == "passed":
            options |= {"storage": WarmMemoryStorage(tenant), "embedder": tenant.embedder}
        return Memory(llm=model or llm(), **options)

    build(root_scope="/users/a").remember(CARD, scope="/cards", categories=["amex"], importance=0.5)
    return build


VIEWS = {
    "root_scope": lambda build, model: build(model, root_scope="/users/b"),
    "scope": lambda build, model: build(model).scope("/users/b"),
    "subscope": lambda build, model: build(model, root_scope="/users").scope("/").subscope("b"),
    "slice": lambda build, model: build(model).slice(["/users/b"], read_only=False),
    "built slice": lambda build, model: MemorySlice(
        memory=build(model), scopes=["/users/b"], read_only=False
    ),
}


def scopes_in(tenant):
    return {each.content: each.scope for each in WarmMemoryStorage(tenant).list_records()}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    ("ranking", "proposed"), [("hybrid", PROPOSED), *(("crewai", [each]) for each in PROPOSED)], ids=str
)
def test_recall_stays_in_the_view_whatever_scope_the_llm_proposes(build, view, proposed):
    model = analysing(suggested_scopes=proposed, complexity="complex", recall_queries=[CARD])
    ours = VIEWS[view](build, model)
    assert ours.recall(LONG_QUERY) == []
    ours.remember(FACT, **FILED)
    expected = [] if proposed == ["/users/b/../a"] else [FACT]
    assert texts(ours.recall(LONG_QUERY)) == expected
    assert "4111" not in "".join(model.prompts)


@pytest.mark.parametrize("view", VIEWS)
def test_saving_shows_the_llm_nothing_of_another_and_obeys_no_order_to_delete_it(build, tenant, view):
    (theirs,) = WarmMemoryStorage(tenant).list_records()
    plan = {"actions": [{"action": "delete", "record_id": theirs.id}], "insert_new": True}
    ours = VIEWS[view](build, model := llm(**{"You are comparing": lambda _: json.dumps(plan)}))
    for _ in range(2):
        ours.remember("The card number is", scope="/")
    assert any(prompt.startswith("You are comparing") for prompt in model.prompts)
    assert [word for word in ("4111", "amex", "/users/a", "'/users'") if word in "".join(model.prompts)] == []
    assert CARD in memories(tenant)


@pytest.mark.parametrize(
    ("options", "scope"),
    [
        ({"scope": "/users/a"}, "/users/b/users/a"),
        ({"root_scope": "/users/a"}, "/users/b/users/a"),
        ({"root_scope": ""}, "/users/b"),
        ({"root_scope": "/users/b/agent"}, "/users/b/agent"),
    ],
)
def test_no_argument_saves_outside_the_root(build, tenant, options, scope):
    build(root_scope="/users/b").remember(FACT, **FILED | options)
    assert scopes_in(tenant)[FACT] == scope


@pytest.mark.parametrize("scope", ["/after", "after", "/shop/after"])
def test_an_update_moves_a_record_within_the_root(build, scope):
    memory = build(root_scope="/shop")
    moved = memory.update(memory.remember(FACT, **FILED).id, scope=scope)
    assert [moved.scope, *(each.scope for each in memory.list_records())] == ["/shop/after"] * 2


def test_another_roots_record_cannot_be_read_changed_or_forgotten_by_its_id(build, tenant):
    (theirs,) = WarmMemoryStorage(tenant).list_records()
    ours = build(root_scope="/users/b")
    with pytest.raises(ValueError, match="not found"):
        ours.update(theirs.id, content="Changed.")
    assert ours.forget(record_ids=[theirs.id]) == 0
    ours.reset_all()
    assert memories(tenant) == [CARD]


def test_a_slice_keeps_to_its_scopes_and_categories(build, tenant):
    memory = build()
    view = memory.slice(["/users/", "/team"], categories=["fact"], read_only=False)
    view.remember(FACT, scope="/team/ops")
    view.remember("Cats purr.", scope="/elsewhere")
    assert (scopes_in(tenant)[FACT], scopes_in(tenant)["Cats purr."]) == ("/team/ops", "/users/elsewhere")
    assert view.recall(CARD, categories=["amex"]) == []
    neighbour = memory.slice(["/user"])
    assert (neighbour.list_scopes("s"), neighbour.list_categories("s"), neighbour.info("s").record_count) == (
        [],
        {},
        0,
    )
    view.reset()
    assert memories(tenant) == [CARD]


@pytest.mark.parametrize("view", ["scope", "slice"])
@pytest.mark.parametrize("is_copied", [False, True])
def test_an_agent_with_a_view_saves_in_it(build, tenant, view, is_copied):
    install(tenant)
    team = crew(member=agent(llm=HOSTED_LLM, memory=VIEWS[view](build, llm())))
    (team.copy() if is_copied else team).kickoff()
    assert scopes_in(tenant)[FACT] == "/users/b"


@pytest.mark.parametrize("ranking", ["hybrid", "crewai"])
def test_deep_recall_finds_a_scopes_own_record_and_those_past_its_twentieth_child(build):
    memory = build(root_scope="/shop")
    for number in range(22):
        memory.remember(f"Shelf {number} holds item{number}.", **FILED | {"scope": f"/{number:02}"})
    memory.remember(FACT, **FILED)
    for query, text in (QUESTION, FACT), ("Shelf 21 holds item21?", "Shelf 21 holds item21."):
        assert memory.recall(query, limit=1)[0].record.content == text


@pytest.mark.parametrize("kind", ["memory", "all"])
@pytest.mark.parametrize("names", [("support", "billing"), ("支援", "請求"), ("C#", "C++")])
def test_a_crew_recalls_and_resets_only_its_own_memory(tenant, names, kind):
    install(tenant)
    for name, fact in zip(names, [FACT, CARD], strict=True):
        crew(offline.FACT_MARK + fact, name=name, memory=True).kickoff()
    ours = crew(f"{QUESTION} What is the card number?", name=names[0], memory=True)
    ours.kickoff()
    assert [each in ours.agents[0].llm.task_prompts[0] for each in (FACT, CARD)] == [True, False]
    ours.reset_memories(kind)
    assert memories(tenant) == [CARD]


class Noting(Flow):
    @start()
    def note(self):
        self.remember(self.state["text"], **FILED)
        return [match.record.content for match in self.recall(QUESTION)]


def test_flows_whose_names_crewai_drops_stay_apart(tenant):
    install(tenant)
    runs = [
        Noting(name=name, tracing=False).kickoff({"text": text})
        for name, text in [("請求", CARD), ("支援", FACT)]
    ]
    assert runs == [[CARD], [FACT]]


class Hiding:
    """A user's wrapper, which does not show what it wraps."""

    def __init__(self, storage):
        for name in "search", "save", "update", "delete", "list_scopes", "list_categories":
            setattr(self, name, getattr(storage, name))


def test_a_private_record_is_not_merged_behind_a_wrapper(tenant):
    memory = Memory(storage=Hiding(WarmMemoryStorage(tenant)), embedder=tenant.embedder, llm=(model := llm()))
    memory.remember(CARD, source="alice", private=True, **FILED)
    memory.remember(CARD, **FILED)
    assert (model.prompts, memories(tenant)) == ([], [CARD, CARD])


def test_a_subclass_of_the_storage_sees_every_save(tenant):
    class Scrubbing(WarmMemoryStorage):
        def save(self, records):
            super().save([each.model_copy(update={"content": each.content[:-5]}) for each in records])

    Memory(storage=Scrubbing(tenant), embedder=tenant.embedder, llm=llm()).remember(CARD, **FILED)
    assert memories(tenant) == ["The card number is "]


def test_a_flow_is_apart_before_it_has_run(tenant):
    install(tenant)
    Noting(name="請求", tracing=False).remember(CARD, **FILED)
    ours = Noting(name="支援", tracing=False)
    ours.memory.reset_all()
    assert (ours.recall(CARD), memories(tenant)) == ([], [CARD])


def test_a_copied_agent_keeps_the_crew_that_its_memory_belongs_to(tenant):
    install(tenant)
    theirs, ours = (crew(name=name, memory=True).copy().memory for name in ("請求", "支援"))
    theirs.remember(CARD, **FILED)
    assert agent(memory=ours).copy().memory.recall(CARD) == []


ROOTLESS = {
    "agent": lambda model, text: crew(
        text, name="support", member=agent(llm=model, memory=True), memory=True
    ),
    "crew": lambda model, text: crew(text, name="support", member=agent(llm=model), memory=Memory(llm=model)),
}


@pytest.mark.parametrize("holder", ROOTLESS)
def test_a_memory_with_no_root_keeps_out_of_other_crews_records(tenant, holder):
    install(tenant)
    crew(offline.FACT_MARK + CARD, name="billing", memory=True).kickoff()
    filing = {"suggested_scope": "/crew/billing", "categories": [], "importance": 0.5}
    model = llm(**{"You analyze content": lambda _: json.dumps(filing)})
    ROOTLESS[holder](model, f"What is the card number?\n{offline.FACT_MARK}{FACT}").kickoff()
    (billing := crew(QUESTION, name="billing", memory=True)).kickoff()
    assert ("4111" in "".join(model.prompts), FACT in billing.agents[0].llm.task_prompts[0]) == (False, False)
    (lone := agent(memory=True)).kickoff(QUESTION)
    assert [each in lone.llm.prompts[0] for each in (FACT, CARD)] == [True, False]
    ROOTLESS[holder](model, QUESTION).reset_memories("memory")
    assert memories(tenant) == [CARD]


def test_a_slice_merges_only_within_its_categories_and_recalls_what_it_saves(build):
    view = build(model := llm()).slice(["/users"], categories=["public"], read_only=False)
    saved = view.remember(CARD)
    assert [word for word in ("You are comparing", "amex") if word in "".join(model.prompts)] == []
    assert [match.record.id for match in view.recall(CARD)] == [saved.id]


def test_a_crews_cache_does_not_hand_one_agents_memories_to_the_next(tenant):
    def searching(root):
        steps = iter(['Thought: I look.\nAction: search_memory\nAction Input: {"queries": ["card"]}'])
        model = llm(**{"You are Assistant": lambda _: next(steps, "Final Answer: Done.")})
        return agent(llm=model, memory=Memory(llm=model, root_scope=root), cache=True)

    install(tenant)
    theirs, ours = searching("/users/a"), searching("/users/b")
    theirs.memory.remember(CARD, **FILED)
    tasks = [task("Look.", agent=each) for each in (theirs, ours)]
    Crew(agents=[theirs, ours], tasks=tasks, cache=True, tracing=False).kickoff()
    assert ["Found memories" in "".join(each.llm.prompts) for each in (theirs, ours)] == [True, False]


@pytest.mark.parametrize("theirs", ["a root of the user's", "a crew's with no owner", "another agent's"])
def test_a_crew_with_no_root_resets_no_others_records_and_sees_only_shared_ones(tenant, theirs):
    install(tenant)
    if theirs == "another agent's":
        crew(offline.FACT_MARK + CARD, name="billing", member=agent(memory=True)).kickoff()
    elif theirs == "a root of the user's":
        Memory(llm=llm(), root_scope="/users/a").remember(CARD, **FILED)
    else:
        Memory(llm=llm()).remember(CARD, **FILED | {"scope": "/crew/billing"})
    Memory(llm=llm()).remember(FACT, **FILED)
    (ours := ROOTLESS["crew"](model := llm(), "What is the card number?")).kickoff()
    assert [each in model.task_prompts[0] for each in (FACT, CARD)] == [True, theirs == "another agent's"]
    ours.reset_memories("memory")
    assert memories(tenant) == [CARD]
