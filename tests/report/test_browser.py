"""The page, opened as a file in headless Chromium. All such tests are here, so that they share one browser."""

import json
import re

import pytest

from pytest_graphmind._views.report import sides
from pytest_graphmind._views.report.page import render, report_of_files

from ..conftest import SHARED, needs_shared
from .conftest import data_of
from .odd_cases import MARKUP
from .screenshot import ROOT, build, build_changes
from .spoken import spoken_in

CORPORA = sorted(path for path in SHARED.glob("corpus*/*/*") if path.name.endswith((".yaml", ".yaml.gz")))


@pytest.fixture(scope="module")
def report(browser, tmp_path_factory):
    return build(tmp_path_factory.mktemp("showcase"), "tests/odd_cases.py")


@pytest.fixture(scope="module")
def changes(browser, tmp_path_factory):
    pytest.importorskip("xdist")
    return build_changes(tmp_path_factory.mktemp("changes"), "-n2")


@pytest.fixture
def show(visit, report):
    return lambda address="", **options: visit(report, address, **options)


@pytest.fixture
def draw(visit, tmp_path):
    def draw(html, *more):
        (tmp_path / "page.html").write_text(html, "utf-8")
        return visit(tmp_path / "page.html", *more)

    return draw


@pytest.fixture(scope="module")
def corpora(browser, tmp_path_factory):
    path = tmp_path_factory.mktemp("corpora") / "page.html"
    path.write_text(report_of_files(CORPORA), "utf-8")
    return path


@pytest.fixture
def recording(visit, corpora):
    return lambda part: visit(corpora, next(path.name for path in CORPORA if part in path.name))


def texts(page, selector):
    return page.locator(f"{selector} >> visible=true").all_text_contents()


def title(page):
    return page.locator("article h2").text_content()


def is_in_view(page, selector):
    box, window = page.locator(selector).first.bounding_box(), page.viewport_size
    return 0 <= box["y"] < window["height"] - 20 and 0 <= box["x"] <= window["width"] - box["width"]


def overflows(page):
    return page.evaluate("[main, document.documentElement].some(box => box.scrollWidth > box.clientWidth)")


# The transcript


def test_a_run_reads_from_top_to_bottom_with_no_click(show):
    page = show("test_retry_after_approval")
    story = ["You are a friendly", "arrived broken", "Let me check", "find_order", '"4471"', "teapot", "full_refund"]
    story += ["Attempt 1 failed: HTTP 529", "Overloaded", "Attempt 2 failed", "Attempt 3 succeeded", "issue_refund"]
    story += ["the bank did not answer", "Held at the error gate", "decided to retry", "refund_id", "on its way"]
    rest = page.locator(".transcript").inner_text()
    for words in story:
        rest = rest[rest.index(words) :]
    assert texts(page, ".planted") == ["planted: http_error(529)"] * 2 + ["planted"]


def test_holds_and_decisions_stand_where_they_happened(show):
    assert texts(show("test_held_then_busy"), ".incident b") == [
        "Held at the before gate",
        "The test decided to proceed",
        "Attempt 1 failed: HTTP 529",
        "Attempt 2 succeeded",
    ]
    held = texts(show("test_aborted_after"), '[data-call="tool-3"] > .line')
    assert held[0].startswith('Held result{"refund_id"')
    assert held[1].startswith("The script decided to abort at the after gate")


def test_a_broken_stream_shows_what_had_come(show):
    page = show("test_cut_stream")
    [words] = texts(page, ".model .words")
    assert 0 < len(words) < 200
    assert words.startswith("A long")
    assert texts(page, ".planted") == ["planted: cut_stream(after=4)"]


def test_unwrapped_tools_show_their_errors_and_no_credentials(show, report):
    page = show("test_unwrapped_tools")
    assert texts(page, ".tool:has(.tag.error) .title") == ["pay"]
    assert '"user": "ann"' in texts(page, ".outcome")[0]
    assert [secret for secret in ("hunter2", "key-123456789") if secret in report.read_text()] == []


def test_long_text_is_folded_with_a_sign(show):
    page = show("test_eight_tools")
    result = page.locator(".outcome pre").first
    folded = result.bounding_box()["height"]
    page.get_by_role("button", name="Show all 4,507 characters").first.click()
    assert result.bounding_box()["height"] > 3 * folded
    assert result.text_content().endswith("the end")


def test_text_stays_text(show):
    page = show("test_markup")
    assert page.locator("img").count() == 0
    assert texts(page, ".node") == [MARKUP, "Step 1", MARKUP, "Step 2"]
    assert texts(page, ":is(.user, .model) .words, .outcome pre, .incident b") == [MARKUP] * 5
    assert page.title() == "pytest-graphmind report"


# Failures


