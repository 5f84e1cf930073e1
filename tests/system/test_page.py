"""The web page, in Chromium."""

import random
import shutil

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import mcbm
from mcbm.services.cli.drawn_sample import CLASSES, PARTS, draw
from mcbm.services.inference.serving.sources import RunSource
from tests.inference.live import encoded, live, publish_changed
from tests.inference.relabelled import WHY, drawn, relabelled

SCRIPT = "<script>alert(1)</script>"
IMAGE = draw(CLASSES["delta"], random.Random(3)).image
PHOTO = encoded(IMAGE, "PNG")
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def run(sample_run, tmp_path_factory):
    """The concept that counts most for PHOTO has a script for a name, and weak evidence."""
    predictor = mcbm.load(sample_run)
    first = next(item for item in predictor.explain(PHOTO).predictions[0].contributions if item.present)
    cards = list(predictor.model.concepts)
    cards[first.concept_id] = cards[first.concept_id].model_copy(
        update={"name": SCRIPT, "phrase": SCRIPT, "weak": True, "doubts": ["<i>few</i> labels"]}
    )
    classes = [f"<img src=x onerror=alert(2)>{name}" if name == "golf" else name for name in predictor.classes]
    return publish_changed(sample_run, tmp_path_factory.mktemp("page") / "shapes", concepts=cards, classes=classes)


@pytest.fixture(scope="module")
def url(run):
    with live(RunSource([run]), key="sesame", examples=True) as server:
        yield str(server.http.base_url)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, url):
    page, surprises = browser.new_page(), []
    page.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))
    page.on("pageerror", surprises.append)
    page.on("request", lambda request: request.url.startswith((url, "data:")) or surprises.append(request.url))
    page.goto(url)
    page.get_by_label("This server needs its API key.").fill("sesame")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Drop an image here")).to_be_visible()
    yield page
    page.close()
    assert not surprises


def upload(page, data, name="photo.png"):
    page.set_input_files("#file", {"name": name, "mimeType": "application/octet-stream", "buffer": data})


def switch(page, name):
    return page.get_by_role("switch", name=f"{name} is present", exact=True)


def picture(page):
    return page.evaluate("document.getElementById('canvas').toDataURL()")


def assert_shows(page, answer):
    expect(page.locator("#sum b").last).to_have_text(f"{answer.predictions[0].logit:+.2f}".replace("-", "−"))
    expect(page.locator("#label")).to_have_text(answer.predictions[0].label)


def test_switching_a_concept_off_changes_the_prediction_and_can_be_undone(page, run):
    model = mcbm.load(run)
    before, after = model.explain(PHOTO), model.explain(PHOTO, set={SCRIPT: "absent"})
    assert abs(before.predictions[0].logit - after.predictions[0].logit) > 0.1
    upload(page, PHOTO)
    assert_shows(page, before)

    switch(page, SCRIPT).click()

    assert_shows(page, after)
    expect(page.locator("#contributions")).to_contain_text("you set it absent")
    expect(page.locator("#changed")).to_contain_text("On its own, the model says delta")
    page.get_by_role("button", name="Undo").click()
    assert_shows(page, before)


def test_an_absent_concept_can_be_found_and_switched_on(page, run):
    model = mcbm.load(run)
    name = next(part for part in PARTS if part not in CLASSES["delta"])
    upload(page, PHOTO)
    page.locator("#others summary").click()
    page.get_by_label("Find a concept").fill(name.upper())

    switch(page, name).click()

    expect(page.locator("#contributions")).to_contain_text("you set it present")
    assert_shows(page, model.explain(PHOTO, set={name: "present"}))


def test_a_faint_trace_is_called_so_and_can_be_switched_off(browser, sample_run, tmp_path):
    model = mcbm.load(sample_run).model
    run = publish_changed(
        sample_run,
        tmp_path / "faint",
        bias=model.bias - 1000,
        mean=model.mean - 1000,
        when_absent=model.when_absent - 1000,
    )
    name = mcbm.load(run).explain(PHOTO).predictions[0].contributions[0].name
    with live(RunSource([run])) as server, browser.new_page() as page:
        page.goto(str(server.http.base_url))
        expect(page.get_by_text("Drop an image here")).to_be_visible()
        upload(page, PHOTO)
        expect(page.locator("#contributions .tag").first).to_have_text("faint")

        switch(page, name).click()

        assert_shows(page, mcbm.load(run).explain(PHOTO, set={mcbm.load(run).concepts.index(name): "absent"}))
        expect(page.locator("#contributions")).to_contain_text("you set it absent")


