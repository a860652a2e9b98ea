"""The console, in a real Chromium."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.api.support import TOKEN
from tests.support.cluster import PATIENCE
from tests.support.programs import require
from tests.support.script import objective, steps

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'


@pytest.fixture(scope="module")
def browse(api):
    """Runs a function on a page. In a thread of its own, as Playwright keeps an event loop."""
    program = "google-chrome" if shutil.which("google-chrome") else "chromium"
    require(program)
    expect.set_options(timeout=PATIENCE * 1000)
    complaints = []

    def start():
        driver = sync_playwright().start()
        browser = driver.chromium.launch(executable_path=shutil.which(program))
        page = browser.new_page(viewport={"width": 1300, "height": 800}, reduced_motion="reduce")
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("console", lambda said: "Policy" in said.text and complaints.append(said.text))
        page.goto(api.url)
        for token, said in (("not-the-right-token", "did not take that"), (TOKEN, "No jobs yet")):
            page.get_by_label("Token").fill(token)
            with page.expect_event("load"):
                press(page, "Sign in")
            expect(page.get_by_text(said)).to_be_visible()
        return driver, browser, page

    def run(use):
        thread.submit(use, page).result()
        assert complaints == []

    with ThreadPoolExecutor(1) as thread:
        driver, browser, page = thread.submit(start).result()
        yield run
        thread.submit(browser.close).result()
        thread.submit(driver.stop).result()


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def go(page, key, section):
    """The two keys count only in quick succession, which a busy machine may miss."""
    for _ in range(10):
        page.keyboard.type(f"g{key}")
        if page.evaluate("location.hash") == f"#/{section}":
            return
    raise AssertionError(f"g, {key} did not lead to {section}")


def test_a_job_is_sent_watched_and_approved_and_markup_stays_text(api, browse):
    task = objective(
        [("repeat", {"text": MARKUP})],
        [("lookup", {"name": "order", "gate": "watched"})],
        [("refund", {"to": "ada\u202e"})],
    )

    @browse
    def _(page):
        page.get_by_label("Your name").fill("grace")
        page.get_by_role("link", name="New job").click()
        page.get_by_label("Objective").fill(task)
        page.get_by_label("Agent or graph").select_option("agent:default")
        press(page, "Send job")
        standing = page.locator(".standing")
        expect(standing).to_contain_text("Running step 5 (tool)")
        expect(page.locator(".step", has_text="Asks for lookup")).to_have_count(1)

        page.locator(".step", has_text="repeat(").click()
        expect(page.locator(".inspector .value.text")).to_have_text(MARKUP)
        api.cluster.open_gate("watched")
        expect(standing).to_contain_text("Waiting for a person to approve the call of refund.")
        expect(page.locator(".step", has_text="repeat(")).to_be_focused()
        expect(page.locator(".wait .value")).to_have_text('{"to": "ada\\u{202e}"}')
        assert page.locator("main img, main b:text-is('bold')").count() == 0

        page.get_by_label("Note").fill("Lost in the post")
        press(page, "Approve")
        expect(page.locator(".answer")).to_contain_text(f"{MARKUP} | found order | paid ada")
        expect(page.locator("g.node", has_text="executor")).to_contain_text("4×")  # noqa: RUF001
        expect(page.locator(".edge.untaken")).to_have_count(5)
        page.reload()  # the address holds the step
        expect(page.locator(".inspector h2")).to_have_text("Step 3tool")
        page.keyboard.press("j")
        expect(page.locator(".inspector")).to_contain_text("Prompt")
        page.keyboard.press("Escape")
        expect(page.locator(".decisions")).to_contain_text(re.compile("grace approved.*Lost in"))


def test_dead_letters_are_redriven(api, browse):
    api.run(id="broken\\?#%", **steps({"name": "a", "raise": "ValueError", "mended_by": "fix"}))
    api.cluster.open_gate("fix")
    api.cluster.produce({"id": "mistyped", "objectve": "Hello", "metadata": {"rate": 1.0}})
    api.result("mistyped")

    @browse
    def _(page):
        go(page, "d", "dead-letters")
        rejected = page.locator(".letter", has_text="mistyped")
        press(rejected, "Correct…")
        press(rejected, "Redrive")
        expect(rejected.get_by_role("alert")).to_contain_text("Did you mean 'objective'?")
        message = rejected.get_by_label("The message")
        message.fill(message.input_value().replace("objectve", "objective"))
        press(rejected, "Redrive")
        expect(rejected).to_contain_text("Redriven")

        failed = page.locator(".letter", has_text="it broke")
        press(failed, "Redrive")
        expect(failed).to_contain_text("Redriven")
        failed.get_by_role("link").click()
        expect(page.locator(".standing")).to_contain_text("Completed.")
        expect(page.locator(".step")).to_contain_text('done=["a"]')

    corrected = api.result("mistyped")
    assert (corrected["status"], json.dumps(corrected["metadata"])) == (
        "completed",
        '{"rate": 1.0}',
    )


def test_the_inbox_answers_each_kind_of_wait_and_keeps_what_is_being_typed(api, browse):
    big = 12345678901234567891
    api.run(id="asks", **steps({"name": "a", "ask": [{"account": big}]}))
    api.run(id="unknown", objective=objective([("wire", {"to": "ada", "gate": "never"})]))

    @browse
    def _(page):
        go(page, "i", "inbox")
        question = page.locator(".wait", has_text=str(big))
        question.get_by_label("Your answer").fill(f"[{big}")
        api.run(id="held", agent="held", objective=objective(*[[("lookup", {"name": "a"})]] * 3))
        expect(page.locator(".wait")).to_have_count(3)
        page.keyboard.type("]")
        press(question, "Send answer")
        page.get_by_label("If it did").fill("wired by hand")
        press(page, "It did")
        press(page, "Stop the job")
        expect(page.locator(".settled b")).to_have_text(["Answered", "Taken as done", "Stopped"])

    assert api.result("asks")["output"]["done"] == [[[big]]]
    assert api.result("unknown")["output"] == "wired by hand"
    assert api.result("held")["error"]["code"] == "guard"


def test_jobs_are_found_and_the_other_pages_show_the_fleet(api, browse):
    api.run(id="findable", objective="Where is the blue parcel?")
    api.run(objective="Something else")
    assert api.cluster.keryx("scores", "redo", "findable").returncode == 0

    @browse
    def _(page):
        page.goto(f"{api.url}/#/jobs")
        expect(page.get_by_text("Something else")).to_be_visible()
        page.keyboard.type("/BLUE parcel")
        expect(page.locator("tbody tr")).to_have_count(1)
        for key in ("Escape", "j", "Enter"):
            page.keyboard.press(key)
        expect(page).to_have_url(f"{api.url}/#/jobs/findable")
        press(page, "Discard")
        expect(page.locator("aside")).to_contain_text("Discarded by")
        shown = {"workers": "agent narrow", "usage": "Where it went", "scores": "Discarded"}
        for section, text in shown.items():
            go(page, section[0], section)
            expect(page.locator("main")).to_contain_text(text)
        page.goto(f"{api.url}/#/jobs/nobody")
        expect(page.locator("main")).to_contain_text("There is no job nobody.")
