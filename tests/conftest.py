import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import itertools
import shutil
import signal
from contextlib import suppress

import pytest

import llm_lfm
from lfm_tasks import ModelError
from llm_lfm import roster
from llm_lfm.engine.preparing import prepare
from support.random_models import write_lfm

# A shell starts a background job with Ctrl-C ignored, and the commands that the tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def model_store(tmp_path_factory):
    """Converted models are shared by the whole run, and kept out of the developer's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        store = tmp_path_factory.mktemp("store")
        patch.setenv("LLM_USER_PATH", str(tmp_path_factory.mktemp("user")))
        if "PYTEST_XDIST_WORKER" in os.environ:  # One worker converts SmolVLM for all, because that takes a minute.
            patch.setenv("LLM_LFM_CACHE", str(tmp_path_factory.getbasetemp().parent / "common-store"))
            with suppress(ModelError):  # The tests that need the model will report it.
                entry, _ = prepare(roster.resolve("smolvlm"))
                shutil.copytree(entry, store / entry.name)
        patch.setenv("LLM_LFM_CACHE", str(store))
        yield


@pytest.fixture(autouse=True)
def user_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LLM_USER_PATH", str(tmp_path / "user"))
    return tmp_path / "user"


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return write_lfm(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def engine(tiny_folder):
    return llm_lfm.load(tiny_folder)


@pytest.fixture(scope="session")
def uncached(tiny_folder):
    return llm_lfm.load(tiny_folder, cache_mib=0)


@pytest.fixture(scope="session")
def fresh_engine(tiny_folder):
    """A function that loads a new engine. Equal settings would share an engine, so each gets its own cache size."""
    sizes = itertools.count(64)
    return lambda folder=tiny_folder, **options: llm_lfm.load(folder, cache_mib=next(sizes), **options)


@pytest.fixture
def tiny(tiny_folder, user_folder):
    """The tiny model's name in the roster."""
    roster.save(roster.ModelSpec("tiny", str(tiny_folder)))
    return "tiny"


@pytest.fixture(scope="session")
def smolvlm():
    """Real weights, downloaded on first use."""
    return llm_lfm.load("smolvlm")
