"""A forked child works, or gets an error at once, and it can always exit. `support/forking.py` makes the forks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def forks(model, *cases):
    command = [sys.executable, "-m", "support.forking", str(model), *cases]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done.stdout.splitlines()


@pytest.mark.slow
def test_a_child_gives_the_same_answers_whatever_its_parent_was_running(tiny_folder):
    assert forks(tiny_folder, "generating", "building_grammars", "holding_locks") == ["True"] * 8


@pytest.mark.slow
def test_a_parent_that_forks_during_a_conversions_matrix_products_goes_on(tiny_folder):
    assert forks(tiny_folder, "converting") == ["True"]


def test_a_child_that_cannot_go_on_is_told_so_and_its_parent_goes_on(tiny_folder):
    stream, results, parent, loading, later, importing = forks(tiny_folder, "unfinished_work", "loading", "importing")
    assert "stays in the parent" in stream and "stays in the parent" in results
    assert "another thread was loading a model" in loading and "spawn" in loading
    assert "another thread was importing colorsys" in importing
    assert parent == later == "True"
