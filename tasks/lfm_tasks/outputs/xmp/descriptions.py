"""Tell a person's caption from ours and from a camera's, and write ours only where there is no person's."""

import re
from collections.abc import Collection

from .history import digest
from .packet import Packet, qualified

DESCRIPTION, IMAGE_DESCRIPTION = qualified("dc:description"), qualified("tiff:ImageDescription")
USER_COMMENT = qualified("exif:UserComment")
CAPTIONS = (DESCRIPTION, IMAGE_DESCRIPTION, USER_COMMENT, qualified("acdsee:notes"))  # digiKam shows any of these.
BLANK = "\N{REPLACEMENT CHARACTER}"  # It stands for the row of spaces that many cameras write as a description.
_CAMERA_TEXT = re.compile(
    r"""
    [A-Z ]*DIGITAL\ (STILL\ )?CAMERA | (KONICA\ )?MINOLTA\ DSC | SONY\ DSC | SAMSUNG(\ CSC|\ CAMERA\ PICTURES)?
    | <(Digimax|Samsung|SAMSUNG|KENOX|VLUU)\ .*> | Digital\ (Still)?\ ?(Camera|image) | Exif_JPEG_\w+ | DCF\ 1\.0
    | DCIM[\\/]\S+ | [A-Z]+-[A-Z\d]+\ Image | LEAD\ Technologies.* | Created\ with\ GIMP | Processed\ with\ VSCO.*
    | default | cof | dav | mde | nor | ptr | rpt | sdr | fbt | hdr | ozedf | oznor  # The shooting modes of phones.
    | \{".*\} | ImageJ=.* | <\?xml.*  # The settings of scanners and microscopes.
    | [\s\ufffd]*
    """,
    re.VERBOSE | re.DOTALL,
)
# Cameras also fill the comment field with codes and settings, such as "oplus_32" and "filter: 0; module: photo".
_CAMERA_COMMENT = re.compile(r"^(Screenshot|User comments?|\S*[_\d]\S*)$|[:=] *-?\d+[;, ].*[:=]", re.DOTALL)


def is_from_a_camera(name: str, text: str) -> bool:
    return bool(_CAMERA_TEXT.fullmatch(text) or (name == USER_COMMENT and _CAMERA_COMMENT.search(text)))


def personal_captions(packet: Packet, name: str, ours: Collection[str] = ()) -> list[str]:
    """Return a property's texts in all languages, except a camera's and those whose digests are in `ours`."""
    return [text for text in packet.texts(name) if digest(text) not in ours and not is_from_a_camera(name, text)]


def remove_description(packet: Packet, ours: Collection[str], names: Collection[str] = CAPTIONS) -> None:
    for name in names:
        if any(digest(text) in ours for text in packet.texts(name)):
            packet.discard(name, lambda text: digest(text) in ours)


def write_description(packet: Packet, text: str, ours: Collection[str], inherited: list[Packet]) -> None:
    """Replace our description, or a camera's. The packet must hold no caption of a person's."""
    # Immich prefers ImageDescription, so a camera's text in that field would hide ours.
    is_hidden = any(other.texts(IMAGE_DESCRIPTION) for other in (packet, *inherited))
    remove_description(packet, ours)
    for name in (DESCRIPTION, IMAGE_DESCRIPTION) if is_hidden else (DESCRIPTION,):
        packet.discard(name)
        packet.append(name, "Alt", [text])
