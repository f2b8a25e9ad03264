"""The docs name only files, pages and headings that exist."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src" / "infermeter"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)$", prose_of(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_path_in_the_architecture_page_exists():
    paths = re.findall(r"`([\w./]+(?:/|\.py|\.json))`", prose_of(ROOT / "docs" / "architecture.md"))
    paths = [path for path in paths if "/" in path and "NAME" not in path]
    assert len(paths) > 40
    assert [path for path in paths if not (SOURCE / path).exists() and not (ROOT / path).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_and_every_path_of_a_test_leads_somewhere(page):
    prose = prose_of(page)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors_of(linked), anchor
    for path in re.findall(r"`((?:tests|src)/[\w./]+\.py)`", prose):
        assert (ROOT / path).exists(), path
