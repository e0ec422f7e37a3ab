import datetime
import io
import json
from decimal import Decimal

import PIL.Image
import pytest

import llm_lfm
from lfm_tasks import FieldEnd, Image, ParseError, RequestError, Result, run
from lfm_tasks.presets import AltText, Box, Caption, Detect, ImageAnalysis, Ocr, Receipt, Tags
from llm_lfm.engine import drawings
from support import noise
from support.random_models import write_lfm

pytestmark = pytest.mark.filterwarnings("ignore::lfm_tasks.TaskWarning")
GOOD = {"description": "A cat sleeps.", "tags": ["cat"]}


def test_image_analysis_asks_for_its_fields_in_the_contracts_order():
    assert list(ImageAnalysis().schema["properties"]) == ["description", "tags"]
    order = "scene description subjects objects actions emotion shot_type lighting tags categories"
    assert ImageAnalysis(["all"]).schema["required"] == order.split()
    assert ImageAnalysis().parse(json.dumps(GOOD)).subjects == ()


@pytest.mark.parametrize(
    ("raw", "kind"),
    [
        ('{"description": "a", ', "Json"),
        ('{"x": 1, "x": 2}', "DuplicateField"),
        ('{"scene": "a"}', "UnknownFields"),
        (json.dumps(GOOD | {"tags": None}), "MissingFields"),
        (json.dumps(GOOD | {"tags": "cat"}), "MissingFields"),
        (json.dumps(GOOD | {"tags": list("abcdefghi")}), "MissingFields"),
        (json.dumps(GOOD | {"description": "a" * 121}), "MissingFields"),
        (json.dumps(GOOD | {"tags": []}), "NoUsableFields"),
    ],
)
def test_image_analysis_names_its_parse_errors(raw, kind):
    with pytest.raises(ParseError) as caught:
        ImageAnalysis().parse(raw)
    assert (caught.value.kind, caught.value.raw) == (kind, raw)


def test_image_analysis_says_how_its_description_ended(engine):
    task, raw = ImageAnalysis(max_description_characters=12), json.dumps(GOOD | {"description": "A cat sleeps"})
    ends = [{}, *({"description": FieldEnd("A cat sleeps", closer)} for closer in ("model", "cap"))]
    assert [task.parse_ended(raw, end).description_end for end in ends] == ["unknown", "whole", "ragged"]
    with pytest.raises(ParseError, match="DescriptionCapMismatch"):
        ImageAnalysis().parse_ended(raw, ends[2])
    for strategy in ("whole", "fields"):
        analysis = run(task, engine, noise(), noise(seed=1), strategy=strategy).value
        assert analysis.description_end == "ragged" and 0 < len(analysis.tags) <= 8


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
