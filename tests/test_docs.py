"""Every internal link in the documentation resolves."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def read_without_code_blocks(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))


def extract_anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", read_without_code_blocks(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def extract_links(page):
    matches = re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", read_without_code_blocks(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in matches]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_internal_links_resolve(page):
    assert [
        (target, anchor)
        for target, anchor in extract_links(page)
        if not target.exists() or (anchor and anchor not in extract_anchors(target))
    ] == []


def test_every_page_is_linked_to():
    assert set(PAGES) - {target for page in PAGES for target, _ in extract_links(page)} == {
        ROOT / "README.md"
    }
