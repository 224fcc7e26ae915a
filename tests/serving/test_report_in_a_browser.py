"""The HTML report in real Chromium, at a laptop's and a phone's width."""

import pytest
from playwright.sync_api import sync_playwright

from tests.support.project import topstitch
from tests.support.scripted_server import WORDS, scripted_server
from tests.support.tools import tool

MARKUP = "<img src=x onerror=alert(1)>" + "W" * 300
SPILLING = """[...document.querySelectorAll('body *')]
    .filter(each => !each.closest('.wide') && each.getBoundingClientRect().right > innerWidth)
    .map(each => each.tagName)"""
SMALLEST_LABEL = """Math.min(...[...document.querySelectorAll('.charts text')]
    .map(each => each.getBoundingClientRect().height))"""


@pytest.mark.parametrize(("width", "columns"), [(1366, 2), (360, 1)])
def test_it_fits_is_legible_and_shows_answers_as_text(tmp_path, width, columns):
    load = [
        "--concurrency",
        "1,2,4",
        "--requests",
        "4",
        "--output-tokens",
        "5",
        "--repeats",
        "2",
        "--prompts",
        "4",
    ]

    def reply(request):
        return None if request.get("ignore_eos") else f"{WORDS} {MARKUP}"

    with scripted_server() as old, scripted_server(reply=reply) as new:
        sides = ["--baseline", old.url, "--candidate", new.url]
        result = topstitch("compare", *sides, *load, "--output", tmp_path, "--json", expect=1).json
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=tool("chromium"))
        page, requests = browser.new_page(viewport={"width": width, "height": 740}), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url := (tmp_path / "report.html").as_uri())
        page.screenshot(path=tmp_path / "report.png", full_page=True)

        verdict = page.locator(".verdict")
        assert (verdict.inner_text(), verdict.bounding_box()["y"] < 200) == (
            result["headline"],
            True,
        )
        assert (page.evaluate(SPILLING), requests) == ([], [url])
        charts = [each.bounding_box() for each in page.locator(".charts svg").all()]
        assert len({round(chart["x"]) for chart in charts}) == columns
        assert page.evaluate(SMALLEST_LABEL) >= 9
        change = page.get_by_role("columnheader", name="Change").first.bounding_box()
        assert change["x"] + change["width"] <= width
        assert page.locator("img").count() == 0
        assert "<img src=x" in page.locator("pre").last.inner_text()
