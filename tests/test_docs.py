"""The manual's Python examples run, on real weights, and its links lead somewhere."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from lfm_tasks.options import OPTIONS
from support.cli import llm

ROOT = Path(__file__).parents[1]
FOLDERS = ("tasks", "llm_lfm", "langchain_lfm", "tests", "benchmarks")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# What each page's examples print about the drawing of a red circle and a blue triangle.
PRINTED = {
    "README.md": r"(circle_color='red'\n){2}",
    "documents.md": r"supplier='Nordlicht GmbH' date=.*2024, 5, 3\) total=1234.56 order_number=None\nEvidence\(page=1",
    "folders.md": r"^1 0 \[.*red circle",
    "langchain.md": r"(?i)^blue.*'has_circle': True",
    "tasks.md": r"(?s)blue triangle.*\n\{'drawing'.*\n2 Usage.*\['Red",
    "tools.md": r"(?s)'city': 'Oslo'.*Red.*\n576\n",
}


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, smolvlm, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["draw_sample.py"])
    runpy.run_path(str(ROOT / "examples/draw_sample.py"))
    Path("example.py").write_text("\n".join(examples(page)), encoding="utf-8")
    runpy.run_path("example.py")
    assert re.search(PRINTED[page.name], capsys.readouterr().out)


def test_the_readme_shows_what_its_first_commands_print(smolvlm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["draw_sample.py"])
    runpy.run_path(str(ROOT / "examples/draw_sample.py"))
    shown = re.findall(r"^\$ llm (.*)\n(.*\n)", PAGES[0].read_text(encoding="utf-8"), re.M)
    assert len(shown) >= 2
    for command, printed in shown:
        assert llm(*shlex.split(command))[0] == printed


def test_the_files_that_the_manual_names_exist():
    sources = [path.as_posix() for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")]
    for page in ("architecture.md", "contributing.md"):
        for name in re.findall(r"`([\w/]+\.py)`", (ROOT / "docs" / page).read_text(encoding="utf-8")):
            assert any(path.endswith(f"/{name}") for path in sources), f"{page}: {name}"


def test_links_lead_to_files():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_every_option_is_explained():
    manual = (ROOT / "docs/options.md").read_text(encoding="utf-8")
    assert [name for name in OPTIONS if f"`{name}`" not in manual] == []


def test_every_option_that_the_server_skips_is_listed():
    from llm_lfm.server import ollama_chat, ollama_options, openai_chat, openai_responses

    manual = (ROOT / "docs/server.md").read_text(encoding="utf-8")
    protocols = (ollama_chat, ollama_options, openai_chat, openai_responses)
    assert [name for protocol in protocols for name in protocol.RULES.accepted if f"`{name}`" not in manual] == []
