"""Files as scanners, fax servers, phones and cameras really save them."""

import pickle
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import PIL.Image
import PIL.ImageFile
import pytest

from lfm_tasks import Image, ImageError, open_pages
from lfm_tasks.errors import TaskWarning
from lfm_tasks.media import pixels
from lfm_tasks.media.readers import read_pages
from llm_lfm.engine import drawings
from support import noise
from support.picture_files import BLUE, GREEN, RED, colour_at, dng, marked, saved, tiff_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")


def plain(colour, size=(400, 560)):
    return PIL.Image.new("RGB", size, colour)


def exif(orientation):
    (tags := PIL.Image.Exif())[0x0112] = orientation
    return tags.tobytes()


@pytest.mark.parametrize("options", [{}, {"compression": "tiff_lzw"}, {"compression": "jpeg"}, {"big_tiff": True}])
def test_a_tiff_gives_its_pages_in_order(options):
    turned = {"tiffinfo": {274: 6}}
    data = tiff_of((plain("red"), {}), (plain("lime", (200, 280)), {}), (plain("blue"), turned), **options)
    pages = pickle.loads(pickle.dumps(open_pages(data, name="scan")))
    assert [colour_at(page.to_pil()) for page in pages] == [RED, GREEN, BLUE]
    assert [page.size for page in pages] == [page.to_pil().size for page in pages]
    assert [page.size for page in pages] == [(400, 560), (200, 280), (560, 400)]
    assert (pages[2].name, len({page.digest for page in pages})) == ("scan, page 3", 3)
    with pytest.warns(TaskWarning, match="3 pages, and only the first"):
        assert colour_at(Image.open(data).to_pil()) == RED


@pytest.mark.parametrize(
    ("size", "tags"),
    [((200, 280), {254: 1}), ((200, 280), {255: 2}), ((400, 560), {254: 4}), ((50, 70), {})],
    ids=["reduced", "reduced, in the old tag", "mask", "unmarked thumbnail"],
)
def test_smaller_copies_and_masks_in_a_tiff_are_not_pages(size, tags):
    copy = (plain("lime", size), {"tiffinfo": tags})
    assert [page.number for page in read_pages(tiff_of((plain("red"), {}), copy), "scan")] == [None]
    pages = open_pages(tiff_of(*[copy] * bool(tags), (plain("red"), {}), copy, (plain("blue"), {}), copy))
    assert [colour_at(page.to_pil()) for page in pages] == [RED, BLUE]


def test_a_cut_off_tiff_keeps_its_whole_pages_and_fails_at_the_lost_one():
    data = tiff_of(*[(noise(seed=seed), {}) for seed in range(3)], compression="tiff_lzw")
    first, second = open_pages(data[: len(data) // 2], name="scan")
    assert first.to_pil().tobytes() == noise(seed=0).tobytes()
    with pytest.raises(ImageError, match="scan, page 2 is damaged"):
        second.to_pil()


def test_a_random_number_at_the_end_of_the_chain_is_not_a_lost_page():
    data = bytearray(saved(plain("red"), "TIFF"))
    end = 10 + 12 * data[8]
    data[end : end + 4] = b"junk"
    assert [colour_at(page.to_pil()) for page in open_pages(data)] == [RED]


def test_a_png_is_measured_without_decoding_even_if_its_orientation_follows_its_pixels(monkeypatch):
    data = saved(marked((40, 20)), exif=exif(6))
    start, end = data.index(b"eXIf") - 4, data.index(b"IDAT") - 4
    with monkeypatch.context() as patch:
        patch.delattr(PIL.ImageFile.ImageFile, "load_prepare")
        image = Image.open(data[:start] + data[end:-12] + data[start:end] + data[-12:])
    assert (image.size, colour_at(image.to_pil(), 0.8, 0.2)) == ((20, 40), RED)


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "MPO"])
def test_an_animation_or_a_stereo_pair_is_one_picture(kind):
    [page] = open_pages(saved(plain("red"), kind, save_all=True, append_images=[plain("blue")]))
    assert colour_at(page.to_pil()) == RED


