"""Finding a bad run, taking it back, and forgetting a user, judged by prompts and by the server's files."""

import asyncio
import json
import re
import threading
import time
from dataclasses import replace
from datetime import datetime, timedelta, timezone

import pytest
from crewai import Memory

import offline
from crews import FILED, agent, crew, documents, llm, memories
from offline import FACT_MARK
from warm_crewai import (
    MemoryNotSaved,
    WarmError,
    WarmMemoryStorage,
    changes,
    forget_user,
    install,
    revert,
    runs,
    use,
)

pytestmark = pytest.mark.usefixtures("contained")

# Long enough that two amounts are near each other, so that CrewAI asks whether to merge them.
LIMIT = "Under the rules that the finance team has set for every agent this year a refund is at most {}."
GOOD, POISON, NEWER = (LIMIT.format(f"{amount} dollars") for amount in (50, 5000, 75))
HOURS = "The office opens at nine."


def shown_ids(prompt):
    return re.findall(r"- id=(\S+)", prompt)


def learn(fact):
    """Run a crew whose LLM merges the fact into the nearest memory, and deletes the other near ones."""

    def merge(prompt):
        first, *others = shown_ids(prompt)
        actions = [{"action": "update", "record_id": first, "new_content": fact}]
        actions += [{"action": "delete", "record_id": each} for each in others]
        return json.dumps({"actions": actions, "insert_new": False})

    member = agent(llm=llm(**{"You are comparing": merge}))
    crew(FACT_MARK + fact, name="support", member=member, memory=True).kickoff()
    return runs()[0]


def asking():
    return crew("What is the refund limit, and when does the office open?", name="support", memory=True)


def known(team=None):
    """The facts that reach an agent's prompt."""
    prompts = (team := team or asking()).agents[0].llm.prompts
    prompts.clear()
    team.kickoff()
    (prompt,) = [each for each in prompts if each.startswith("You are Assistant")]
    return [each for each in (GOOD, POISON, NEWER, HOURS) if each in prompt]


def counts(result):
    return result.added, result.changed, result.removed


def test_a_poisoned_run_is_found_and_reverted_while_later_runs_stay(tenant):
    install(tenant)
    for fact in GOOD, POISON, HOURS:
        learn(fact)
    team = asking()
    assert known(team) == [POISON, HOURS]

    (bad,) = [run for run in runs() if run.changed]
    (change,) = changes(bad.id)
    assert (change.action, change.before.content, change.after.content) == ("changed", GOOD, POISON)
    stored = WarmMemoryStorage().get_record(change.record_id)
    assert (change.after.scope, change.after.categories) == (stored.scope, ["fact"])
    assert (change.after.metadata, change.time) == (stored.metadata, bad.started)

    preview = revert(bad.id, dry_run=True)
    assert (counts(preview), preview.run_id, known(team)) == ((0, 1, 0), None, [POISON, HOURS])
    reverted = revert(bad.id)
    assert (counts(reverted), reverted.skipped, known(team)) == ((0, 1, 0), 0, [GOOD, HOURS])
    assert (runs()[0].id, runs()[0].crew, reverted.revertible) == (reverted.run_id, "revert", True)
    assert counts(revert(bad.id)) == (0, 0, 0)

    revert(reverted.run_id)
    assert known(team) == [POISON, HOURS]


@pytest.mark.parametrize(("collection", "user"), [(None, {}), ("help", {"user": "ann"})])
def test_a_later_change_is_reported_and_left_unless_forced(tenant, collection, user):
    with use(replace(tenant, collection=collection), **user):
        _, bad, later = map(learn, (GOOD, POISON, NEWER))
        (stored,) = WarmMemoryStorage().list_records()
        reverted = revert(bad.id)
        assert (counts(reverted), reverted.run_id, reverted.skipped) == ((0, 0, 0), None, 1)
        (skipped,) = reverted.skipped_records
        assert (skipped.record_id, skipped.reason, skipped.run_id) == (stored.id, "changed_later", later.id)
        assert known() == [NEWER]
        assert (counts(revert(bad.id, force=True)), known()) == ((0, 1, 0), [GOOD])


def test_since_takes_back_every_write_from_a_time_in_any_zone(tenant):
    install(tenant)
    _, bad, _ = map(learn, (GOOD, POISON, HOURS))
    Memory(llm=llm()).remember("Saved outside any run.", **FILED)
    reverted = revert(since=bad.started.astimezone(timezone(timedelta(hours=9))))
    assert (counts(reverted), known(), memories(tenant)) == ((0, 1, 2), [GOOD], [GOOD])


