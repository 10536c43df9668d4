"""The page of `kgdg serve`, in Chromium."""

import os
import shutil

import pytest
import requests
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright
from serving import serving
from tiny import FACTS

PHONE = {"viewport": {"width": 320, "height": 568}}
MARKUP = '<img src=x onerror="document.title=1"><b>Bold</b> &amp; more.'


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program and not os.environ.get("CI"):
        pytest.skip("needs chromium on the PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-component-update"]
        )


@pytest.fixture(scope="module")
def address(trained_for_keywords, cross_encoders):
    flags = ["--max-request-bytes", "5000", "--evidence-threshold", "0.9", "--draft-ratio", "1e-6"]
    with serving(trained_for_keywords, cross_encoders, *flags) as address:
        yield address


def visit(browser, address, **screen):
    page = browser.new_page(**screen)
    page.urls, page.errors = [], []
    page.on("request", lambda request: page.urls.append(request.url))
    page.on("pageerror", lambda error: page.errors.append(error))
    page.goto(address)
    expect(page.get_by_label("Text of your document")).to_be_focused()
    return page


def paste(page, text):
    page.get_by_label("Text of your document").fill(text)
    page.get_by_role("button", name="Use this text").click()
    expect(page.locator("#editor")).not_to_have_attribute("open", "")


def add(page, **files):
    expect(page.locator("#status")).to_be_empty()
    chosen = [
        {"name": f"{name}.txt", "mimeType": "text/plain", "buffer": content}
        for name, content in files.items()
    ]
    page.get_by_label("Add files").set_input_files(chosen)
    expect(page.locator("#status")).to_be_empty()


def send(page, text):
    expect(page.locator("#status")).to_be_empty()
    page.get_by_label("Message", exact=True).fill(text)
    page.get_by_role("button", name="Send").click()


def lose_chat(page):
    chat = next(url for url in reversed(page.urls) if url.endswith("/history"))
    assert requests.delete(chat.removesuffix("/history")).ok


def say(page, text):
    before = page.locator(".bot").count()
    send(page, text)
    expect(page.locator(".bot")).to_have_count(before + 1)
    return page.locator(".bot").last


def test_editing_the_sketch_writes_the_last_reply_again(browser, address):
    page = visit(browser, address)
    paste(page, " ".join(FACTS))
    page.get_by_text("Steer the reply").click()
    page.get_by_label("Check replies").uncheck()
    say(page, FACTS[0])
    before = say(page, FACTS[1]).locator(".text").text_content()
    passage = page.locator(".cited span").last.text_content()
    assert FACTS[0] in passage and FACTS[1] in passage
    page.get_by_label("Edit the words").fill("<b>Tea</b> ___")
    page.keyboard.press("Enter")
    expect(page.locator(".read").last).to_contain_text("<b>Tea</b>")
    assert page.locator(".before").text_content() == f"Before: {before}"
    expect(page.locator(".user")).to_have_text(FACTS[:2])
    expect(page.locator(".cited").last.locator("span")).to_have_text(passage)
    expect(page.get_by_label("Edit the words")).to_be_focused()
    assert not page.errors


def test_a_reload_going_back_and_a_closed_chat_lose_nothing(browser, address):
    page = visit(browser, address)
    paste(page, FACTS[0])
    add(page, a=f"{FACTS[1]}\nCrème is £2.".encode())
    say(page, FACTS[0])

    def go_away_and_back():
        page.goto(f"{address}/health")
        page.go_back()

    def lose_and_reload():
        lose_chat(page)
        page.reload()

    disturbances = [page.reload, go_away_and_back, lambda: lose_chat(page), lose_and_reload]
    for count, disturb in enumerate(disturbances, 1):
        disturb()
        expect(page.locator(".piece")).to_have_text([*FACTS[:2], "Crème is £2."])
        expect(page.locator(".bot")).to_have_count(count)
        expect(say(page, FACTS[1]).locator(".cited")).to_contain_text("a.txt:1")
    assert not page.errors


