"""A script that exceeds each limit and prints the errors. Memory is capped, so a spike would raise MemoryError."""

import io
import json
import resource
import struct
import sys
import time
import zlib
from pathlib import Path

import PIL.Image
import psutil

import llm_lfm
from lfm_tasks import Choice, Image, JsonSchema, Message, Request, TaskError, open_pages

HEADROOM_BYTES = 200 * 2**20


def png_claiming(side):
    PIL.Image.new("RGB", (1, 1)).save(file := io.BytesIO(), "PNG")
    data = file.getvalue()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def jpeg_claiming(side):
    PIL.Image.new("RGB", (1, 1)).save(file := io.BytesIO(), "JPEG")
    data = file.getvalue()
    start = data.index(b"\xff\xc0") + 5
    return data[:start] + struct.pack(">HH", side, side) + data[start + 4 :]


def nested(depth, width):
    schema = {"type": "string"}
    for _ in range(depth):
        schema = {"properties": dict.fromkeys("ab"[:width], schema)}
    return schema


def cases(engine, folder):
    dot, photo = Image.open(PIL.Image.new("RGB", (1, 1))), Image.open(png_claiming(10_000))
    with (folder / "huge.jpg").open("wb") as file:
        file.truncate(2**31)
    pages = [PIL.Image.new("1", (1, 1)) for _ in range(101)]
    pages[0].save(folder / "long.pdf", save_all=True, append_images=pages[1:])
    pages[0].save(folder / "long.tif", save_all=True, append_images=pages[1:])
    pages[0].save(folder / "fits.pdf", save_all=True, append_images=pages[2:])

    def ask(*parts):
        return engine.generate(Request([Message("user", parts)]))

    return {
        "pixels": lambda: Image.open(png_claiming(12_000)),
        "far more pixels": lambda: Image.open(png_claiming(60_000)),
        "pixels in a JPEG": lambda: Image.open(jpeg_claiming(16_000)),
        "file bytes": lambda: Image.open(folder / "huge.jpg"),
        "pictures": lambda: ask(*[dot] * 257),
        "PDF pages": lambda: open_pages(folder / "long.pdf"),
        "TIFF pages": lambda: open_pages(folder / "long.tif"),
        "pictures, in PDFs": lambda: ask(*open_pages(folder / "fits.pdf") * 3),
        "characters": lambda: ask("a" * 1_000_001),
        "messages": lambda: Request([Message("user", ["a"])] * 4097),
        "context, by text": lambda: ask("so many words " * 71_000),
        "context, by one word": lambda: ask("1a" * 500_000),
        "context, by pictures": lambda: ask(*[photo] * 256),
        "schema size": lambda: JsonSchema({"enum": list(range(300_000))}),
        "schema size, unfolded": lambda: JsonSchema(nested(45, 2)),
        "schema depth": lambda: JsonSchema(nested(5000, 1)),
        "choices": lambda: Choice([str(number) for number in range(10_001)]),
    }


if __name__ == "__main__":
    attempts = cases(llm_lfm.load(sys.argv[1]), Path(sys.argv[2]))
    cap = psutil.Process().memory_info().data + HEADROOM_BYTES
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    for name, attempt in attempts.items():
        started, message = time.perf_counter(), None
        try:
            attempt()
        except TaskError as error:
            message = str(error)
        print(json.dumps({"limit": name, "seconds": round(time.perf_counter() - started, 3), "error": message}))
