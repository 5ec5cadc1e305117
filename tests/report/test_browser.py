"""The page, in headless Chromium."""

import pytest

from pytest_graphmind._views.report.page import render, report_of_files

from .conftest import data_of
from .screenshot import ROOT, build
from .showcase import MARKUP


@pytest.fixture(scope="module")
def report(browser, tmp_path_factory):
    return build(tmp_path_factory.mktemp("showcase"))


@pytest.fixture
def show(visit, report):
    def open_test(name):
        page = visit(report)
        page.get_by_role("button", name=name).click()
        return page

    return open_test


def texts(page, selector):
    return page.locator(f"{selector} >> visible=true").all_text_contents()


def test_failures_come_first_with_their_two_sides(visit, report):
    page = visit(report)
    names = ["test_new_prompt", "test_refund_amount", "test_retry_after_approval", "test_markup_in_a_reply"]
    assert texts(page, ".test .name") == names
    assert texts(page, "h2") == ["test_new_prompt"]
    assert texts(page, "th") == ["Recorded", "Now"]
    assert (texts(page, "del"), texts(page, "ins")) == (["friendly"], ["brisk"])
    page.locator("summary").click()
    assert "--graphmind-record" in texts(page, ".failure pre")[0]

    page.keyboard.press("j")
    assert texts(page, ".comparison li") == ["step 1 now calls issue_refund with cents=2999, was 1999"]
    assert (texts(page, "del"), texts(page, "ins")) == (["1999"], ["2999"])
    assert texts(page, ".step-node .tag") == ["scripted", "scripted"]


def test_parallel_tools_stand_side_by_side_between_their_steps(show):
    page = show("test_retry_after_approval")
    boxes = {node.locator("b").inner_text(): node.bounding_box() for node in page.locator(".node").all()}
    left, right = boxes["find_order"], boxes["refund_policy"]
    assert left["y"] == right["y"]
    assert left["x"] + left["width"] < right["x"]
    heights = [boxes[name]["y"] for name in ("step 1", "find_order", "step 2", "issue_refund", "step 3")]
    assert heights == sorted(set(heights))
    assert texts(page, ".step-node .tag") == ["recorded", "2 \xd7 fault", "recorded", "recorded"]


def test_the_timeline_shows_holds_faults_and_decisions_on_either_axis(show):
    page = show("test_retry_after_approval")
    fault, error, hold, decision = texts(page, ".timeline .story > *")
    assert (fault, error) == ("2 \xd7 http_error(529)", "TimeoutError: the bank did not answer")
    assert hold.startswith("held at the error gate for ")
    assert decision == "retry at the error gate"
    row = page.locator(".row", has_text="issue_refund")
    for axis in ("Order of events", "Time"):
        page.get_by_role("button", name=axis, exact=True).click()
        bar, held, pin = (row.locator(part).bounding_box() for part in (".tool-bar", ".bar.hold", ".pin.decision"))
        assert bar["x"] <= held["x"] < held["x"] + held["width"] <= bar["x"] + bar["width"] + 1
        assert pin["x"] < held["x"] + held["width"] < pin["x"] + pin["width"]


def test_a_node_shows_its_details_on_click_and_by_keyboard(show):
    page = show("test_retry_after_approval")
    page.locator(".node", has_text="find_order").click()
    assert texts(page, ".details h4") == ["Input", "Output"]
    assert texts(page, ".details pre")[0] == '{\n  "order_id": "4471"\n}'
    assert '"item": "teapot"' in texts(page, ".details pre")[1]

    page.get_by_role("button", name="test_retry_after_approval").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowUp")
    assert texts(page, ".details h3") == ["step 1"]
    assert "216 input, 61 output" in texts(page, ".details dd")
    assert texts(page, ".details pre")[0] == "user:\nOrder 4471 arrived broken. Can I have my money back?"
    page.keyboard.press("End")
    assert texts(page, ".details pre")[1] == "Your refund of $19.99 for the teapot is on its way."
    assert texts(page, '.row[aria-current="true"] .label') == ["step 3"]


def test_text_stays_text(show):
    page = show("test_markup_in_a_reply")
    for node in page.locator(".node").all():
        node.click()
        assert page.locator("img").count() == 0
    assert texts(page, ".node b") == [MARKUP, "step 1", MARKUP, "step 2"]
    assert texts(page, ".details pre")[1] == MARKUP
    assert MARKUP in texts(page, ".failure pre")[0]
    assert page.title() == "pytest-graphmind report"


def test_the_page_follows_the_colour_scheme(show):
    page = show("test_new_prompt")

    def brightness(scheme):
        page.emulate_media(color_scheme=scheme)
        script = "name => Number(getComputedStyle(document.body)[name].match(/\\d+/)[0])"
        return page.evaluate(script, "color"), page.evaluate(script, "backgroundColor")

    (light_text, light_page), (dark_text, dark_page) = brightness("light"), brightness("dark")
    assert max(light_text, dark_page) < 50
    assert min(light_page, dark_text) > 200


def test_a_thousand_tests_can_be_filtered_and_linked_to(visit, report, tmp_path):
    _, failed, passed, _ = data_of(report.read_text())["tests"]
    tests = [{**(failed if n % 100 == 99 else passed), "name": f"test_it.py::test_case[{n} é]"} for n in range(1000)]
    (tmp_path / "many.html").write_text(render(tests), "utf-8")
    page = visit(tmp_path / "many.html")
    assert texts(page, "#outcomes .chip") == ["10 failed", "990 passed"]
    assert page.locator(".graph").count() == 1
    page.keyboard.press("/")
    page.keyboard.type("[99 ")
    assert len(texts(page, ".test .name")) == 11
    page.get_by_role("button", name="10 failed").click()
    assert texts(page, ".test .name") == ["test_case[99 é]", "test_case[999 é]"]
    page.keyboard.press("j")
    page.reload()
    assert texts(page, "h2") == ["test_case[999 é]"]
    page.locator("#filter").fill("refund_policy")
    assert len(texts(page, ".test .name")) == 990
    page.locator("#filter").fill("nothing like it")
    assert texts(page, "main") == ["No test fits this filter."]


def test_a_report_of_files_nests_sub_agents(visit, tmp_path):
    files = [ROOT / "tests/graph/frozen/version-1.events.ndjson", ROOT / "cassettes/refund.json"]
    (tmp_path / "files.html").write_text(report_of_files(files), "utf-8")
    page = visit(tmp_path / "files.html")
    assert texts(page, ".test .name") == ["version-1.events.ndjson", "refund.json"]
    assert texts(page, ".branch > .flow > .frame b") == ["ask_expert", "expert", "step 1", "rates", "step 2"]
    page.keyboard.press("j")
    assert texts(page, ".step-node .tag") == ["live"] * 3