@pytest.mark.parametrize(
    ("kind", "mode", "options", "size"),
    [
        ("TIFF", "1", {"dpi": (204, 98), "compression": "group3"}, (432, 562)),
        ("TIFF", "1", {"dpi": (204, 196)}, (432, 281)),
        ("TIFF", "1", {"dpi": (204, 391)}, (828, 270)),
        ("TIFF", "1", {"resolution_unit": 3, "x_resolution": 80, "y_resolution": 38.5}, (432, 561)),
        ("TIFF", "1", {"dpi": (204, 98), "tiffinfo": {274: 6}}, (562, 432)),
        ("TIFF", "RGB", {"dpi": (600, 300)}, (432, 540)),
        ("PNG", "L", {"dpi": (204, 98)}, (432, 562)),
        ("BMP", "1", {"dpi": (200, 100)}, (432, 540)),
        ("JPEG", "L", {"dpi": (204, 98), "exif": exif(6)}, (562, 432)),
        # These resolutions mean nothing.
        ("JPEG", "RGB", {"dpi": (300, 72)}, (432, 270)),
        ("JPEG", "RGB", {"dpi": (1, 2)}, (432, 270)),
        ("JPEG", "RGB", {"dpi": (96, 120)}, (432, 270)),
        ("PNG", "RGB", {"dpi": (72, 0)}, (432, 270)),
        ("TIFF", "1", {"dpi": (204, 1)}, (432, 270)),
        ("TIFF", "1", {"dpi": (1486, 300)}, (432, 270)),
    ],
    ids=lambda value: str(value)[:30],
)
def test_fax_pixels_are_made_square(kind, mode, options, size, tmp_path):
    (path := tmp_path / "fax").write_bytes(saved(PIL.Image.new(mode, (432, 270)), kind, **options))
    with path.open("rb") as file:
        for image in (Image.open(path), Image.open(PIL.Image.open(file))):
            assert image.size == image.to_pil().size == size


@pytest.mark.parametrize("start", [b"printer job 7\r\n", b"<html><b>Warning</b>\n", b"\x1b%-12345X@PJL\n" * 70])
def test_a_pdf_may_have_leading_bytes(start):
    [page] = open_pages(start + saved(plain("blue"), "PDF"))
    assert colour_at(page.to_pil()) == BLUE


def test_a_picture_that_quotes_a_pdf_is_a_picture():
    assert open_pages(saved(plain("red"), "JPEG", comment=b"%PDF-1.4\n1 0 obj"))[0].size == (400, 560)


JPEG_KINDS = [{}, {"progressive": True}, {"optimize": True, "subsampling": 0}, {"restart_marker_rows": 1}]


@pytest.mark.parametrize("options", JPEG_KINDS, ids=str)
@pytest.mark.parametrize(
    "trailer", [b"", b"\xff", bytes(5000), b"\0\0\x01\x0aImage_UTC_Data" + random.Random(1).randbytes(9000)], ids=len
)
def test_a_jpeg_that_lacks_only_its_end_marker_has_all_its_pixels(options, trailer):
    data = saved(noise(), "JPEG", **options)
    assert Image.open(data[:-2] + trailer).to_pil().tobytes() == Image.open(data).to_pil().tobytes()
    assert not PIL.ImageFile.LOAD_TRUNCATED_IMAGES


@pytest.mark.parametrize("options", JPEG_KINDS, ids=str)
@pytest.mark.parametrize("filling", [b"", bytes(50_000)], ids=len)
def test_a_cut_off_jpeg_is_an_error_wherever_it_ends(options, filling):
    # The comment stands for an EXIF thumbnail, which has an end marker of its own.
    data = saved(noise(), "JPEG", comment=b"\xff\xda\xff\xd9", **options)
    for end in [*range(30, len(data) - 20, 37), data.rfind(b"\xff\xda"), data.rfind(b"\xff\xc4"), len(data) - 7]:
        with pytest.raises(ImageError, match="damaged"):
            Image.open(data[:end] + filling)


