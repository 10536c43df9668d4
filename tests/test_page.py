"""The page of `kgdg serve`, in Chromium."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from serving import serving
from tiny import FACTS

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
def address(trained_for_keywords, judges):
    flags = ["--max-request-bytes", "5000", "--evidence-threshold", "0.9"]
    with serving(trained_for_keywords, judges, *flags) as address:
        yield address


def visit(browser, address):
    page = browser.new_page()
    page.urls, page.errors = [], []
    page.on("request", lambda request: page.urls.append(request.url))
    page.on("pageerror", lambda error: page.errors.append(error))
    page.goto(address)
    expect(page.locator("#count")).not_to_be_empty()
    return page


def paste(page, text):
    page.get_by_label("Text of your document").fill(text)
    page.get_by_role("button", name="Use this text").click()


def say(page, text):
    before = page.locator(".bot").count()
    page.get_by_label("Message").fill(text)
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".bot")).to_have_count(before + 1)
    return page.locator(".bot").last


def test_a_replys_sketch_can_be_edited_and_sent_again(browser, address):
    page = visit(browser, address)
    paste(page, "\n".join(FACTS))
    page.get_by_label("Check replies").uncheck()
    page.get_by_label("Sketch").fill("<b>Tea</b> ___")
    shown = say(page, FACTS[1]).locator(".sketch")
    expect(shown).to_contain_text("<b>Tea</b>")
    expect(page.get_by_label("Sketch")).to_be_empty()
    shown.click()
    assert page.get_by_label("Sketch").input_value().startswith("<b>Tea</b>")
    expect(page.get_by_label("Message")).to_have_value(FACTS[1])
    assert not page.errors


def test_paste_ask_pin_and_plant(browser, address):
    page = visit(browser, address)
    paste(page, "\n".join(FACTS))
    reply = say(page, FACTS[1])
    expect(page.locator(".piece.evidence").first).to_have_text(FACTS[1])
    expect(reply.locator(".cited")).to_contain_text("line 2")

    page.locator(".piece").nth(3).click()
    page.get_by_label("Keywords").fill("ferry, tea")
    reply = say(page, FACTS[1])
    expect(page.locator(".piece.evidence")).to_have_text(FACTS[3])
    expect(reply.locator(".step")).to_have_count(3)
    expect(reply.locator(".step").last).to_contain_text("ferry")
    expect(page.locator("#pinned")).to_be_hidden()
    expect(say(page, "Who rules Peru?").locator(".nearest")).to_have_count(3)

    page.get_by_role("button", name="New chat").click()
    expect(page.locator(".bot")).to_have_count(0)
    expect(page.locator(".piece")).to_have_text(FACTS)
    assert not page.errors and all(url.startswith(address) for url in page.urls)


def test_a_persona_shows_the_dual_loop(browser, address):
    page = visit(browser, address)
    paste(page, "I surf.\nI am tall.")
    expect(say(page, "Hello").locator(".loop")).to_contain_text("select")


def test_markup_appears_as_text(browser, address):
    page = visit(browser, address)
    paste(page, f"# <i>Title</i>\n{MARKUP.replace('&', '&amp;')} It is not safe.")
    page.locator(".piece").first.click()
    expect(page.locator("#pinned")).to_contain_text(MARKUP)
    reply = say(page, MARKUP)
    expect(page.locator(".user")).to_have_text(MARKUP)
    expect(reply.locator(".cited")).to_contain_text(MARKUP)
    expect(page.locator("h3")).to_have_text("<i>Title</i>")
    assert page.locator("img, i, .piece b, .user b").count() == 0 and page.title() == "kgdg-agents"


def test_a_refused_upload_is_explained_and_keeps_the_document(browser, address):
    page = visit(browser, address)
    for content, shown in [(b"Fine.", "Fine."), (b"\xff", "not UTF-8"), (b"a" * 5001, "5,000")]:
        file = {"name": "notes.txt", "mimeType": "text/plain", "buffer": content}
        expect(page.locator("#status")).to_be_empty()
        page.locator("#file").set_input_files(file)
        expect(page.locator("body")).to_contain_text(shown)
    expect(page.locator(".piece")).to_have_text("Fine.")


def test_dcdial_shows_its_gate(browser, trained_dcdial, judges):
    with serving(trained_dcdial, judges, "--persona", FACTS[0]) as address:
        page = visit(browser, address)
        expect(say(page, FACTS[0]).locator(".gate")).to_contain_text("% for knowledge")
        expect(page.get_by_label("Keywords")).to_be_hidden()
