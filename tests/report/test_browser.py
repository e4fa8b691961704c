"""The report in a real browser."""

import os
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import dfs

pytestmark = pytest.mark.slow

NAMES = ["<b>x</b>", "</script>", "=1+1", "温度", '"><img src=x>', "$a^$ &amp;"]
NAMES += [f"gene {number}" for number in (10, 9, 1, 2, 3, 4)]


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    if (chromium := shutil.which("chromium")) is None:
        missing = pytest.fail if os.environ.get("DFS_REQUIRE_SERVERS") else pytest.skip
        missing("`chromium` is not on the PATH")
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 12)), columns=NAMES)
    frame["<i>twin</i>"], frame["<u>flat</u>"] = -frame["温度"], 1.0
    result = dfs.MarkovSelector(12, keep=NAMES).fit(frame).result_
    path = tmp_path_factory.mktemp("report") / "page.html"
    dfs.write_report(result, path)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        page, problems, requests = browser.new_page(offline=True), [], []
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        yield SimpleNamespace(page=page, result=result, problems=problems, requests=requests)
        browser.close()


@pytest.fixture
def page(opened):
    opened.page.reload()
    return opened.page


def shown(page):
    return page.locator("#picks tbody tr:visible td:nth-child(2)").all_inner_texts()


def test_names_are_shown_as_typed(page):
    assert shown(page) == NAMES
    assert "<u>flat</u>" in page.inner_text(".warnings")
    assert page.locator("table b, table img, i, u").count() == 0


def test_the_page_needs_nothing_else_and_its_pictures_load(page, opened):
    widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert len(widths) == 7
    assert all(widths)
    assert {url for url in opened.requests if not url.startswith("data:")} == {page.url}
    assert opened.problems == []


def test_the_table_sorts_numbers_as_numbers_and_both_ways(page, opened):
    page.locator("#picks").get_by_role("button", name="Rank").click()
    assert shown(page) == NAMES[::-1]
    page.locator("#picks").get_by_role("button", name="Score").click()
    assert shown(page) == [NAMES[at] for at in np.argsort(opened.result.scores[:12])]
    page.locator("#picks").get_by_role("button", name="Name").click()
    genes = [name for name in shown(page) if name.startswith("gene")]
    assert genes == [f"gene {number}" for number in (1, 2, 3, 4, 9, 10)]


def test_the_filter_finds_a_pick_and_what_it_stands_for(page):
    for text, expected in {"</SCR": ["</script>"], "<i>tw": ["温度"], ".*": [], "": NAMES}.items():
        page.fill("#picks input", text)
        assert shown(page) == expected
        assert page.inner_text("#picks output") == f"{len(expected)} of 12 picks"


def test_each_table_has_a_filter_of_its_own(page):
    cells = page.locator("#redundant td").all_inner_texts()
    assert cells == ["<i>twin</i>", "1.000", "0", "温度", "12"]
    page.fill("#redundant input", "gene")
    assert page.inner_text("#redundant output") == "0 of 1 columns"
    assert shown(page) == NAMES
