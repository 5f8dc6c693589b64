"""Finding notes again: by words, by page, by date, by neighbour and by id."""

import json
import re
import time
from datetime import datetime, timedelta, timezone

import pytest

from mcp_clients import CAUTION, PROJECT, api, headings, note_id, only, rows, whole

pytestmark = pytest.mark.both_stores


def saved_at(owner, number):
    return datetime.fromisoformat(api(owner, f"notes/{number}")["saved_at"].replace("Z", "+00:00"))


def test_the_tables_have_claude_mems_layout(notes, owner):
    number = notes.save("Deploys go out on Friday.", title="Deploys")
    at = saved_at(owner, number)

    def table(size, title):
        return (
            f"\n### {at:%b} {at.day}, {at.year}\n\n**General**\n"
            f"| ID | Time | T | Title | {size} |\n|---|---|---|---|---|\n"
            f"| #{number} | {at.hour % 12 or 12}:{at:%M %p} | ○ | {title} | ~7 |\n"
        )

    found = 'Found 1 result(s) matching "friday" (1 obs, 0 sessions, 0 prompts)\n'
    window = "**Window:** 3 records before -> 3 records after | **Items:** 1\n"
    window += table("Tokens", "Deploys <- **ANCHOR**")
    best = f'# Timeline for query: "friday"\n**Anchor:** Observation #{number} - Deploys\n'
    assert notes.ok("search", query="friday") == found + table("Read", "Deploys")
    assert notes.ok("timeline", anchor=number) == f"# Timeline around anchor: {number}\n{window}"
    assert notes.ok("timeline", query="friday") == best + window
    for tool in ["search", "timeline"]:
        assert notes.ok(tool, query="monday") == 'No results found matching "monday"'


def test_a_note_is_searchable_as_soon_as_its_save_returns(notes, connect, server_2d, owner):
    reader = connect(server_2d, owner)
    for i in range(10):
        number = notes.save(f"Ticket t{i}")
        assert reader.search(f"t{i}") == [number]


def test_what_a_person_types_is_words_and_never_syntax(notes):
    deploy = notes.save("Deploy the blue-green stack", title="Rollout")
    cafe = notes.save("Réunion au Café Zürich")
    salt = notes.save("salt and pepper")
    chinese = notes.save("我们明天部署数据库")
    japanese = notes.save("東京でサーバーを再起動しました")
    expected = {
        '"blue-green stack"': [deploy],
        '"deploy': [deploy],
        "-deploy": [deploy],
        "deploy -stack": [deploy],
        "deploy*": [deploy],
        "depl*": [],
        "deployed": [deploy],
        "the salt": [salt],
        "title:rollout": [deploy],
        "NOT (deploy": [deploy],
        "deploy AND reunion AND salt": [deploy, cafe, salt],
        "AND": [salt],
        **{mark: [] for mark in ['"', "'", "-", ":", "%", "\\"]},
        "* deploy": [deploy],
        "DEPLOY": [deploy],
        "cafe": [cafe],
        "ZURICH": [cafe],
        "CAFE\u0301": [cafe],
        "déploy": [deploy],
        "数据库": [chinese],
        "部署": [chinese],
        "東京": [japanese],
        "サーバー": [japanese],
        "再起動": [japanese],
    }
    assert {query: notes.search(query, orderBy="date_asc") for query in expected} == expected


def test_the_best_match_comes_first_unless_an_order_is_named(notes):
    one, both, other = map(notes.save, ["staging cache", "staging database", "old database is slow"])
    assert notes.search("staging database") == [both, one, other]
    assert notes.search("staging database", orderBy="date_desc") == [other, both, one]
    assert rows(notes.ok("timeline", query="staging database", depth_before=0)) == [both, other]


def test_following_the_offsets_gives_every_note_once(notes):
    newest_first = [notes.save(f"Step {i}") for i in range(7)][::-1]
    for query in ["", "*", "step"]:
        pages = [notes.ok("search", query=query, limit=3, offset=offset) for offset in [0, 3, 6, 7]]
        assert [rows(page) for page in pages] == [newest_first[:3], newest_first[3:6], newest_first[6:], []]
        assert [re.findall("These are .*", page) for page in pages] == [
            ["These are 1 to 3 of 7. For the rest, call search again with offset 3."],
            ["These are 4 to 6 of 7. For the rest, call search again with offset 6."],
            [],
            [],
        ]


def test_dates_are_inclusive_and_a_date_alone_is_its_whole_day(notes, owner):
    def save(text):
        time.sleep(0.002)  # so that each has a millisecond of its own
        return notes.save(text)

    first, middle, last = map(save, ["step one", "step two", "step three"])
    start, at, end = (saved_at(owner, number) for number in [first, middle, last])
    day, in_tokyo = timedelta(days=1), at.astimezone(timezone(timedelta(hours=9)))
    for query in ["", "step"]:
        for since, until, expected in [
            (at, None, [middle, last]),
            (None, at, [first, middle]),
            (in_tokyo, at.replace(tzinfo=None), [middle]),
            (start.date(), end.date(), [first, middle, last]),
            (end.date() + day, None, []),
            (None, start.date() - day, []),
        ]:
            dates = {"dateStart": since and since.isoformat(), "dateEnd": until and until.isoformat()}
            assert notes.search(query, orderBy="date_asc", **dates) == expected, dates
    assert notes.error("search", dateStart="yesterday") == (
        "dateStart must be an ISO 8601 date or time, like 2026-03-01 or 2026-03-01T12:00:00Z"
    )


def test_notes_saved_at_once_keep_one_order_in_every_timeline(notes):
    # Which of them share a millisecond is chance, so the order must be that of the ids, whatever the times.
    order = sorted(note_id(text) for text, _ in notes.save_together({"text": f"N{i}"} for i in range(30)))
    assert len(set(order)) == 30
    for at, number in enumerate(order):
        around = notes.ok("timeline", anchor=number, depth_before=2, depth_after=1)
        assert rows(around) == order[max(0, at - 2) : at + 2]
    assert rows(notes.ok("timeline", anchor=order[0], depth_after=30)) == order
    assert notes.search(limit=30) == order[::-1]


def test_a_cut_reply_says_how_to_read_every_note_whole(notes):
    # The third is longer than any reply may be.
    texts = [f"{i}{'é' * length}." for i, length in enumerate([7000, 7000, 30000, 7000, 7000, 7000])]
    saved = {notes.save(text, title="Long"): text for text in texts}
    a, b, c, d, e, f = saved
    for order, expected in [
        ("date_desc", [[f, e], [d], [c], [b, a]]),
        ("date_asc", [[a, b], [c], [d, e], [f]]),
    ]:
        ids = list(saved)
        for shown in expected:
            reply = notes.ok("get_observations", ids=ids, orderBy=order, project=PROJECT)
            top = f"Selected observations ({len(shown)} of {len(ids)}). {CAUTION}"
            advice = r"\nThis reply is cut\. For the rest, call get_observations again with ids (\[.*\])\."
            cut = re.search(advice, reply)
            assert headings(reply) == shown
            assert reply == top + (cut[0] if cut else "") + "".join(whole(n, saved[n], "Long") for n in shown)
            ids = json.loads(cut[1]) if cut else []
        assert ids == []


def test_an_id_may_be_written_as_replies_show_it(notes):
    number = notes.save("Text")
    for written in [str(number), f"#{number}", float(number)]:
        assert notes.ok("get_observations", ids=[written]) == only(number, "Text")
        assert rows(notes.ok("timeline", anchor=written)) == [number]
    assert notes.error("get_observations", ids=[]) == "ids is required, with one id or more"
