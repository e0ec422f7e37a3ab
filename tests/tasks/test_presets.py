import datetime
import io
import json
from decimal import Decimal

import PIL.Image
import pytest

import llm_lfm
from lfm_tasks import Image, RequestError, Result, run
from lfm_tasks.presets import AltText, Box, Caption, Detect, ImageAnalysis, Ocr, Receipt, Tags
from llm_lfm.engine import drawings
from support import noise
from support.random_models import write_lfm

pytestmark = pytest.mark.filterwarnings("ignore::lfm_tasks.TaskWarning")


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ("The image shows a cat. It is 1.5 m long and it sleeps on a mat.", "A cat."),
        ("A grey cat asleep on a mat, with a ball of wool beside it", "A grey cat asleep on a mat."),
        ("a cat", "A cat."),
    ],
)
def test_alt_text_ends_on_a_sentence(raw, expected):
    assert AltText(max_characters=30).parse(raw) == expected


def test_a_receipt_has_exact_money_and_checks_its_sum():
    lines = [{"name": "tea", "price": 0.1}, {"name": "bun", "price": 0.2}]
    found = {"company": None, "date": "2024-03-04", "total": 0.3, "items": lines}
    receipt = Receipt(items=True).parse(json.dumps(found))
    assert (receipt.total, receipt.date, receipt.adds_up) == (Decimal("0.30"), datetime.date(2024, 3, 4), True)
    assert Receipt(items=True).parse(json.dumps(found | {"total": 0.4})).adds_up is False


@pytest.mark.parametrize(
    ("dialect", "found"),
    [
        ("unit", {"label": "cat", "bbox": [0.5, 0.25, 0.1, 1]}),
        ("permille", {"image_id": 0, "bbox_2d": [100, 250, 500, 1000], "label": "cat"}),
    ],
)
def test_boxes_are_in_pixels_of_the_upright_picture(dialect, found):
    (tags := PIL.Image.Exif())[0x0112] = 6
    noise(400, 200).save(file := io.BytesIO(), "JPEG", exif=tags)
    boxes = Detect(dialect=dialect).interpret(Result(text=json.dumps([found])), [Image.open(file.getvalue())])
    assert boxes == [Box("cat", (20, 100, 100, 400))]


def test_detect_runs_only_on_a_model_that_can_locate(engine, smolvlm, tmp_path):
    boxes = [
        box for seed in range(6) for box in run(Detect(["cat"], 2), engine, noise(), temperature=9, seed=seed).value
    ]
    assert boxes and all(box.label == "cat" and box.box[2] <= 96 and box.box[3] <= 64 for box in boxes)
    for blind in (smolvlm, llm_lfm.load(write_lfm(tmp_path, first_generation=True))):
        with pytest.raises(RequestError, match="not trained to locate"):
            run(Detect(), blind, noise())


def test_real_weights_run_the_presets(smolvlm):
    circle = drawings.shape("circle", "red")
    assert "red" in run(Caption(), smolvlm, circle).value.lower()
    assert run(AltText(), smolvlm, circle).value.endswith(".")
    assert any("circle" in tag for tag in run(Tags(), smolvlm, circle).value)
    assert "red" in run(ImageAnalysis(), smolvlm, circle).value.description.lower()
    assert "CORNER BAKERY" in run(Ocr(), smolvlm, drawings.busy_scene()).value.upper()
    assert run(Receipt(), smolvlm, drawings.busy_scene()).value.total == Decimal("6.95")