def test_a_reload_during_a_reply_keeps_the_message_and_what_was_set_since(browser, address):
    page = visit(browser, address)
    paste(page, "\n".join(FACTS))
    page.locator(".piece").nth(2).click()
    page.route("**/replies", lambda route: None, times=1)  # The first is never answered.
    with page.expect_request("**/replies"):
        send(page, "Why?")
    page.locator(".piece").nth(3).click()
    page.get_by_label("Message", exact=True).fill("And wh")
    page.reload()
    expect(page.locator(".cited")).to_contain_text("line 3 · pinned")
    expect(page.locator(".user")).to_have_text(["Why?"])
    expect(page.get_by_label("Message", exact=True)).to_have_value("And wh")
    expect(page.locator("#pinned")).to_contain_text(FACTS[3])
    assert not page.errors


def test_two_documents_are_cited_and_old_citations_follow_their_sentences(browser, address):
    page = visit(browser, address)
    add(page, first=FACTS[0].encode(), second=" ".join(FACTS[1:3]).encode())
    expect(page.locator("#files .name")).to_have_text(["first.txt", "second.txt"])
    first, second = (say(page, fact).element_handle() for fact in FACTS[:2])
    assert "first.txt:1" in first.query_selector(".cited").text_content()
    assert "first.txt:1" in second.query_selector(".nearest").text_content()
    marked = page.locator(".piece.evidence").all_text_contents()
    assert FACTS[1] in marked and FACTS[0] not in marked

    page.get_by_role("button", name="Remove first.txt").click()
    add(page, second=f"A new line.\n{' '.join(FACTS[1:3])}".encode())
    expect(page.locator(".piece")).to_have_text(["A new line.", *FACTS[1:3]])
    expect(page.locator("#notes")).to_contain_text("second.txt replaced")
    page.locator(".cited").first.click()
    expect(page.get_by_role("alert")).to_contain_text("no longer in the documents")
    expect(page.locator(".piece.evidence")).to_have_count(0)
    page.locator(".cited").last.click()
    expect(page.locator(".piece.evidence")).to_have_text(marked)
    assert not page.errors


def test_on_a_phone_the_reply_is_in_sight(browser, address):
    page = visit(browser, address, **PHONE)
    paste(page, "\n".join(["Fine."] * 500 + ["# End", *FACTS[:2]]))  # More than are drawn.
    page.get_by_text("Steer the reply").click()
    for fact in FACTS[:2]:
        reply = say(page, fact)
    expect(reply.locator(".text")).to_be_in_viewport(ratio=1)
    expect(page.get_by_label("Message", exact=True)).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    reply.locator(".cited").click()
    expect(page.locator(".piece.evidence").first).to_be_in_viewport()
    assert page.locator(".piece").count() < 500


def test_the_keyboard_alone_is_enough(browser, address):
    page = visit(browser, address)
    page.keyboard.type(" ".join(FACTS))
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    message = page.get_by_label("Message", exact=True)
    expect(message).to_be_focused()
    for key in [*["Tab"] * 6, "End", "ArrowUp", "Enter", *["Shift+Tab"] * 6]:
        page.keyboard.press(key)
    expect(page.locator("#pinned")).to_contain_text(FACTS[2])
    page.keyboard.type("Why?\n")
    expect(page.locator(".piece.evidence")).to_have_text(FACTS[2])
    page.locator("#explain").focus()
    for key in ("Shift+Tab", "Enter"):
        page.keyboard.press(key)
    expect(message).to_be_focused()


@pytest.mark.parametrize("screen", [{"color_scheme": "light"}, {"color_scheme": "dark", **PHONE}])
def test_axe_finds_no_fault(browser, address, screen):
    page = visit(browser, address, bypass_csp=True, **screen)

    def check():
        tags = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa"]
        found = Axe().run(page, options={"runOnly": tags})
        assert not found.violations_count, found.generate_report()

    check()
    paste(page, "\n".join(FACTS))
    add(page, notes=b"Fine.")
    say(page, "Who rules Peru?")
    say(page, FACTS[0])
    check()
    page.get_by_text("Steer the reply").click()
    page.get_by_label("Check replies").uncheck()
    say(page, FACTS[1]).get_by_text("How it was planned").click()
    check()
    page.get_by_role("button", name="How it works").click()
    check()


def test_slips_get_a_plain_answer(browser, address):
    page = visit(browser, address)
    for button, answer in [("Use this text", "box is empty"), ("Send", "Type a message")]:
        page.get_by_role("button", name=button).click()
        expect(page.get_by_role("alert")).to_contain_text(answer)
    paste(page, "One fact.")
    expect(page.locator("#count")).to_contain_text("1 piece.")
    for failing, answer in [
        ("**/replies", "server is running"),
        ("**/health", "cannot be reached"),
    ]:
        page.route(failing, lambda route: route.abort())
        send(page, "Hi")
        expect(page.get_by_role("alert")).to_contain_text(answer)
        expect(page.get_by_label("Message", exact=True)).to_have_value("Hi")


