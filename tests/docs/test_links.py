import re
from functools import cache
from itertools import pairwise
from urllib.parse import unquote, urlsplit

from tests.docs.pages import NOTEBOOKS, PAGES, ROOT, blocks, for_each, spans


@cache
def anchors(page):
    """Those that GitHub gives the headings."""
    headings = (text for tag, text in pairwise(blocks(page)) if tag.type == "heading_open")
    titles = ("".join(span.content for span in heading.children) for heading in headings)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """The file and the anchor of each link or image that is not a web address."""
    addresses = (span.attrs.get("href") or span.attrs.get("src") for span in spans(page))
    return [
        ((page.parent / unquote(url.path)).resolve() if url.path else page, unquote(url.fragment))
        for url in map(urlsplit, filter(None, addresses))
        if not url.scheme
    ]


@for_each(PAGES + NOTEBOOKS)
def test_links_resolve(page):
    broken = [
        (target.name, anchor)
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_the_readme_leads_to_every_page():
    linked = {target.name for target, _ in links(ROOT / "README.md")}
    assert {page.name for page in ROOT.glob("docs/*.md")} <= linked
