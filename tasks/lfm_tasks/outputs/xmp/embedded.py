"""Read the XMP, IPTC and EXIF inside a picture as one XMP packet, without decoding any pixels."""

import io
import mmap
import re
import struct
import warnings
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from PIL import Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

from ...errors import ImageError
from ...media.readers import RAW_ENDINGS
from .descriptions import (
    BLANK,
    CAPTIONS,
    DESCRIPTION,
    IMAGE_DESCRIPTION,
    USER_COMMENT,
    is_from_a_camera,
    personal_captions,
)
from .packet import InvalidXmp, Packet, qualified, xml_text
from .tags import FLAT

# These are the fields that digiKam drops when a sidecar lacks them. Each has its XMP property, and its kind of list.
IPTC_FIELDS = {
    5: ("dc:title", "Alt"), 10: ("photoshop:Urgency", ""), 15: ("photoshop:Category", ""),
    20: ("photoshop:SupplementalCategories", "Bag"), 40: ("photoshop:Instructions", ""), 80: ("dc:creator", "Seq"),
    85: ("photoshop:AuthorsPosition", ""), 90: ("photoshop:City", ""), 92: ("Iptc4xmpCore:Location", ""),
    95: ("photoshop:State", ""), 100: ("Iptc4xmpCore:CountryCode", ""), 101: ("photoshop:Country", ""),
    103: ("photoshop:TransmissionReference", ""), 105: ("photoshop:Headline", ""), 110: ("photoshop:Credit", ""),
    115: ("photoshop:Source", ""), 116: ("dc:rights", "Alt"), 120: ("dc:description", "Alt"),
    122: ("photoshop:CaptionWriter", ""),
}  # fmt: skip
EXIF_FIELDS = {
    0x010E: ("dc:description", "Alt"), 0x013B: ("dc:creator", "Seq"), 0x8298: ("dc:rights", "Alt"),
    0x4746: ("xmp:Rating", ""), 0x9286: ("exif:UserComment", "Alt"), 0x9C9B: ("dc:title", "Alt"),
    0x9C9C: ("dc:description", "Alt"),
}  # fmt: skip
IPTC_KEYWORDS = 25
EXIF_DESCRIPTION, EXIF_RATING, EXIF_COMMENT, EXIF_FOLDER = 0x010E, 0x4746, 0x9286, 0x8769
TIFF_XMP, TIFF_IPTC = 0x02BC, 0x83BB
WINDOWS_TAGS, WINDOWS_KEYWORDS = range(0x9C9B, 0x9CA0), 0x9C9E
# These properties describe the bytes of one file, such as its rotation or the video in a motion photo. darktable's
# history is in the pictures that it exports, and from a sidecar it would be applied to them a second time.
_FILE_PROPERTIES = re.compile(
    r"darktable|/xmp/note/|hdr-gain-map|HDRGainMap|google.com/photos/(?!1.0/panorama)|/tiff/1.0/}(?!ImageDescription)"
    r"|}(Thumbnails|format|Pixel[XY]Dimension)$"
)
_PHOTOSHOP_WRAPPER = re.compile(rb"^(?=8BIM).*?8BIM\x04\x04\0\0....", re.DOTALL)  # All that comes before the IPTC.


@dataclass(slots=True)
class _Blocks:
    xmp: bytes = b""
    iptc: bytes = b""
    exif: dict[int, str] = field(default_factory=dict)


def read_embedded(picture: Path) -> Packet:
    """Damaged metadata is skipped, as it is by photo managers. A file that cannot be opened raises `OSError`."""
    blocks = _Blocks()
    with picture.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            _read_blocks(file, blocks)
        except ImportError:
            raise ImageError("reading the picture's own keywords needs pip install 'llm-lfm[heic]'") from None
        except (OSError, SyntaxError, ValueError, EOFError, struct.error, Image.DecompressionBombError):
            pass
    packet = parse_leniently(blocks.xmp, is_raw=picture.suffix.lower() in RAW_ENDINGS)
    iptc, exif = _iptc_fields(blocks.iptc), blocks.exif
    keywords = iptc[IPTC_KEYWORDS] + exif.get(WINDOWS_KEYWORDS, "").split(";")
    with suppress(InvalidXmp):
        FLAT.add(packet, [(word.strip(),) for word in keywords if word.strip()])
    for number, (name, kind) in IPTC_FIELDS.items():
        _fill(packet, qualified(name), kind, iptc[number])
    for number, (name, kind) in EXIF_FIELDS.items():
        _fill(packet, qualified(name), kind, [exif.get(number, "")])
    _fill(packet, DESCRIPTION, "Alt", personal_captions(packet, USER_COMMENT))
    if EXIF_DESCRIPTION in exif and is_from_a_camera(IMAGE_DESCRIPTION, text := exif[EXIF_DESCRIPTION]):
        _fill(packet, IMAGE_DESCRIPTION, "Alt", [text or BLANK])  # It is never copied, but ours must outrank it.
    return packet


def parse_leniently(xmp: bytes, *, is_raw: bool) -> Packet:
    """Return those properties of another file's XMP that belong in a picture's sidecar."""
    try:
        packet = Packet(xmp, recover=True)
    except InvalidXmp:
        return Packet()
    for name in packet.names():
        # Lightroom's develop settings are already applied to any picture but a RAW file.
        if _FILE_PROPERTIES.search(name) or ("/camera-raw-" in name and not is_raw):
            packet.discard(name)
    return packet


def _fill(packet: Packet, name: str, kind: str, texts: list[str]) -> None:
    """Set a property that has no value yet, so that XMP comes before IPTC, and IPTC before EXIF."""
    if any(texts) and not (personal_captions(packet, name) if name in CAPTIONS else packet.texts(name)):
        packet.discard(name)
        packet.append(name, kind, texts if kind in ("Bag", "Seq") else texts[:1])