def test_failures_come_first_with_their_two_sides(show):
    page = show("test_new_prompt")
    assert texts(page, ".test:has(.failed) .name") == ["test_unused_fault", "test_new_prompt", "test_refund_amount"]
    assert page.locator(".test .symbol").first.get_attribute("aria-label") == "failed"
    assert texts(page, "th") == ["Recorded", "Now"]
    assert (texts(page, "del"), texts(page, "ins")) == (["friendly"], ["brisk"])
    page.locator(".failure summary").click()
    assert "--graphmind-record" in texts(page, ".failure pre")[0]
    page.keyboard.press("j")
    assert texts(page, ".comparison li") == ["step 1 now calls issue_refund with cents=2999, was 1999"]
    assert (texts(page, "del"), texts(page, "ins")) == (["1999"], ["2999"])
    line = (ROOT / "tests/report/odd_cases.py").read_text().split("\n").index("def test_unused_fault(graphmind):") + 1
    assert texts(show("test_unused_fault"), ".failure summary")[0].startswith(f"tests/odd_cases.py:{line}")


def test_two_changed_words_in_a_long_prompt_are_two_marks(draw):
    old = "\n".join(f"Rule {number}: be kind." for number in range(1, 150))
    new = old.replace("Rule 7: be kind", "Rule 7: be calm").replace("120: be kind", "120: be terse")
    rows = sides.rows(*(sides.comparable({"system": text}) for text in (old, new)))
    comparison = {"title": "Replay miss", "changes": [], "names": ["Recorded", "Now"], "rows": rows}
    page = draw(render([{"name": "test_it", "outcome": "failed", "comparisons": [comparison]}]))
    assert (texts(page, "del"), texts(page, "ins")) == (["kind", "kind"], ["calm", "terse"])


# A re-recording


def cells(page, section):
    rows = page.locator("section.card", has=page.get_by_role("heading", name=re.compile(f"^{section}"))).locator(
        "tr:has(td)"
    )
    return [[text.strip() for text in row.locator("td").all_inner_texts()] for row in rows.all()]


def test_a_re_recording_under_xdist_groups_its_changes_and_sums_the_cost(visit, changes):
    page = visit(changes, "re-recording")
    assert cells(page, "What changed") == [
        ["no longer call refund_policy", "test_refund[generous]\ntest_refund[hasty]"],
        ["issue_refund cents 1999 -> 2999", "test_refund[generous]"],
    ]
    before, now, change = cells(page, "Cost")
    assert before[:4] == ["Before", "9", "3,138", "312"]
    assert change[3] == f"{int(now[3]) - 312:+}"
    assert change[4].startswith("-$0.00")
    assert [row[0] for row in cells(page, "The change in each cassette")] == ["changed", "changed", "reworded"]
    page.locator("main").get_by_role("link", name="brisk").click()
    assert "does what it did before" in texts(page, ".card .note")[0]
    assert page.locator(".lone").count() == 0


def test_old_and_new_conversations_stand_side_by_side(visit, changes):
    page = visit(changes, "test_refund[generous] (recorded again)")
    assert texts(page, ".old .lone .title") == ["refund_policy"]
    assert page.locator(".new .lone").count() == 0
    assert [texts(page, f".{side} :is(.system, code) mark") for side in ("old", "new")] == [
        ["friendly", "1999"],
        ["generous", "2999"],
    ]
    old, new = (page.locator(f".{side} .tool", has_text="issue_refund").bounding_box() for side in ("old", "new"))
    assert (old["y"], old["x"] + old["width"] < new["x"]) == (new["y"], True)
    page.set_viewport_size({"width": 390, "height": 800})
    assert (len(texts(page, ".user")), texts(page, ".names")) == (1, [])
    assert len(texts(page, ".system")) == 2
    assert not overflows(page)


# An exploration


def test_findings_come_worst_first_each_with_its_script_and_its_planted_mishap(visit, changes):
    page = visit(changes, "test_nothing_breaks_it")
    harms = [row[0] for row in cells(page, "Findings, worst first")]
    assert harms == ["repeated-effect", "dead-conversation", "crash"]
    assert [name.split(":")[0] for name in texts(page, ".test:has(.finding) .name")] == harms
    assert [row[0] for row in cells(page, "Covered in")] == ["tool-error", "empty-reply"]
    assert "No model or tool call" not in page.locator("main").inner_text()
    page.locator("main").get_by_role("link").first.click()
    assert texts(page, ".tool .title").count("issue_refund") == 2
    assert texts(page, ".incident:has(.planted) b") == ["Raised TimeoutError"]
    page.get_by_role("button", name="Copy").click()
    page.get_by_role("button", name=re.compile("Copied|Selected")).wait_for()
    assert "graphmind.fail('tool:issue_refund', TimeoutError(" in page.evaluate("getSelection().toString()")
    page.set_viewport_size({"width": 390, "height": 800})
    assert not overflows(page)


