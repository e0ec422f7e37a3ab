"""Picture files that Pillow cannot write by itself."""

import io
import struct

import numpy as np
import PIL.Image

RED, GREEN, BLUE = 0, 1, 2


def saved(picture, kind="PNG", **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def colour_at(picture, across=0.5, down=0.5):
    return int(np.argmax(picture.getpixel((int(across * picture.width), int(down * picture.height)))))


def marked(size, colour="blue"):
    """A picture whose top left quarter is red."""
    picture = PIL.Image.new("RGB", size, colour)
    picture.paste("red", (0, 0, size[0] // 2, size[1] // 2))
    return picture


def tiff_of(*frames, **options):
    """Each frame is a picture and its own options for saving."""
    from PIL.TiffImagePlugin import AppendingTiffWriter

    with AppendingTiffWriter(file := io.BytesIO()) as writer:
        for picture, own in frames:
            picture.save(writer, "TIFF", **options, **own)
            writer.newFrame()
    return file.getvalue()


def dng(preview=None, orientation=1, size=(320, 240), *, is_dng=True):
    """A RAW file with a grey thumbnail first. Its sensor saw green, with red in the top left quarter."""
    file = bytearray(b"II*\0\0\0\0\0")

    def append(data):
        file.extend(bytes(len(file) % 2) + data)
        return len(file) - len(data)

    def directory(tags):
        entries = b""
        for tag, (kind, *values) in sorted(tags.items()):
            code = {1: "B", 2: "B", 3: "H", 4: "I"}[kind]
            data = struct.pack(f"<{len(values)}{code}", *values)
            field = data.ljust(4, b"\0") if len(data) <= 4 else struct.pack("<I", append(data))
            entries += struct.pack("<HHI", tag, kind, len(values)) + field
        return append(struct.pack("<H", len(tags)) + entries + bytes(4))

    def picture(reduced, size, bits, compression, photometric, data):
        return {
            254: (4, reduced), 256: (4, size[0]), 257: (4, size[1]), 258: (3, *bits), 259: (3, compression),
            262: (3, photometric), 273: (4, append(data)), 277: (3, len(bits)), 278: (4, size[1]), 279: (4, len(data)),
        }  # fmt: skip

    scene, mosaic = np.asarray(marked(size, "lime"), "<u2") * 200, np.zeros(size[::-1], "<u2")
    for row, column, channel in ((0, 0, RED), (0, 1, GREEN), (1, 0, GREEN), (1, 1, BLUE)):
        mosaic[row::2, column::2] = scene[row::2, column::2, channel]
    pattern = {33421: (3, 2, 2), 33422: (1, RED, GREEN, GREEN, BLUE)}
    children = [directory(picture(0, size, [16], 1, 32803, mosaic.tobytes()) | pattern)]
    if preview:
        children.append(directory(picture(1, PIL.Image.open(io.BytesIO(preview)).size, [8] * 3, 7, 6, preview)))
    first = picture(1, (32, 24), [8] * 3, 1, 2, b"\x80" * 32 * 24 * 3)
    first |= {271: (2, *b"NIKON\0"), 272: (2, *b"Test\0"), 274: (3, orientation), 330: (4, *children)}
    file[4:8] = struct.pack("<I", directory(first | ({50706: (1, 1, 4, 0, 0)} if is_dng else {})))
    return bytes(file)