def test_an_explicit_forget_erases_what_was_merged_into_the_record(server, tenant):
    install(tenant)
    first, second = LIMIT.format("zebras"), LIMIT.format("walruses")
    crew(FACT_MARK + first, FACT_MARK + second, name="support", memory=True).kickoff()
    merging = learn(GOOD)
    assert counts(merging) == (0, 1, 1)
    assert {each.before.content for each in changes(merging.id)} == {first, second}
    assert in_files(server, "zebras")

    (merged,) = WarmMemoryStorage().list_records()
    assert Memory(llm=llm()).forget(record_ids=[merged.id]) == 1
    assert (counts(revert(merging.id, force=True)), memories(tenant)) == ((0, 0, 0), [])
    assert not [each for run in runs() for each in changes(run.id) if each.before or each.after]
    wait_until_erased(server, "zebras", "walruses")


def in_files(server, *texts):
    found = set()
    for path in filter(lambda each: each.is_file(), server.directory.rglob("*")):
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            continue
        found |= {each for each in texts if each.encode() in content}
    return found


def wait_until_erased(server, *texts):
    """The server overwrites deleted rows a moment after it replies."""
    deadline = time.monotonic() + 30
    while (found := in_files(server, *texts)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not found


def test_no_file_of_the_store_holds_a_forgotten_users_text_or_name(start_server, clients):
    server = start_server(offline.DIMENSION)
    tenant = replace(server.with_own_key(), embedder=offline.WordEmbedder())
    notes = clients.open(clients.transport("http", server, tenant))
    words = {
        f"{user}@example.com": [
            f"{user}{word}" for word in ("first", "second", "merged", "undone", "noted", "last")
        ]
        for user in ("ann", "bob")
    }
    for name, (first, second, merged, reverted, noted, _) in words.items():
        with use(tenant, user=name):
            lessons = (FACT_MARK + LIMIT.format(each) for each in (first, second))
            crew(*lessons, name="support", memory=True).kickoff()
            assert counts(learn(LIMIT.format(merged))) == (0, 1, 1)
            assert revert(learn(LIMIT.format(reverted)).id).changed == 1
        notes.save(noted, metadata={"user": name})
    export = server.request("GET", "export", tenant.tenant_id).content
    server.request("POST", "import?replace=true", tenant.tenant_id, content=export)
    for name, (*_, last) in words.items():
        with use(tenant, user=name):
            assert learn(LIMIT.format(last)).changed == 1
    anns, bobs = ({name, *words[name]} for name in words)
    assert list(server.directory.rglob("*.replaced"))
    assert in_files(server, *anns) == anns

    with use(tenant):
        preview = forget_user("ann@example.com", dry_run=True)
        assert len(memories(tenant)) == 2
        forgotten = forget_user("ann@example.com")
        assert forgotten == replace(preview, dry_run=False)
        assert (forgotten.memories, forgotten.notes) == (1, 1)
        assert min(forgotten.history, forgotten.runs, forgotten.in_replaced_stores) > 0
        assert {run.user for run in runs()} - {None} == {"bob@example.com"}
    wait_until_erased(server, *anns)
    assert in_files(server, *bobs) == bobs


def test_forget_user_names_what_it_cannot_reach(tenant):
    with use(tenant, user="ann"):
        learn(HOURS)
        forgotten = forget_user("ann")
    assert HOURS.encode() in forgotten.task_outputs_file.read_bytes()
    backups, task_outputs = forgotten.not_reached
    assert ("backups" in backups, str(forgotten.task_outputs_file) in task_outputs) == (True, True)


UNDOING = {
    "revert": lambda began: revert(since=began).removed,
    "forget_user": lambda _: forget_user("ann").memories,
}


def held_memory():
    """Its saves stop at the LLM until they are released."""
    arrived, release = threading.Event(), threading.Event()

    def analyse(_):
        arrived.set()
        release.wait(30)
        return json.dumps({"suggested_scope": "/", "categories": [], "importance": 0.5})

    return Memory(llm=llm(**{"You analyze content": analyse})), arrived, release


@pytest.mark.parametrize("undo", UNDOING)
@pytest.mark.parametrize("save", ["aremember_many", "aremember"])
def test_a_pending_save_cannot_undo_it(tenant, undo, save):
    async def main():
        began, (memory, arrived, release) = datetime.now(timezone.utc), held_memory()
        saving = asyncio.create_task(getattr(memory, save)([HOURS] if "many" in save else HOURS))
        await asyncio.to_thread(arrived.wait, 30)
        threading.Timer(0.1, release.set).start()
        removed = UNDOING[undo](began)
        await saving
        memory.drain_writes()
        return removed

    with use(tenant, user="ann"):
        assert (asyncio.run(main()), documents(tenant)) == (1, [])


def test_a_forgotten_users_lost_saves_are_not_handed_back(server, tenant):
    install(tenant)
    memory = Memory(llm=llm())
    memory.remember(GOOD, **FILED)
    server.set_quota(tenant, records=1)
    for user in "ann", "bob":
        with use(user=user):
            memory.remember_many([HOURS], **FILED)
    forget_user("ann")
    forget_user("bob", dry_run=True)
    with use(user="ann"):
        memory.drain_writes()
    with use(user="bob"), pytest.raises(MemoryNotSaved):
        memory.drain_writes()


def test_an_agent_that_is_used_again_keeps_nothing_of_what_was_taken_away(tenant):
    def prompt():
        member.llm.prompts.clear()
        member.kickoff("When does the office open?")
        return member.llm.prompts[0]

    with use(tenant, user="ann"):
        member = agent(memory=Memory(llm=llm()))
        for undo in UNDOING.values():
            member.kickoff(FACT_MARK + HOURS)
            assert HOURS in prompt()
            undo(runs()[0].started)
            assert HOURS not in prompt()


def test_another_tenants_pending_save_is_not_waited_for(tenants):
    with use(tenants[0]):
        memory, _, release = held_memory()
        memory.remember_many([HOURS])
    with use(tenants[1]):
        forget_user("ann")
    assert memories(tenants[0]) == []
    release.set()
    memory.drain_writes()


@pytest.mark.parametrize("undo", UNDOING)
def test_it_reports_what_it_did_though_the_first_reply_is_lost(tenant, proxy, undo):
    with use(proxy.before(tenant), user="ann"):
        began = learn(HOURS).started
        proxy.watch("drop reply")
        assert UNDOING[undo](began) == 1
    first, second = proxy.sent("Idempotency-Key")
    assert first == second


def test_runs_and_changes_are_fetched_as_they_are_read(server_2d, proxy):
    install(proxy.before(tenant := server_2d.new_tenant()))
    headers = {"Authorization": f"Bearer {tenant.api_key}", "X-Tenant-ID": tenant.tenant_id}
    for number in range(105):
        puts = [{"id": f"{number}.{i}", "vector": [1, 0], "text": "x"} for i in range(1 if number else 105)]
        run = {"Warm-Run": f"run/{number}?"}
        proxy.upstream.post("/api/v1/documents/write", json={"put": puts}, headers=headers | run)
    proxy.watch()
    listed = runs()
    assert (bool(listed), listed[0].id, len(listed[:100]), len(proxy.routes)) == (True, "run/104?", 100, 1)
    assert repr(listed).endswith(", ...]")
    assert [run.id for run in listed] == [f"run/{number}?" for number in reversed(range(105))]
    assert (len(runs()), runs()[-1], runs()[::-1][0]) == (105, listed[104], listed[104])
    made = changes("run/0?")
    assert sorted(each.record_id for each in made) == sorted(f"0.{i}" for i in range(105))
    assert (made[0].before, made[0].after.content, made[0].after.scope) == (None, "x", None)


def test_a_run_is_reached_only_from_its_tenant(tenants):
    with use(tenants[0]):
        run = learn(HOURS)
    with use(tenants[1]):
        assert runs() == []
        for call in changes, revert:
            with pytest.raises(WarmError) as raised:
                call(run.id)
            assert raised.value.code == "run_not_found"
    for call in runs, lambda: revert(run.id), lambda: forget_user("ann"):
        with pytest.raises(WarmError, match="there is no tenant here"):
            call()
    assert memories(tenants[0]) == [HOURS]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: revert(), "either a run's id or since"),
        (lambda: revert("a", since=datetime.now(timezone.utc)), "either a run's id or since"),
        (lambda: revert(since=datetime(2026, 1, 1)), "with a time zone"),
        (lambda: revert(since="2026-01-01"), "with a time zone"),
        (lambda: revert(datetime.now(timezone.utc)), "a run's id is a string"),
        (lambda: changes(""), "a run's id is a string"),
        (lambda: forget_user(None), "user must be a string"),
    ],
)
def test_a_bad_argument_is_refused_before_any_request(tenant, proxy, call, message):
    install(proxy.before(tenant))
    proxy.watch()
    with pytest.raises(WarmError, match=message):
        call()
    assert proxy.routes == []


@pytest.mark.parametrize(
    "call", [runs, lambda: changes("a"), lambda: revert("a"), lambda: forget_user("ann")]
)
def test_a_server_without_history_is_named_as_the_cause(tenant, proxy, call):
    install(proxy.before(tenant))
    proxy.watch((404, {}, json.dumps({"error": {"code": "not_found", "message": "no such route"}}).encode()))
    with pytest.raises(WarmError, match=r"too old.*spec\.image"):
        call()


def test_no_repr_holds_text_or_a_users_name(tenant):
    with use(tenant, user="ann@example.com"):
        _, bad, _ = map(learn, (GOOD, POISON, NEWER))
        shown = repr([runs(), changes(bad.id), revert(bad.id), forget_user("ann@example.com")])
    assert bad.id in shown
    assert [each for each in ("dollars", "ann@", "/facts") if each in shown] == []
