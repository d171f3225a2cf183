"""The links, anchors and paths in the Markdown files lead somewhere."""

import re

import pytest

from support import SOURCE_DIR

DIRECTORIES = [".ci", "common", "docs", "examples", "tests", "tools", "tracker", "worker"]
PAGES = sorted(
    [*SOURCE_DIR.glob("*.md"), *(page for name in DIRECTORIES for page in (SOURCE_DIR / name).rglob("*.md"))]
)
CODE_BLOCK = re.compile(r"^ *```.*?^ *```$", re.MULTILINE | re.DOTALL)
CODE_SPAN = re.compile(r"(`+)(.+?)\1", re.DOTALL)
PATH = re.compile(rf"(?<![\w./<-])(?:{'|'.join(map(re.escape, DIRECTORIES))})/[\w./*-]*")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(SOURCE_DIR)))


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    names = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{name}-{names[:index].count(name)}".removesuffix("-0") for index, name in enumerate(names)}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page
def test_relative_links_resolve(page):
    links = re.findall(r"\]\(([^)\s]+)\)", CODE_SPAN.sub("", prose(page)))
    assert not [link for link in links if "://" not in link and not resolves(page, link)]


@each_page
def test_quoted_paths_exist(page):
    code = [*CODE_BLOCK.findall(page.read_text()), *(span for _, span in CODE_SPAN.findall(prose(page)))]
    paths = {path.rstrip("./") for text in code for path in PATH.findall(text)}
    assert not [path for path in sorted(paths) if not any(SOURCE_DIR.glob(path))]
