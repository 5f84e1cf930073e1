"""report.html, in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.report.variants import HOSTILE, Variant


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="module")
def hostile(sample_run, tmp_path_factory):
    variant = Variant(sample_run, tmp_path_factory.mktemp("report") / "<i>run")
    variant.make_hostile()
    variant.publish()
    return variant.folder.path


@pytest.fixture
def read(browser, tmp_path):
    """Opens a run's report away from its folder. Any request, dialog or refused style fails the test."""
    surprises, alone = [], tmp_path / "report.html"

    def read(run, **options):
        shutil.copy(run / "report.html", alone)
        page = browser.new_page(**options)
        page.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: surprises.append(message.text))
        page.on("request", lambda sent: sent.url.startswith((alone.as_uri(), "data:")) or surprises.append(sent.url))
        page.goto(alone.as_uri())
        return page

    yield read
    assert not surprises


def test_it_reads_without_scripts_and_opens_on_the_verdict(read, sample_run):
    page = read(sample_run, java_script_enabled=False)
    expect(page.get_by_role("heading", name="The concept names are unverified")).to_be_in_viewport()
    expect(page.get_by_text("This file contains some of")).to_be_in_viewport()
    expect(page.locator(".standing")).to_have_css("background-color", "rgb(255, 244, 217)")
    expect(page.get_by_role("img", name="Accuracy against")).to_be_visible()
    expect(page.get_by_text("head.tau")).to_be_hidden()
    page.get_by_text("Settings", exact=True).click()
    expect(page.get_by_text("head.tau")).to_be_visible()


def test_every_picture_shows_and_every_link_lands(read, sample_run):
    page = read(sample_run)
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) > 20 and all(widths)
    assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")


def test_names_stay_text_and_fit_a_phone(read, hostile):
    page = read(hostile, viewport={"width": 380, "height": 800})
    expect(page.get_by_role("heading", level=1)).to_have_text("<i>run")
    expect(page.get_by_role("heading", name="The concept names are doubtful")).to_be_in_viewport()
    assert page.locator("#dropped tbody th").all_text_contents() == HOSTILE
    assert page.locator("script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_printing_unfolds_what_is_folded(read, sample_run):
    page = read(sample_run)
    folded = page.locator("#settings").bounding_box()["height"]
    page.emulate_media(media="print")
    assert page.locator("#settings").bounding_box()["height"] > 2 * folded
    assert page.pdf().startswith(b"%PDF")
