"""Every link among the pages leads somewhere, and so does every page that the source names."""

import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
DOCS = sorted(ROOT.glob("docs/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *DOCS]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    found = tokens(page)
    titles = [found[n + 1] for n, token in enumerate(found) if token.type == "heading_open"]
    texts = ["".join(part.content for part in title.children) for title in titles]
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts}


def links(page):
    parts = [part for token in tokens(page) for part in token.children or ()]
    targets = [part.attrs.get("href") or part.attrs.get("src") for part in parts]
    return [target for target in targets if target and "://" not in target]


def leads_somewhere(link, origin):
    name, _, anchor = link.partition("#")
    file = origin.parent / name if name else origin
    return file.exists() and (not anchor or anchor in anchors(file))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    assert [link for link in links(page) if not leads_somewhere(link, page)] == []


def test_the_readme_links_every_page():
    assert {f"docs/{page.name}" for page in DOCS} <= set(links(ROOT / "README.md"))


def test_every_page_that_the_source_names_exists():
    files = [*ROOT.glob("src/**/*.py"), *ROOT.glob("benchmarks/*.py"), *ROOT.glob("docs/*.yaml")]
    named = {
        (link, file.name)
        for file in files
        for link in re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", file.read_text())
    }
    assert named
    assert [each for each in named if not leads_somewhere(each[0], ROOT / "README.md")] == []
