"""python -m docs.images.retake RUN: retake page.png. RUN must have been fitted on the drawn sample."""

import random
import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import mcbm
from benchmarks.harness.serve_processes import mcbm_serve
from mcbm.services.cli.drawn_sample import CLASSES, draw

run = Path(sys.argv[1]).resolve()
if mcbm.load(run).classes != sorted(CLASSES):
    sys.exit(f"{run} was not fitted on the drawn sample, and its training images would show.")

with tempfile.TemporaryDirectory() as folder, mcbm_serve(run, "--examples") as server, sync_playwright() as playwright:
    draw(CLASSES["charlie"], random.Random(5)).image.save(image := Path(folder, "drawing.jpg"), quality=92)
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1180, "height": 760}, device_scale_factor=1.5)
    page.goto(server.url)
    page.locator("#welcome").wait_for()
    page.set_input_files("#file", image)
    page.locator("#examples img").first.wait_for()
    page.locator("#others summary").click()
    page.wait_for_timeout(500)
    page.screenshot(path=Path(__file__).with_name("page.png"), full_page=True)
