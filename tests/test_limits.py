import io
import json
import subprocess
import sys

import PIL.Image
import pytest

from lfm_tasks import Image, Message, Request, RequestError, Sampling
from support import ask, past_limits


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_every_limit_is_refused_by_name_under_a_memory_cap(tiny_folder, tmp_path):
    done = subprocess.run([sys.executable, past_limits.__file__, tiny_folder, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    refusals = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(refusals) == 15
    for refusal in refusals:
        assert ("holds 32,768" if "context" in refusal["limit"] else "limit") in refusal["error"], refusal


def test_a_108_megapixel_photo_passes(engine):
    PIL.Image.new("L", (12_000, 9_000), 90).save(file := io.BytesIO(), "JPEG")
    assert engine.generate(ask(Image.open(file.getvalue()), "Hi", max_tokens=1)).usage.image_tokens == 1770


@pytest.mark.parametrize(
    "settings",
    [
        {"max_tokens": 0},
        {"max_tokens": 1.5},
        {"max_tokens": True},
        {"temperature": -1},
        {"temperature": float("nan")},
        {"temperature": "hot"},
        {"top_p": 1.1},
        {"top_k": -1},
        {"min_p": 2},
        {"repetition_penalty": 0},
        {"seed": -1},
        {"stop": [""]},
        {"stop": [3]},
    ],
    ids=str,
)
def test_a_setting_out_of_range_is_an_error_that_names_it(settings):
    with pytest.raises(RequestError, match=next(iter(settings))):
        Sampling(**settings)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ask("Hi", detail="best"), "auto, low, high"),
        (lambda: ask("Hi", max_tiles=0), "max_tiles"),
        (lambda: ask("Hi", on_length="trim"), "error, close"),
        (lambda: ask("Hi", regex="a", stop="b"), "stop would cut"),
        (lambda: Request([]), "list of messages"),
        (lambda: Request("Hi"), "list of messages"),
        (lambda: Message("human", ["Hi"]), "Unknown role"),
        (lambda: Message("user", [b"bytes"]), "Image.open"),
    ],
)
def test_a_wrong_request_says_how_to_put_it_right(make, message):
    with pytest.raises(RequestError, match=message):
        make()