def _read_blocks(file: BinaryIO, blocks: _Blocks) -> None:
    start = file.read(92)
    file.seek(0)
    if start.startswith((b"II", b"MM")) and b"HEAPCCDR" not in start:  # TIFF, and most RAW formats.
        return _read_tiff(file, blocks)
    info: dict[Any, Any] = {}
    if start.startswith((b"\xff\xd8", b"FUJIFILM")):  # A RAF file keeps its metadata in its JPEG preview.
        file.seek(int.from_bytes(start[84:88]) if start.startswith(b"FUJIFILM") else 0)
        info = JpegImagePlugin.JpegImageFile(file).info  # Image.open would refuse a 200 MP photo.
        blocks.iptc = info.get("photoshop", {}).get(0x0404, b"")
    elif start.startswith(b"\x89PNG"):
        info = _png_info(file)
        blocks.iptc = _PHOTOSHOP_WRAPPER.sub(b"", info.get("iptc", b""))
    elif start.startswith(b"RIFF") or b"avif" in start[8:48]:
        info = Image.open(file, formats=("WEBP", "AVIF")).info
    elif start[4:8] == b"ftyp" and start[8:12] != b"crx ":
        import pillow_heif

        info = pillow_heif.open_heif(file).info
    elif b"%PDF" not in start:  # Other formats, such as CR3 and GIF, hold XMP as plain text that a search finds.
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if 0 <= (first := data.find(b"<x:xmpmeta")) < (last := data.find(b"</x:xmpmeta>", max(first, 0))):
                info["xmp"] = data[first:last] + b"</x:xmpmeta>"
            if (box := data.find(b"CMT1II", 0, 4096)) >= 0:  # This box of a CR3 file holds its EXIF.
                info["exif"] = data[box + 4 : box + int.from_bytes(data[box - 4 : box])]
    blocks.xmp = info.get("xmp") or b""
    if exif := info.get("exif"):
        _read_tiff(io.BytesIO(exif.removeprefix(b"Exif\0\0")), blocks)
    if isinstance(text := info.get("Description"), str):  # PNG has a text chunk of its own for a caption.
        blocks.exif[EXIF_DESCRIPTION] = blocks.exif.get(EXIF_DESCRIPTION) or xml_text(text)


def _png_info(file: BinaryIO) -> dict[Any, Any]:
    """Read only the chunks with metadata. Pillow would decode the pixels to reach those that come after them."""
    file.seek(8)
    stream = PngImagePlugin.PngStream(file)
    with suppress(SyntaxError, struct.error):
        while (chunk := stream.read())[0] != b"IEND":
            if chunk[0] in (b"iTXt", b"tEXt", b"zTXt", b"eXIf"):
                stream.call(*chunk)
            file.seek(chunk[1] + chunk[2] + 4)
    info: dict[Any, Any] = stream.im_info
    for kind in ("exif", "iptc", "xmp"):  # ImageMagick, exiv2 and exiftool write a name, a length and then hex digits.
        if profile := info.get(f"Raw profile type {kind}"):
            info.setdefault(kind, bytes.fromhex("".join(profile.split("\n")[3:])))
    return info


def _read_tiff(file: BinaryIO, blocks: _Blocks) -> None:
    """Read a TIFF structure, which is also the form of EXIF."""
    header = file.read(16)
    order: Any = "little" if header.startswith(b"II") else "big"
    if header[2:4] != b"+\0":  # Apart from BigTIFF, any other magic number is a camera maker's name for plain TIFF.
        header = header[:2] + (42).to_bytes(2, order) + header[4:8]
    folder = TiffImagePlugin.ImageFileDirectory_v1(header)
    file.seek(folder.next)
    folder.load(file)
    values = dict(folder.tagdata)
    blocks.xmp, blocks.iptc = blocks.xmp or values.get(TIFF_XMP, b""), blocks.iptc or values.get(TIFF_IPTC, b"")
    if EXIF_FOLDER in values:
        file.seek(int.from_bytes(values[EXIF_FOLDER], order))
        folder.load(file)
        values |= folder.tagdata
    blocks.exif = {tag: _exif_text(tag, values[tag], order) for tag in values.keys() & {*EXIF_FIELDS, WINDOWS_KEYWORDS}}


def _exif_text(tag: int, data: bytes, order: Any) -> str:
    if tag == EXIF_RATING:
        return str(int.from_bytes(data, order, signed=True))
    if tag in WINDOWS_TAGS:
        return xml_text(data.decode("utf-16-le", "replace"))
    if tag == EXIF_COMMENT:  # Its first 8 bytes name the encoding.
        encoding, data = data[:8], data[8:]
        if encoding == b"UNICODE\0":
            return xml_text(data.decode(f"utf-16-{order[0]}e", "replace").lstrip("\ufeff"))
    return _text(data.partition(b"\0")[0])


def _iptc_fields(data: bytes) -> dict[int, list[str]]:
    """Each field has a marker byte, a record number, its own number, a length and a value. Text is in record 2."""
    fields, at = defaultdict(list), 0
    while len(header := data[at : at + 5]) == 5 and header[0] == 0x1C:
        start, at = at + 5, at + 5 + int.from_bytes(header[3:])
        if header[1] == 2 and (text := _text(data[start:at])):
            fields[header[2]].append(text)
    return fields


def _text(data: bytes) -> str:
    """IPTC and EXIF seldom name their encoding. The Metadata Working Group's rule is to try UTF-8 first."""
    try:
        return xml_text(data.decode())
    except UnicodeDecodeError:
        return xml_text(data.decode("cp1252", "replace"))
