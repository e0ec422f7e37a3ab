import pytest
from PIL import Image, ImageDraw

from llm_lfm import roster
from support.chat_templates import TAGGED, write_with
from support.serving import encoded, serving

OWN_TASKS = """
from lfm_tasks.presets import Classify

colours = Classify(["red", "green"], prompt="What colour is the circle?")
"""


@pytest.fixture(scope="session")
def served_folder(tiny_folder, tmp_path_factory):
    """A user's folder, whose roster has two names for the tiny model and one for a tiny thinking model."""
    folder = tmp_path_factory.mktemp("served")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LLM_USER_PATH", str(folder))
        for name in ("tiny", "other"):
            roster.save(roster.ModelSpec(name, str(tiny_folder)))
        varied = {"temperature": 5, "seed": 0}  # Greedy, it would reason with nothing but line ends.
        roster.save(roster.ModelSpec("thinker", str(write_with(folder / "thinker", TAGGED)), "fp32", sampling=varied))
        roster.save(roster.ModelSpec("missing", str(folder / "gone")))
    (folder / "own.py").write_text(OWN_TASKS)
    return folder


@pytest.fixture(scope="session")
def serve(served_folder, engine):
    """A function that starts another server."""
    return lambda *arguments, **env: serving(*arguments, env={"LLM_USER_PATH": str(served_folder)} | env)


@pytest.fixture(scope="session")
def server(serve, served_folder, smolvlm):
    with serve("--task", f"{served_folder / 'own.py'}:colours") as running:
        yield running


@pytest.fixture(scope="session")
def circle():
    """A JPEG of a red circle. The tests share it, so that the server encodes it once."""
    picture = Image.new("RGB", (512, 512), "white")
    ImageDraw.Draw(picture).ellipse((100, 100, 400, 400), fill=(220, 30, 30))
    return encoded(picture)
