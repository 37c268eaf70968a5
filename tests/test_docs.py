import re
import shlex
from pathlib import Path

import pytest

from gridmedian.cli.flags import parse
from gridmedian.cli.main import COMMANDS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


def test_the_commands_shown_have_valid_settings():
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES).replace("\\\n", " ")
    shown = re.findall(rf"^(?:\$ )?gridmedian ({'|'.join(COMMANDS)})\b([^|<>&\n]*)", text, re.M)
    assert len(shown) > 10
    for command, rest in shown:
        if "--config" not in rest:
            parse(command, command, shlex.split(rest, comments=True))


def test_the_library_examples_run(capsys):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "library.md").read_text(encoding="utf-8"), re.S)
    exec("\n".join(blocks), {})
    assert "mean distance from a new pickup to a vehicle" in capsys.readouterr().out
