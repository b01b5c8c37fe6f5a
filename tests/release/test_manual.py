"""The manual's code runs, and its links lead somewhere."""

import ast
import os
import re
from pathlib import Path

import pytest

from tests import warm
from tests.support import state_in

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / name for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")]
PAGES += [ROOT / "examples/README.md"]
PAGES += sorted((ROOT / "docs").rglob("*.md"))


def code_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def run(page, folder, *command):
    (folder / "page.py").write_text("\n".join(code_of(ROOT / page)), "utf-8")
    environment = os.environ | state_in(folder)
    return warm.output(*command, "page.py", cwd=folder, env=environment)


def test_the_readme_program_prints_what_it_says(tmp_path):
    assert run("README.md", tmp_path) == "5\n"


# A page that holds a whole program, from its first block of code to its last.
PROGRAMS = [
    "how-to/desktop",
    "how-to/fan-out-and-approval",
    "how-to/long-job",
    "how-to/web",
    "reference/investigating",
    "reference/tasks",
    "reference/workers",
    "reference/workflows",
]


@pytest.mark.parametrize("page", PROGRAMS)
def test_a_page_runs_from_top_to_bottom_and_again_on_its_database(page, tmp_path):
    for _ in range(2):
        run(f"docs/{page}.md", tmp_path)
    assert list(tmp_path.rglob("*.db"))


@pytest.mark.parametrize(("page", "tests"), [("testing", 5), ("safe-to-repeat", 2)])
def test_the_tests_on_a_page_pass(page, tests, tmp_path):
    assert f"{tests} passed" in run(f"docs/how-to/{page}.md", tmp_path, "-m", "pytest", "-q")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_parses_and_links_resolve(page):
    for code in code_of(page):
        ast.parse(code)
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text("utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert anchor in slugs, link


def test_the_contents_list_every_page():
    contents = ROOT / "docs/index.md"
    links = re.findall(r"\]\((.+?)\)", contents.read_text("utf-8"))
    listed = {contents, *((contents.parent / link).resolve() for link in links)}
    assert [page for page in PAGES if page not in listed] == []
