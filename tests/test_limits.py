import io
import json
import re
import subprocess
import sys

import PIL.Image
import pytest

from lfm_tasks import Image, Message, Request, RequestError, Sampling
from support import ask, past_limits

REFUSALS = {
    "pixels": "limit of 120 million pixels",
    "far more pixels": "limit of 120 million pixels",
    "pixels in a JPEG": "limit of 250 million pixels",
    "file bytes": "huge.jpg is larger than the limit of 256 MiB",
    "pictures": "257 pictures, and the limit is 256",
    "PDF pages": "101 pages, and the limit is 100",
    "TIFF pages": "more than the limit of 100 pages",
    "pictures, in PDFs": "300 pictures, and the limit is 256",
    "characters": "1,000,001 characters of text, and the limit is 1,000,000",
    "messages": "4,097 messages, and the limit is 4,096",
    "context, by text": "holds 32,768. To fit, shorten the text",
    "context, by one word": "holds 32,768. To fit, shorten the text",
    "context, by pictures": "holds 32,768. To fit, send fewer pictures",
    "schema size": "schema is longer than the limit of 1,000,000 characters",
    "schema size, unfolded": "schema is longer than the limit of 1,000,000 characters",
    "schema depth": "deeper than the limit of 100 levels",
    "choices": "limit of 10,000; got 10,001",
}


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_every_limit_is_refused_by_name_under_a_memory_cap(tiny_folder, tmp_path):
    done = subprocess.run([sys.executable, past_limits.__file__, tiny_folder, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    refusals = [json.loads(line) for line in done.stdout.splitlines()]
    assert [refusal["limit"] for refusal in refusals] == list(REFUSALS)
    for refusal in refusals:
        assert re.search(REFUSALS[refusal["limit"]], refusal["error"] or ""), refusal


@pytest.mark.parametrize(("size", "detail"), [((12_000, 9_000), "auto"), ((16_320, 12_240), "high")])
def test_photos_of_108_and_200_megapixels_pass(engine, size, detail):
    PIL.Image.new("L", size, 90).save(file := io.BytesIO(), "JPEG")
    request = ask(Image.open(file.getvalue()), "Hi", max_tokens=1, detail=detail)
    assert engine.generate(request).usage.image_tokens == 1770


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
