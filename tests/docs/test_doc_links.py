"""Every link and picture in the manual leads somewhere, and every page and picture can be reached."""

import re

import pytest
from manual import PAGES, anchors, code_spans, links, prose

from support import ROOT


def local_links(page):
    for link in links(page):
        if not link.startswith("https://"):
            path, _, anchor = link.partition("#")
            yield link, (page.parent / path).resolve() if path else page.resolve(), anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_exist(page):
    for link, target, anchor in local_links(page):
        assert target.exists() and target.is_relative_to(ROOT.resolve()), link
        assert not anchor or anchor in anchors(target), link
    for span in code_spans(prose(page)):
        if re.fullmatch(r"(rooftop|tui|workloads|tests|tools|benchmarks|examples)/[\w./-]*", span):
            assert (ROOT / span).exists(), span


def test_every_page_and_picture_is_linked():
    linked = {target for page in PAGES for _, target, _ in local_links(page) if target != page.resolve()}
    assert {path.resolve() for path in (ROOT / "docs").rglob("*.*")} - linked == set()


def test_the_pages_that_the_source_names_exist():
    for folder in ("rooftop", "tui", "workloads", "tools", "benchmarks", "tests"):
        for file in (ROOT / folder).rglob("*.py"):
            for page in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text()):
                assert (ROOT / page).exists(), file
