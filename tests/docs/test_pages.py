import re
from pathlib import Path

import pytest
from typer.main import get_command

from orchestrator.cli.app import app
from scripts import cli_reference

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_command_reference_is_current():
    assert cli_reference.PAGE.read_text(encoding="utf-8") == cli_reference.render(), "Run `just docs`."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_and_options_on_a_page_exist(page):
    unknown, root = [], get_command(app)
    for line in re.findall(
        r"(?:^|`|\$ )segue ([a-z][^`\n#|]*)", page.read_text(encoding="utf-8"), re.MULTILINE
    ):
        command, words = root, line.split()
        while words and hasattr(command, "commands"):
            command = command.commands.get(words.pop(0))
        known = {
            name for each in getattr(command, "params", ()) for name in (*each.opts, *each.secondary_opts)
        }
        if command is None or set(
            re.findall(r"(?<![\w-])--[a-z-]+", re.sub(r'"[^"]*"', "", line))
        ) - known - {"--help"}:
            unknown.append(line)
    assert unknown == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_headings_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w/-]*\.md)?#([^)]+)\)", page.read_text(encoding="utf-8")):
        headings = re.findall(
            r"(?m)^#+ (.*)", (page.parent / target if target else page).read_text(encoding="utf-8")
        )
        assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_agent_files_on_a_page_are_valid(page, segue, tmp_path):
    for block in re.findall(r"(?s)```yaml\n(.*?)```", page.read_text(encoding="utf-8")):
        if re.search(r"(?m)^agents:", block):
            (tmp_path / "agent.yaml").write_text(block, encoding="utf-8")
            segue("check", "agent.yaml")


def test_the_files_that_the_architecture_names_are_those_on_disk():
    text = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    named = set(re.findall(r"`([\w/]+/(?:\w+\.py)?)`", text))
    places = [ROOT, ROOT / "orchestrator", ROOT / "eventstore"]
    assert [name for name in named if not any((place / name).exists() for place in places)] == []
    packages = {f"{each.parent.name}/" for each in ROOT.glob("orchestrator/*/__init__.py")}
    assert packages <= {name.removeprefix("orchestrator/") for name in named}