def test_paste_ask_pin_and_plant(browser, address):
    page = visit(browser, address)
    paste(page, "\n".join(f"# Part {number}\n{fact}" for number, fact in enumerate(FACTS)))
    reply = say(page, FACTS[1])
    expect(page.locator(".piece.evidence")).to_have_text(FACTS[1])
    expect(reply.locator(".cited")).to_contain_text("line 4")
    expect(reply.locator(".nearest")).to_have_count(2)

    page.locator(".piece").nth(3).click()
    page.get_by_text("Steer the reply").click()
    page.get_by_label("Keywords").fill("ferry, tea")
    reply = say(page, FACTS[1])
    expect(page.locator(".piece.evidence")).to_have_text(FACTS[3])
    expect(reply.locator(".step")).to_have_count(3)
    expect(reply.locator(".step").last).to_contain_text("ferry")
    expect(page.locator("#pinned")).to_be_hidden()
    expect(reply.locator(".cited small")).to_have_text("Part 3 · line 8 · pinned")
    page.get_by_label("Keywords").fill("ferry")
    reply = say(page, "Who rules Peru?")
    expect(reply.locator(".note").last).to_contain_text("ferry")  # It was dropped.
    expect(reply.locator(".nearest")).to_have_count(3)
    expect(page.locator(".origin").last).to_have_text("Not found in the documents")

    page.get_by_role("button", name="New chat").click()
    expect(page.locator(".bot")).to_have_count(0)
    expect(page.locator(".piece")).to_have_text(FACTS)
    assert not page.errors and all(url.startswith(address) for url in page.urls)


def test_a_persona_shows_the_dual_loop(browser, address):
    page = visit(browser, address)
    page.get_by_text("Set a persona").click()
    page.get_by_label("Text of the persona").fill("I surf.\nHe is tall.")
    page.get_by_role("button", name="Use this persona").click()
    expect(page.locator(".piece")).to_have_count(2)
    reply = say(page, "Hello")
    expect(reply.locator(".loop")).to_contain_text("select")
    expect(reply).not_to_contain_text("from this evidence")


def test_markup_appears_as_text(browser, address):
    page = visit(browser, address)
    paste(page, f"# <i>Title</i>\n{MARKUP.replace('&', '&amp;')} It is not safe.")
    page.locator(".piece").first.click()
    expect(page.locator("#pinned")).to_contain_text(MARKUP)
    reply = say(page, MARKUP)
    expect(page.locator(".user")).to_have_text(MARKUP)
    expect(reply).to_contain_text(MARKUP)
    expect(page.locator("h3")).to_have_text("<i>Title</i>")
    assert page.locator("img, i, .piece b, .user b").count() == 0 and page.title() == "kgdg-agents"


def test_a_refused_file_is_explained_and_stops_no_other(browser, address):
    page = visit(browser, address)
    expect(page.locator("#limit")).to_have_text("Documents of up to 5,000 bytes each")
    add(page, odd=b"\xff", long=b"a" * 5001, fine=b"Fine.")
    for cause in ("odd.txt, line 1", "long.txt is over 5,000 bytes"):
        expect(page.get_by_role("alert")).to_contain_text(cause)
    expect(page.locator(".piece")).to_have_text("Fine.")


def test_dcdial_behind_a_key_shows_its_persona_and_its_gate(
    browser, trained_dcdial, cross_encoders
):
    with serving(
        trained_dcdial, cross_encoders, "--persona", FACTS[0], "--api-key", "sesame"
    ) as address:
        page = browser.new_page()
        page.goto(address)
        for key, shown in [("barley", "key is wrong"), ("sesame", "1 piece")]:
            page.get_by_label("API key").fill(key)
            page.get_by_role("button", name="Unlock").click()
            expect(page.locator("body")).to_contain_text(shown)
        expect(page.locator("#persona")).to_have_value(FACTS[0])
        expect(say(page, FACTS[0]).locator(".gate")).to_contain_text("% for knowledge")
        page.get_by_text("Steer the reply").click()
        expect(page.get_by_label("Keywords")).to_be_hidden()
