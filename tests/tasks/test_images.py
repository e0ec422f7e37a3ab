import base64
import importlib.util
import io
import sys

import numpy as np
import PIL.Image
import pytest

from lfm_tasks import Image, ImageError, open_pages
from llm_lfm.engine import drawings
from llm_lfm.engine.prompt import images
from support import SHARED_CASES, ask, internals, needs_shared, noise
from support.picture_files import saved

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")


@pytest.fixture(scope="module")
def variants(tmp_path_factory):
    spec = importlib.util.spec_from_file_location("image_variants", SHARED_CASES / "image_variants.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    folder = tmp_path_factory.mktemp("variants")
    return module, folder, module.write(folder)


SOURCES = {
    "path": str,
    "bytes": lambda path: path.read_bytes(),
    "file": lambda path: io.BytesIO(path.read_bytes()),
    "data URL": lambda path: "data:image/png;base64," + base64.b64encode(path.read_bytes()).decode(),
}


@needs_shared
@pytest.mark.filterwarnings("ignore:.*only the first is used")
@pytest.mark.parametrize("source", SOURCES)
def test_every_variant_gives_what_its_manifest_says(variants, source):
    module, folder, manifest = variants
    assert len(manifest["files"]) == 66
    for entry in manifest["files"]:
        path = folder / entry["file"]
        if entry["expect"] == "refuse":
            with pytest.raises(ImageError):
                Image.open(SOURCES[source](path))
        else:
            image = Image.open(SOURCES[source](path))
            assert list(image.size) == entry["size"], path.name
            problem = module.problem(
                lambda _, image=image: image.to_pil((600, 400)), path, entry, manifest["tolerance"]
            )
            assert problem is None, path.name


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_are_turned_as_pillow_turns_them(kind, orientation):
    from PIL import ImageOps

    (tags := PIL.Image.Exif())[0x0112] = orientation
    data = saved(noise(), kind, exif=tags.tobytes())
    expected = ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(data)))
    for image in (Image.open(data), Image.open(PIL.Image.open(io.BytesIO(data)))):
        assert image.size == expected.size
        assert image.to_pil().tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    "mode", ["1", "L", "LA", "P", "PA", "RGBA", "RGBa", "CMYK", "YCbCr", "HSV", "I", "I;16", "F", "LAB"]
)
def test_every_pillow_mode_becomes_rgb(mode):
    assert Image.open(PIL.Image.new(mode, (5, 3))).to_pil().mode == "RGB"


def test_what_hides_under_transparency_stays_hidden():
    assert Image.open(PIL.Image.new("RGBA", (2, 2), (255, 0, 0, 0))).to_pil().getpixel((0, 0)) == (255, 255, 255)


def test_white_ink_on_nothing_stays_visible():
    logo = PIL.Image.new("RGBA", (20, 20), (0, 0, 0, 0))
    logo.paste((255, 255, 255, 255), (5, 5, 15, 15))
    seen = Image.open(logo).to_pil()
    assert seen.getpixel((10, 10))[0] - seen.getpixel((0, 0))[0] > 100


def test_twelve_bit_data_is_not_shown_dark():
    scan = PIL.Image.fromarray(np.array([[0, 2048, 4095]], np.uint16))
    assert np.asarray(Image.open(saved(scan)).to_pil())[0, :, 0].tolist() == pytest.approx([0, 127, 255], abs=1)


def test_a_picture_does_not_change_with_its_pillow_source():
    image = Image.open(source := noise())
    source.paste("black", (0, 0, 50, 50))
    assert image.to_pil().tobytes() == noise().tobytes()


def test_a_big_jpeg_decodes_small_and_close_except_at_high_detail(engine):
    data = saved(drawings.busy_scene().resize((4032, 3024)), "JPEG", quality=90)
    processor = internals(engine).processor

    def views(detail):
        [picture] = processor.prompts.build(ask(Image.open(data), "Hi", detail=detail)).pictures
        return picture.image.to_pil(picture.decoded_size).size, images.render(picture, processor.family.patch_config)

    (small, quick), (full, exact) = views("auto"), views("high")
    assert (small, full) == ((2016, 1512), (4032, 3024))
    assert all(np.abs(one.astype(int) - other).mean() < 2 for one, other in zip(quick, exact, strict=True))


@pytest.mark.parametrize("size", [(1, 1), (20000, 40), (40, 20000), (500, 3), (1, 60000)])
def test_extreme_shapes_are_answered(engine, size):
    assert engine.generate(ask(Image.open(PIL.Image.new("RGB", size, "red")), "Hi", max_tokens=1)).usage.image_tokens


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"", "is empty"),
        (b"<svg></svg>", "SVG.*Convert"),
        (b"<html>404</html>", "web page"),
        (b"\0\0\0\x18ftypmp42" + bytes(40), "video"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not a picture"),
        (saved(noise(), "PDF"), "open_pages"),
        (saved(noise(), "JPEG")[:900], "damaged or incomplete"),
        ("http://127.0.0.1/a.jpg", "not fetched"),
        ("absent.jpg", "absent.jpg: No such file"),
        ("a\0b.jpg", "Cannot read"),
        (".", "Is a directory"),
        (3, "from int"),
    ],
)
def test_what_is_no_picture_is_named_for_what_it_is(source, message):
    with pytest.raises(ImageError, match=message):
        Image.open(source)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF"])
def test_damaged_files_give_a_picture_or_an_image_error(kind):
    whole, random, refused = saved(noise(), kind), np.random.default_rng(0), 0
    for _ in range(60):
        data = np.frombuffer(whole, np.uint8)[: random.choice([len(whole), random.integers(1, len(whole))])].copy()
        data[random.integers(0, len(data), 3)] = random.integers(0, 256, 3)
        try:
            assert Image.open(data.tobytes()).to_pil().mode == "RGB"
        except ImageError:
            refused += 1
    assert refused


def test_a_pdf_gives_its_pages_in_order():
    red, blue = (PIL.Image.new("RGB", (200, 100), colour) for colour in ("red", "blue"))
    pages = open_pages(saved(red, "PDF", save_all=True, append_images=[blue]))
    assert [np.argmax(page.to_pil().getpixel((50, 50))) for page in pages] == [0, 2]
    assert pages[0].size == (2048, 1024)
    with pytest.raises(ImageError, match="is a damaged PDF"):
        open_pages(b"%PDF-1.4 and nothing more")


@pytest.mark.parametrize(
    ("module", "data", "extra"),
    [("pillow_heif", b"\0\0\0\x18ftypheic" + bytes(40), "heic"), ("pypdfium2", b"%PDF-1.4", "pdf")],
)
def test_a_missing_extra_is_named(monkeypatch, module, data, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImageError, match=rf"pip install 'llm-lfm\[{extra}\]'"):
        open_pages(data)