def test_a_200_megapixel_photo_is_never_decoded_whole():
    image = Image.open(saved(PIL.Image.new("L", (16320, 12240), 128), "JPEG", exif=exif(6)))
    assert image.size == (12240, 16320)
    sizes = [image.to_pil(at_least).size for at_least in ((384, 512), None, image.size)]
    assert sizes == [(1530, 2040), (3060, 4080), (6120, 8160)]


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("PNG", "RGBA"), ("PNG", "P"), ("PNG", "I;16"), ("TIFF", "1"), ("TIFF", "CMYK"), ("HEIF", "RGB")],
)
def test_a_large_picture_is_shrunk_in_bands_to_what_it_would_be_whole(kind, mode, monkeypatch):
    import pillow_heif

    pillow_heif.register_heif_opener()
    scene = drawings.busy_scene().resize((603, 402))
    scene = scene.convert("L").convert(mode) if mode == "I;16" else scene.convert(mode)
    image = Image.open(saved(scene, kind, exif=exif(3)))
    whole = image.to_pil((190, 120))
    monkeypatch.setattr(pixels, "LARGE_PIXELS", 1000)
    small = image.to_pil((130, 120))
    assert (whole.size, small.size) == ((603, 402), (201, 134))
    assert np.abs(np.asarray(small, int) - np.asarray(whole.reduce(3))).mean() < 1


def test_large_pictures_are_all_decoded_on_one_thread(monkeypatch):
    threads, convert = [], pixels.opaque_srgb
    monkeypatch.setattr(pixels, "opaque_srgb", lambda *given: threads.append(threading.get_ident()) or convert(*given))
    monkeypatch.setattr(pixels, "LARGE_PIXELS", 10_000)
    image = Image.open(saved(plain("red"), "JPEG", progressive=True))
    with ThreadPoolExecutor(4) as pool:
        pictures = [*pool.map(image.to_pil, [(10, 10)] * 4), image.to_pil((10, 10))]
    assert ([picture.size for picture in pictures], threads) == ([(50, 70)] * 5, threads[:1] * 5)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("preview_has_tag", [False, True])
def test_a_raw_file_gives_its_preview_turned_once(orientation, preview_has_tag):
    preview = marked((320, 240))
    tagged = saved(preview, "JPEG", exif=exif(orientation))
    [page] = read_pages(dng(tagged if preview_has_tag else saved(preview, "JPEG"), orientation), "photo")
    expected = Image.open(tagged).to_pil()
    assert (page.number, page.size) == (None, expected.size)
    assert page.render("photo", None).tobytes() == expected.tobytes()


def test_a_preview_that_is_already_upright_is_not_turned():
    picture = Image.open(dng(saved(marked((240, 320)), "JPEG"), 6)).to_pil()
    assert (picture.size, colour_at(picture, 0.2, 0.2)) == ((240, 320), RED)


@pytest.mark.parametrize("preview", [None, saved(plain("blue", (80, 60)), "JPEG")], ids=["none", "tiny"])
@pytest.mark.parametrize("is_dng", [True, False], ids=["DNG", "like a NEF"])
def test_a_raw_file_with_no_usable_preview_is_developed(preview, is_dng):
    image = Image.open(dng(preview, 6, is_dng=is_dng))
    picture = image.to_pil()
    assert image.size == picture.size == (240, 320)
    assert [colour_at(picture, 0.8, 0.2), colour_at(picture, 0.2, 0.2)] == [RED, GREEN]


@pytest.mark.parametrize(
    "data",
    [dng(), dng(is_dng=False), b"II*\0\x10\0\0\0CR\x02\0", b"\0\0\0\x18ftypcrx ", b"FUJIFILMCCD-RAW ", b"IIU\0"],
    ids=["DNG", "NEF", "CR2", "CR3", "RAF", "RW2"],
)
def test_a_raw_file_names_the_missing_extra(data, monkeypatch):
    monkeypatch.setitem(sys.modules, "rawpy", None)
    with pytest.raises(ImageError, match=r"RAW file.*pip install 'llm-lfm\[raw\]'"):
        open_pages(data)


def test_a_tiff_that_kept_the_tags_of_its_dng_is_an_ordinary_picture():
    assert Image.open(saved(marked((60, 40)), "TIFF", tiffinfo={50706: b"\1\4\0\0"})).to_pil().size == (60, 40)


def test_a_damaged_raw_file_is_an_error():
    with pytest.raises(ImageError, match="RAW file that cannot be read"):
        open_pages(b"FUJIFILMCCD-RAW " + bytes(500))
