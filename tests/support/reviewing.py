"""Results to review, and the real `llm lfm review` serving them."""

from contextlib import contextmanager
from pathlib import Path

from lfm_tasks import read_results
from lfm_tasks.outputs.rows import dumps

from .cli import start


@contextmanager
def serving(results, *arguments, env=None, **options):
    """Yield the command's process, with the page's `address`."""
    # On macOS and Windows, only a BROWSER that succeeds keeps the real one from opening.
    with start("lfm", "review", results, *arguments, env={"BROWSER": "true"} | (env or {}), **options) as process:
        try:
            process.address = process.stdout.readline().decode().strip()
            assert process.address.startswith("http://127.0.0.1:"), process.stderr.read().decode()
            yield process
        finally:
            process.terminate()
            errors = process.communicate(timeout=60)[1].decode()
    assert "Traceback" not in errors, errors


def by_name(results):
    return {Path(row["file"]).stem: row for row in read_results(results)}


def with_answer(row, value, **keys):
    """The row as if the model had given this value."""
    return row | {"value": value, "model_value": value, "checksum": None} | keys


def write_rows(path, rows):
    Path(path).write_text("".join(dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def field(tab, path):
    return tab.locator(f'#form [data-path="{path}"]')


def press(tab, *keys):
    for key in keys:
        tab.keyboard.press(key)


def saved(tab):
    """Wait until the page has no unsaved edits."""
    from playwright.sync_api import expect

    expect(tab.locator(".unsaved")).to_have_count(0)
