"""Each of Claude-Mem's spellings of a filter narrows a read, and no other argument is passed over."""

from typing import Any

from mcp_clients import PROJECT, Session, headings, rows

PAST, FUTURE = "2001-01-01", "2999-01-01"


def test_every_spelling_of_a_date_is_honoured_and_the_camel_case_one_wins(notes: Session) -> None:
    number = notes.save("Text")
    for camel_case, others, including, excluding in [
        ("dateStart", ["date_start", "date_from"], PAST, FUTURE),
        ("dateEnd", ["date_end", "date_to"], FUTURE, PAST),
    ]:
        for name in others:
            for dates, expected in [
                ({name: including}, [number]),
                ({name: excluding}, []),
                ({name: excluding, camel_case: including}, [number]),
                ({name: including, camel_case: excluding}, []),
                ({name: excluding, camel_case: ""}, []),
            ]:
                assert notes.search(**dates) == notes.search("text", **dates) == expected, dates
            assert notes.error("search", **{name: "yesterday"}).startswith(f"{name} must be an ISO 8601 date")


def test_platform_source_narrows_all_three_reads(notes: Session) -> None:
    ours = notes.save("Ours", metadata={"platformSource": "crewai"})
    theirs = notes.save("Theirs")
    for source in [{"platform_source": "CrewAI"}, {"platform_source": "claude", "platformSource": "crewai"}]:
        assert notes.search(**source) == rows(notes.ok("timeline", anchor=ours, **source)) == [ours]
        assert headings(notes.ok("get_observations", ids=[ours, theirs], **source)) == [ours]


def test_a_filter_on_what_notes_do_not_have_matches_nothing_and_says_why(notes: Session) -> None:
    number = notes.save("main.go")
    for name in ["files", "filePath", "concepts", "concept", "type", "obs_type"]:
        for value in ["main.go", ["main.go"]]:
            first, advice = notes.ok("search", **{name: value}).splitlines()
            assert first == 'No results found matching ""'
            assert advice.endswith(f"Search again without {name}.")
        empty: Any
        for empty in [None, "", []]:
            assert notes.search(**{name: empty}) == [number]


def test_an_unknown_argument_is_refused_with_the_names_to_use(notes: Session) -> None:
    number = notes.save("Text")
    calls: dict[str, dict[str, Any]] = {
        "search": {"query": "text"},
        "timeline": {"anchor": number},
        "get_observations": {"ids": [number]},
    }
    for tool, arguments in calls.items():
        for name in ["project_name", "projectId"]:
            cause = notes.error(tool, **arguments, **{name: "another"})
            assert cause.startswith(f'unknown argument "{name}"; there are only {next(iter(arguments))}, ')
            assert cause.endswith("project, projects and platformSource")
        assert f"#{number}" in notes.ok(tool, **arguments, project=PROJECT, projectId="7", project_name="")


def test_a_star_lists_the_newest_notes(notes: Session) -> None:
    first, second, third = map(notes.save, ["One", "Two", "Three"])
    newest = notes.save("Four", "another")
    assert notes.search("*") == [newest, third, second, first]
    assert notes.search("*", project=PROJECT, limit=2) == [third, second]
    around = notes.ok("timeline", query="*", project=PROJECT, depth_before=1)
    assert f"**Anchor:** Observation #{third} - Three" in around
    assert rows(around) == [second, third]
