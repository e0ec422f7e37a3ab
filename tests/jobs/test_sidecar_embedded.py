"""What is inside a picture stays visible. exiftool writes it, and reads the sidecars."""

import io
import shutil
from pathlib import Path

import pillow_heif
import pytest

from support import noise
from support.sidecars import exiftool, needs_exiftool, read, row, texts, write

pytestmark = [needs_exiftool, pytest.mark.usefixtures("photos")]
PICTURE, SIDECAR = "photos/0.jpg", "photos/0.jpg.xmp"
OURS = {"tags": ["cat"], "description": "A cat."}
OWN = "Tür in Köln"


@pytest.mark.parametrize(
    ("endings", "fields"),
    [
        ("jpg png tif heic webp avif gif jp2", "XMP:Description XMP:Subject XMP:Creator"),
        ("jpg png tif", "IPTC:Caption-Abstract IPTC:Keywords IPTC:By-line"),
        ("jpg png tif heic webp avif", "EXIF:ImageDescription EXIF:XPKeywords EXIF:Artist"),
        ("jpg tif", "EXIF:UserComment EXIF:XPKeywords EXIF:Artist"),
        ("jpg", "EXIF:XPComment XMP:LastKeywordXMP EXIF:Artist"),
    ],
)
def test_a_pictures_caption_keywords_and_creator_are_in_its_sidecar(endings, fields):
    pictures = [f"x.{ending}" for ending in endings.split()]
    for name in pictures:
        (pillow_heif.from_pillow(noise()) if name.endswith("heic") else noise()).save(name)
    exiftool(*map("-{}={}".format, fields.split(), [OWN, "Jürgen", "Zoë"]), *pictures)
    changes = write(*(row(name, OURS) for name in pictures))
    assert all(change.kept_description for change in changes)
    for found in read(*(change.sidecar for change in changes)):
        assert (found["Description"], found["Creator"]) == (OWN, "Zoë"), found["SourceFile"]
        assert found["Subject"] == found["HierarchicalSubject"] == found["TagsList"] == ["Jürgen", "cat"]


def test_the_containers_of_raw_files_are_read_even_if_only_the_jpeg_has_rows():
    noise().save("x.tif")
    noise().save("x.jpg")
    exiftool("-XMP:Rating=4", "-EXIF:Artist=Ann", "x.tif", "x.jpg")
    tiff, jpeg = Path("x.tif").read_bytes(), Path("x.jpg").read_bytes()
    raw_files = {
        "a.nef": tiff,
        "b.orf": b"IIRO" + tiff[4:],
        "c.raf": b"FUJIFILMCCD-RAW ".ljust(84) + (100).to_bytes(4) + bytes(12) + jpeg,
        "d.cr3": b"\0\0\0\x0cftypcrx " + (len(tiff) + 8).to_bytes(4) + b"CMT1" + tiff,
    }
    for name, data in raw_files.items():
        Path(name).write_bytes(data)
    changes = write(*(row(shutil.copy(PICTURE, f"{name[0]}.jpg"), OURS) for name in raw_files), naming="stem")
    assert [(found["Rating"], found["Creator"]) for found in read(*(c.sidecar for c in changes))] == [(4, "Ann")] * 4


def test_ratings_faces_and_places_are_copied_but_not_what_describes_the_file():
    exiftool(
        "-XMP:Rating=4", "-XMP:Label=Red", "-IPTC:City=Bonn", "-RegionName=Anna", "-HierarchicalSubject=People|Anna",
        "-XMP-tiff:Orientation#=6", "-XMP-crs:Exposure2012=1", "-XMP-GCamera:MicroVideo=1", PICTURE,
    )  # fmt: skip
    write(row(PICTURE, OURS))
    [found] = read(SIDECAR)
    assert [found[name] for name in ("Rating", "Label", "City", "RegionName")] == [4, "Red", "Bonn", "Anna"]
    assert found["TagsList"] == ["People/Anna", "cat"]
    assert not found.keys() & {"Orientation", "Exposure2012", "MicroVideo", "Warning"}


def test_a_copy_follows_the_picture_until_a_person_changes_it_in_the_sidecar():
    exiftool("-XMP:Rating=1", "-XMP:Label=Red", "-XMP:Title=Door", "-XMP:Subject=Old", PICTURE)
    write(row(PICTURE, OURS))
    exiftool("-Label=Blue", "-Title=", "-Subject-=Old", "-HierarchicalSubject-=Old", "-TagsList-=Old", SIDECAR)
    exiftool("-XMP:Rating=5", "-XMP:Label=Green", f"-XMP:Description={OWN}", "-XMP:Subject+=New", PICTURE)
    write(row(PICTURE, OURS))
    [found] = read(SIDECAR)
    assert (found["Rating"], found["Label"], found["Description"], found.get("Title")) == (5, "Blue", OWN, None)
    assert found["TagsList"] == ["cat", "New"]


def test_a_tag_of_ours_stays_once_a_person_puts_it_into_the_picture():
    write(row(PICTURE, ["cat"]))
    exiftool("-XMP:Subject=cat", PICTURE)
    write(row(PICTURE, ["dog"]))
    assert texts(SIDECAR, "TagsList") == ["cat", "dog"]


def test_an_older_sidecar_stops_hiding_the_pictures_keywords_and_caption():
    exiftool("-IPTC:Keywords=Family", f"-XMP:Description-en-US={OWN}", PICTURE)
    exiftool("-Subject=cat", "-Description=A cat.", SIDECAR)
    write(row(PICTURE, OURS))
    assert texts(SIDECAR, "TagsList") == ["cat", "Family"] and texts(SIDECAR, "description") == [OWN]


def test_a_cameras_text_is_no_caption_and_does_not_hide_ours_in_immich():
    descriptions = ["OLYMPUS DIGITAL CAMERA   ", "SONY DSC", r"DCIM\100GOPRO\GOPR0482.JPG", "dav", " " * 31, ""]
    comments = ["", "\0" * 20, "GCM_TAG", "filter: 0; jpegRotation: 90; module: photo", "Screenshot", "oplus_32"]
    for number, (description, comment) in enumerate(zip(descriptions, comments, strict=True)):
        exif = noise().getexif()
        exif[0x010E], exif.get_ifd(0x8769)[0x9286] = description, b"ASCII\0\0\0" + comment.encode()
        noise().save(f"{number}.jpg", exif=exif)
    pictures = sorted(Path().glob("*.jpg"))
    for text in ("A cat.", "A dog."):
        sidecars = [change.sidecar for change in write(*(row(name, text, "caption") for name in pictures))]
    for inside, beside in zip(read(*pictures), read(*sidecars), strict=True):
        assert ((inside | beside).get("ImageDescription") or beside["Description"]) == beside["Description"] == "A dog."


@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_damaged_metadata_does_not_stop_a_sidecar(form):
    noise().save(whole := io.BytesIO(), form, xmp=b"<x:xmpmeta><broken")
    for length in (0, 5, 9, 30, 200, None):
        Path(f"{length}.jpg").write_bytes(whole.getvalue()[:length])
        assert write(row(f"{length}.jpg", ["cat"]))[0].tags == ("cat",)
