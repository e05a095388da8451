import doctest
import importlib
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCES = sorted((ROOT / "gda").rglob("*.py"))

FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)")
HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)


def read_text(path):
    return path.read_text(encoding="utf-8")


def get_relative_name(path):
    return path.relative_to(ROOT).as_posix()


def extract_python_blocks(page):
    """Each ```python block, padded so that a traceback gives the page's own line."""
    text = read_text(page)
    blocks = (block for block in FENCE.finditer(text) if block[1] == "python")
    return ["\n" * text.count("\n", 0, block.start(2)) + block[2] for block in blocks]


def extract_anchors(page):
    headings = HEADING.findall(FENCE.sub("", read_text(page)))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_python_blocks(page)], ids=get_relative_name
)
def test_page_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in extract_python_blocks(page):
        exec(compile(block, page, "exec"), namespace)


@pytest.mark.parametrize(
    "source", [path for path in SOURCES if ">>>" in read_text(path)], ids=get_relative_name
)
def test_module_doctests_pass(source):
    module = importlib.import_module(get_relative_name(source.with_suffix("")).replace("/", "."))
    failed, attempted = doctest.testmod(module, verbose=False)
    assert attempted
    assert not failed


def test_the_api_page_is_current():
    reference = runpy.run_path(str(ROOT / "docs" / "generate_api.py"))["build_reference"]
    assert read_text(ROOT / "docs" / "api.md") == reference(), "run python docs/generate_api.py"


@pytest.mark.parametrize("page", PAGES, ids=get_relative_name)
def test_relative_links_resolve(page):
    def is_valid_link(path, anchor):
        linked = page.parent / path if path else page
        return linked.exists() and (not anchor or anchor in extract_anchors(linked))

    assert [
        link for link in LINK.findall(FENCE.sub("", read_text(page))) if not is_valid_link(*link)
    ] == []
