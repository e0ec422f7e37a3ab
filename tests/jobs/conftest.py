import pytest

from lfm_tasks.outputs import shared_file
from lfm_tasks.review import store
from support import internals, noise


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """Six pictures in `photos`, below the working folder."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos/inner").mkdir(parents=True)
    for seed in range(6):
        noise(seed=seed).save(f"photos/{'inner/' * (seed > 3)}{seed}.{'png' if seed % 2 else 'jpg'}")
    return tmp_path / "photos"


@pytest.fixture
def counted(engine, monkeypatch):
    """The pictures that the engine was asked about."""
    asked, build = [], internals(engine).processor.prompts.build
    monkeypatch.setattr(
        internals(engine).processor.prompts, "build", lambda r: asked.extend(i.digest for i in r.images) or build(r)
    )
    return asked


@pytest.fixture(autouse=True)
def quick_saves(monkeypatch):
    """The tests' own saves are over when they return, so a run need not wait for them."""
    monkeypatch.setattr(shared_file, "SAVE_SECONDS", 0)


@pytest.fixture
def patient_reviews(monkeypatch):
    """A review shows a part of a file only if reading it is slow, which must not depend on how busy the machine is."""
    monkeypatch.setattr(store, "PATIENCE_SECONDS", 60)