def test_names_show_as_text_with_their_evidence_and_their_place(page):
    upload(page, PHOTO, name=f"{SCRIPT}.png")
    page.locator("#contributions").get_by_text(SCRIPT).hover()

    expect(page.locator("#concept-name")).to_have_text(SCRIPT)
    expect(page.locator("#concept-weak")).to_contain_text("<i>few</i> labels.")
    expect(page.locator("#contributions")).to_contain_text("weak name")
    expect(page.locator("#examples img").first).to_be_visible()
    expect(page.locator("footer")).to_contain_text("model-labelled")
    assert page.locator("body script, img[src=x]").count() == 0
    lit = picture(page)
    page.get_by_label("Heat map").uncheck()
    assert picture(page) != lit


@pytest.mark.parametrize("examples", [True, False])
def test_numbered_and_unnamed_concepts_are_explained_with_or_without_pictures(browser, sample_run, tmp_path, examples):
    run = publish_changed(sample_run, tmp_path / "run", concepts=relabelled(mcbm.load(sample_run).model))
    with live(RunSource([run]), examples=examples) as server, browser.new_page() as page:
        page.goto(str(server.http.base_url))
        expect(page.get_by_text("Drop an image here")).to_be_visible()
        upload(page, drawn("blue square", "purple heart"))
        expect(page.locator("#key-numbered")).to_be_visible()
        expect(page.locator("#key-unnamed")).to_be_visible()

        page.locator("#contributions").get_by_text("unnamed 17").hover()

        expect(page.locator("#contributions")).to_contain_text("looks at the <i>lobe")
        expect(page.locator("#concept-meaning")).to_contain_text(f"no name. A phrase was withheld, because {WHY}")
        expect(page.locator("#concept-evidence")).to_be_hidden()
        expect(page.locator("#examples img").first).to_be_visible(visible=examples)
        expect(page.locator("#no-examples")).to_be_visible(visible=not examples)
        assert "kidney" not in page.content()

        page.locator("#contributions").get_by_text("bright thing (2)").hover()

        expect(page.locator("#concept-meaning")).to_contain_text("One of 2 concepts with the phrase “bright thing”")
        expect(page.locator("#concept-evidence")).to_contain_text("75%of the 12 test images where it is found")


def test_a_switch_sets_its_own_concept_and_not_all_that_share_its_phrase(browser, sample_run, tmp_path):
    run = publish_changed(sample_run, tmp_path / "run", concepts=relabelled(mcbm.load(sample_run).model))
    model, photo = mcbm.load(run), drawn("red circle", "blue square")
    with live(RunSource([run])) as server, browser.new_page() as page:
        page.goto(str(server.http.base_url))
        expect(page.get_by_text("Drop an image here")).to_be_visible()
        upload(page, photo)

        switch(page, "bright thing").click()

        assert_shows(page, model.explain(photo, set={model.concept_id("bright thing"): "absent"}))
        expect(switch(page, "bright thing (2)")).to_be_checked()
        switch(page, "bright thing").click()
        expect(page.locator("#changed")).to_be_hidden()


def test_a_class_can_be_compared_with_the_prediction(page):
    upload(page, PHOTO)
    rival = page.locator("#chips button").first

    rival.click()

    expect(page.locator("#reasons-title")).to_have_text(f"Why delta rather than {rival.get_attribute('value')}")


def test_a_rotated_tiff_shows_upright_and_fits_a_phone(page):
    exif = Image.Exif()
    exif[0x0112] = 6
    page.set_viewport_size({"width": 360, "height": 740})

    upload(page, encoded(IMAGE.resize((200, 400)), "TIFF", exif=exif))

    expect(page.locator("#canvas")).to_have_attribute("height", "450")
    expect(page.locator("#canvas")).to_have_attribute("width", "900")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_bad_file_shows_its_cause_and_takes_the_last_answer_away(page):
    upload(page, PHOTO)
    expect(page.locator("#label")).to_be_visible()

    upload(page, b"Dear diary")

    expect(page.get_by_role("alert")).to_contain_text("not an image")
    expect(page.locator("#label")).to_be_hidden()
