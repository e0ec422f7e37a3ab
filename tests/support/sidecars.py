"""Rows for the tests of sidecars, and two readers of XMP that are not ours."""

import json
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from lfm_tasks.outputs.rows import defaults
from lfm_tasks.outputs.xmp import write_sidecars

needs_exiftool = pytest.mark.skipif(not shutil.which("exiftool"), reason="needs exiftool")
LISTS = ("subject", "hierarchicalSubject", "TagsList")


def row(picture, value, task="tags", **more):
    path = Path(picture).absolute()
    status = path.stat()
    file = {"uri": path.as_uri(), "size": status.st_size, "mtime_ns": status.st_mtime_ns, "sha256": "", "page": None}
    return file | {"task": task, "value": value, "error": None} | defaults(value, None) | more


def write(*rows, naming="full", results="out.csv"):
    return list(write_sidecars(rows, naming, dry_run=False, results=Path(results)))


def texts(sidecar, name):
    return [item.text for item in ElementTree.parse(sidecar).iterfind(f".//{{*}}{name}//{{*}}li")]


def exiftool(*arguments):
    subprocess.run(["exiftool", "-q", "-overwrite_original", *arguments], check=True)


def read(*files):
    """Return what exiftool finds in each file, which is also how Immich reads it."""
    return json.loads(subprocess.run(["exiftool", "-j", *files], capture_output=True, check=True).stdout)
