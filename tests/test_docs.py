"""The Python in the README and the docs runs as written."""

import re
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


@pytest.mark.parametrize(("page", "defines"), [("README.md", "uplift"), ("docs/python.md", "area")])
def test_the_examples_run(page, defines, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL):
        exec(example, names)
    assert defines in names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_sections_lead_somewhere(page):
    for target, section in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", page.read_text()):
        headings = re.findall(
            r"^#+ (.*)", (page.parent / target if target else page).read_text(), re.MULTILINE
        )
        assert section in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_map_of_the_code_names_only_what_exists():
    roots = ("", "disco", "jobs/disco_jobs", "validation/disco_validation", "pipelines/disco_pipelines")
    named = re.findall(r"`([\w/]+(?:\.py|/))`", (CHECKOUT / "docs" / "code.md").read_text())
    assert len(named) > 20
    assert [path for path in named if not any((CHECKOUT / root / path).exists() for root in roots)] == []