# The map and the timeline


def test_parallel_tools_stand_side_by_side_between_their_steps(show):
    page = show("test_retry_after_approval")
    boxes = {node.inner_text(): node.bounding_box() for node in page.locator(".node").all()}
    left, right = boxes["find_order"], boxes["refund_policy"]
    assert left["y"] == right["y"]
    assert left["x"] + left["width"] < right["x"]
    heights = [boxes[name]["y"] for name in ("Step 1", "find_order", "Step 2", "issue_refund", "Step 3")]
    assert heights == sorted(set(heights))


def test_sub_agents_are_inside_their_tool(draw):
    page = draw(report_of_files([ROOT / "tests/graph/frozen/version-1.events.ndjson"]))
    inside = ["ask_expert", "expert", "Step 1", "rates", "Step 2"]
    assert texts(page, ".fork > .flow > .frame .node") == texts(page, ".tool:has(.run) .title") == inside


def test_the_timeline_shows_a_hold_inside_its_call_on_either_axis(show):
    page = show("test_retry_after_approval")
    page.get_by_text("Timeline").click()
    row = page.locator(".row", has_text="issue_refund")
    for axis in ("Order of events", "Time"):
        page.get_by_role("button", name=axis, exact=True).click()
        bar, held = (row.locator(part).bounding_box() for part in (".tool-bar", ".bar.hold"))
        assert bar["x"] <= held["x"] < held["x"] + held["width"] <= bar["x"] + bar["width"] + 3


@pytest.mark.parametrize("width", [390, 1000, 1050])
def test_a_chosen_call_comes_into_view_at_any_width(show, width):
    for test, calls in {"test_forty_steps": ["step-39", "step-2"], "test_eight_tools": ["tool-8", "tool-1"]}.items():
        page = show(test, width=width)
        if width <= 1000:
            page.get_by_text("Map", exact=True).click()
        for call in calls:
            page.locator(f'[data-node="{call}"]').click()
            assert is_in_view(page, f'.chosen[data-call="{call}"] > header')
        assert not overflows(page)
    if width > 1000:
        assert is_in_view(show("test_forty_steps&call=step-40", width=width), '.node[aria-current="true"]')


# Finding one's way


def test_links_reload_and_back_keep_the_test_the_call_and_the_filter(show):
    page = show()
    page.locator("#filter").fill("issue_refund")
    page.get_by_role("link", name="test_retry_after_approval").click()
    page.locator(".node", has_text="issue_refund").click()
    listed, address = texts(page, ".test .name"), page.url

    def place():
        return title(page), texts(page, ".chosen > header .title"), texts(page, ".test .name"), page.url

    page.reload()
    assert place() == ("test_retry_after_approval", ["issue_refund"], listed, address)
    assert page.locator("#filter").input_value() == "issue_refund"
    for name in ("test_aborted_after", "test_refund_amount"):
        page.get_by_role("link", name=name).click()
    page.go_back()
    page.locator("article h2", has_text="test_aborted_after").wait_for()
    page.go_back()
    page.locator(".chosen").wait_for()
    assert place() == ("test_retry_after_approval", ["issue_refund"], listed, address)
    page.locator("#filter").fill("")
    assert title(page) == "test_retry_after_approval"


def test_a_link_opens_its_test_or_says_that_it_is_absent(show):
    name = "test_name[50% a+b & c=\\xe9 #1]"
    page = show(f"test=tests/odd_cases.py::{name}")
    assert title(page) == name
    escaped = page.locator('.test[aria-current="true"]').get_attribute("href")
    assert texts(show("test=test_gone"), "main") == ["test_gone is not in this report."]
    assert title(show(escaped[1:])) == name


def test_the_keyboard_reaches_tests_calls_and_the_map(show):
    page = show()
    page.keyboard.type("/retry_after\n")
    assert title(page) == "test_retry_after_approval"
    page.keyboard.type("nnnnp")
    assert texts(page, ".chosen > header .title") == ["find_order"]
    page.get_by_role("link", name="test_retry_after_approval").focus()
    for key in ("Tab", "Tab", "ArrowDown"):
        page.keyboard.press(key)
    assert texts(page, ".chosen > header .title") == ["refund_policy"]
    page.keyboard.press("End")
    assert texts(page, ".chosen > header .title") == ["Step 3"]


