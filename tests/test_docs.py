"""The manual's Python examples run, on real weights, and its links lead somewhere."""

import re
import runpy
import sys
from pathlib import Path

import pytest

from lfm_tasks.options import OPTIONS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, smolvlm, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["draw_sample.py"])
    runpy.run_path(str(ROOT / "examples/draw_sample.py"))
    Path("example.py").write_text("\n".join(examples(page)), encoding="utf-8")
    runpy.run_path("example.py")
    assert capsys.readouterr().out.strip()


def test_links_lead_to_files():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_every_option_is_explained():
    manual = (ROOT / "docs/options.md").read_text(encoding="utf-8")
    assert [name for name in OPTIONS if f"`{name}`" not in manual] == []