def test_many_tests_of_one_class_can_be_told_apart_and_filtered(draw, report):
    passed = next(test for test in data_of(report.read_text())["tests"] if "after_approval" in test["name"])
    name = "tests/test_it.py::TestCustomerSupportRefunds::test_a_refund_is_paid[customer {}]".format
    page = draw(render([{**passed, "name": name(n), "outcome": "failed" if n == 30 else "passed"} for n in range(120)]))
    assert texts(page, "#outcomes .chip") == ["1 failed", "119 passed"]
    assert texts(page, ".file") == ["tests/test_it.py::TestCustomerSupportRefunds"]
    assert texts(page, ".test .name")[1] == "test_a_refund_is_paid[customer 0]"
    assert page.locator(".name").nth(1).evaluate("name => name.scrollWidth <= name.clientWidth")
    page.locator(".test").first.focus()
    page.keyboard.press("End")
    assert title(page) == "test_a_refund_is_paid[customer 119]"
    assert is_in_view(page, ".test:focus")
    page.locator("#tests").evaluate("list => list.scrollTo(0, list.scrollHeight / 2)")
    page.get_by_role("link", name="customer 60").wait_for()
    page.locator("#filter").fill("customer 3")
    assert len(texts(page, ".test")) == sum("3" in str(n) for n in range(120))
    page.get_by_role("button", name="1 failed").click()
    page.reload()
    assert texts(page, ".test .name") == ["test_a_refund_is_paid[customer 30]"]
    page.locator("#filter").fill("nothing like it")
    assert texts(page, "#tests > .note") == ["No test fits this filter."]


def test_a_narrow_window_shows_the_list_or_the_test(show):
    page = show(width=390)
    assert texts(page, ".test") == []
    page.locator("#menu").click()
    page.get_by_role("link", name="test_new_prompt").click()
    assert (texts(page, ".test"), title(page)) == ([], "test_new_prompt")
    assert all(is_in_view(page, mark) for mark in ("del", "ins"))


def test_the_page_follows_the_colour_scheme_and_its_switch(show):
    page = show()

    def is_dark():
        script = "name => Number(getComputedStyle(document.body)[name].match(/\\d+/)[0])"
        text, ground = page.evaluate(script, "color"), page.evaluate(script, "backgroundColor")
        assert abs(text - ground) > 180
        return text > ground

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    page.get_by_role("button", name="Light").wait_for()
    assert is_dark()
    page.get_by_role("button", name="Light").click()
    assert not is_dark()


# Real recordings


@needs_shared
def test_all_that_was_said_in_the_corpora_is_on_the_page(visit, corpora):
    def letters(text):
        return "".join(filter(str.isalnum, text))

    page, missing, total = visit(corpora, width=390), {}, 0
    for path, test in zip(CORPORA, data_of(corpora.read_text())["tests"], strict=True):
        # A citation's number stands inside the text that cites.
        script = "name => (openEntry(name), main.querySelectorAll('sup').forEach(it => it.remove()), main.textContent)"
        shown, said = letters(page.evaluate(script, test["name"])), spoken_in(path)
        assert not overflows(page), path.name
        total += len(said)
        if lost := [text[:80] for text in said if letters(text) not in shown]:
            missing[path.name] = lost
    assert missing == {}, json.dumps(missing, indent=1)
    assert total > 500  # They hold 519 texts, so the search for them has not gone blind.


@needs_shared
def test_thinking_citations_and_summaries_are_drawn_as_such(recording):
    for name in ("test_reasoning_effort", "anthropic_completion_thinking_tools", "test_anthropic_mcp_servers_stream"):
        assert len(texts(recording(name), ".thought .words")[0]) > 50
    assert "Redacted" in texts(recording("thinking_part_redacted"), ".thought")[0]
    assert "summary of the conversation so far" in texts(recording("compaction_usage"), ".said .tag")
    page = recording("keeps_citations")
    assert [url[:8] for url in texts(page, ".tool .cited .url")] == ["https://"] * 10
    assert page.locator(".tool").bounding_box()["height"] < 500
    assert texts(page, ".model :is(sup, summary)") == ["[1]", "1 citation"]


@needs_shared
def test_a_paused_turn_keeps_its_order(recording):
    page = recording("pause_turn")
    assert page.locator(".map .fork").count() == 0
    first, second = (
        page.locator(f'[data-call="step-{n}"] > :is(.model, .tool, .outcome)').all_inner_texts() for n in (1, 2)
    )
    assert sum(text.startswith("web_search") for text in first) == 11
    assert "Now continuing with the remaining searches:" in first[-2]
    assert "Its result comes in step 2" in first[-1]
    assert "Result of web_search, from step 1" in second[0]


@needs_shared
def test_failed_attempts_other_calls_and_separate_conversations_are_shown(recording):
    assert "Attempt 1 failed: HTTP" in texts(recording("test_anthropic_multi_modal"), ".incident b")[0]
    assert "converse" in texts(recording("test_agent_loop["), ".tool .title")[0]
    assert "count_tokens" in texts(recording("count_tokens_with_adaptive"), ".tool .title")[-1]
    page = recording("test_prompt_cache")
    assert texts(page, ".transcript .conversation") == texts(page, ".break") == ["Conversation 1", "Conversation 2"]
    assert texts(page, ".user .words") == ["How do I write js?"] * 2
