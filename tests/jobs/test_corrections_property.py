"""Whatever a bookkeeper does, in any order, nothing that they typed is lost and no receipt counts twice."""

import hashlib
import itertools
import os
import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from lfm_tasks import ModelError, read_results, run
from lfm_tasks.presets import Receipt
from lfm_tasks.values import plain
from support import noise
from support.editing import OUTPUTS, ReceiptReader, edit, job, save, shuffle, snapshot, table

pytestmark = pytest.mark.filterwarnings("ignore::lfm_tasks.TaskWarning")


class Killed(BaseException):
    pass


def content(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


class Books:
    """The user's folder, and what they expect of its results."""

    def __init__(self, out, seed):
        self.out, self.chance, self.numbers = out, random.Random(seed), itertools.count(100)
        self.revision, self.month_first = "a", False
        self.typed = {}  # By content, the cells that were typed for it.
        self.flagged = set()  # The contents whose cells were typed for an earlier picture.
        self.run()

    def files(self):
        return sorted(str(path) for path in Path("photos").rglob("*") if path.is_file())

    def job(self, **options):
        engine = options.pop("engine", None) or ReceiptReader(self.revision)
        return job(self.out, engine, task=Receipt(month_first=self.month_first), **options)

    def run(self, **options):
        self.job(retry_failed=True, **options)
        rows, shown = list(read_results(self.out)), table(self.out)
        assert sorted(row["file"] for row in rows) == sorted(row["file"] for row in shown) == self.files()
        for row, cells in zip(rows, shown, strict=True):
            typed = self.typed.get(content(row["file"]), {})
            fields = {name: cell for name, cell in typed.items() if name != "note"}
            own = plain(run(Receipt(), ReceiptReader(self.revision), row["file"]).value)
            assert (row["model_value"], row["value"], row["checked"]) == (own, own | fields, bool(fields))
            assert (cells["total"], cells.get("note") or None) == ((own | fields)["total"], typed.get("note"))
            assert row["needs_review"] == (row["sha256"] in self.flagged)
        assert self.job(engine=ReceiptReader(self.revision, is_broken=True)).total_files == 0

    def check(self):
        """This holds at every moment, even while the results are behind the folder."""
        rows = list(read_results(self.out))
        for sha256, typed in self.typed.items():
            found = [(row["value"] or {}) | row["columns"] for row in rows if row["sha256"] == sha256]
            assert found and all(typed.items() <= cells.items() for cells in found)

    def edit(self):
        rows, name = list(read_results(self.out)), self.chance.choice(["total", "company", "note"])
        sha256 = self.chance.choice(rows)["sha256"]
        cell = f"{next(self.numbers)}.25" if name == "total" else f'Café "{next(self.numbers)}",\n日本'
        edit(self.out, [row["file"] for row in rows if row["sha256"] == sha256], **{name: cell})
        self.typed.setdefault(sha256, {})[name] = cell
        self.flagged -= {sha256} if name != "note" or len(self.typed[sha256]) == 1 else set()

    def sort(self):
        shuffle(self.out, self.chance, in_place=self.chance.random() < 0.5)

    def touch(self):
        os.utime(self.chance.choice(self.files()), (next(self.numbers),) * 2)

    def rename(self):
        path = Path(self.chance.choice(self.files()))
        path.rename(path.with_stem(str(next(self.numbers))))

    def move(self):
        path = Path(self.chance.choice(self.files()))
        moved = path if path.parent.name == "photos" else path.parent
        os.renames(moved, Path("photos", str(next(self.numbers)), moved.name))

    def swap(self):
        first, second = self.chance.sample(self.files(), 2)
        for old, new in ((first, "spare"), (second, first), ("spare", second)):
            Path(old).rename(new)

    def copy(self):
        shutil.copy(self.chance.choice(self.files()), f"photos/{next(self.numbers)}.png")

    def add(self):
        noise(seed=(seed := next(self.numbers))).save(f"photos/{seed}.png")

    def rescan(self):
        self.run()
        old = content(path := self.chance.choice(self.files()))
        noise(seed=next(self.numbers)).save(path, "PNG")
        if typed := self.typed.get(old):
            self.typed[content(path)] = dict(typed)
            self.flagged.add(content(path))
            if old not in map(content, self.files()):
                del self.typed[old]
        self.run()

    def change_task(self):
        self.month_first, self.revision = self.chance.random() < 0.5, str(next(self.numbers))

    def fail(self):
        good = {row["sha256"] for row in read_results(self.out) if not row["error"]}
        with suppress(ModelError):
            self.job(engine=ReceiptReader(str(next(self.numbers)), is_broken=True))
        assert good <= {row["sha256"] for row in read_results(self.out) if not row["error"]}

    def kill(self):
        self.change_task()
        finished, left, last = [], [], self.chance.randint(1, 4)

        def on_row(row):
            finished.extend([row["file"]] * (row["revision"] == self.revision and not left))
            if len(finished) == last and not left:
                left.append(snapshot(self.out))
                raise Killed

        with pytest.raises(Killed):
            self.job(on_row=on_row)
        save(self.out, left[0])
        assert set(finished) <= {row["file"] for row in read_results(self.out) if row["revision"] == self.revision}

    def work_during_a_run(self):
        self.change_task()
        self.run(on_row=lambda row: self.chance.choice([self.edit, self.sort, self.check])())

    def save_an_older_copy_during_a_run(self):
        self.change_task()
        older, rows, moment = snapshot(self.out), itertools.count(1), self.chance.randint(1, 5)
        self.run(on_row=lambda row: next(rows) == moment and save(self.out, older))


STEPS = "run edit edit edit sort touch rename move swap copy add rescan change_task fail kill work_during_a_run"


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", "3"))))
@pytest.mark.parametrize("out", OUTPUTS)
def test_nothing_typed_is_lost(photos, out, seed):
    for number, path in enumerate(sorted(photos.rglob("*.*"))):
        os.utime(path, (number, number))  # Files of one size must differ in time, as real ones do.
    books = Books(out, seed)
    for step in books.chance.choices([*STEPS.split(), "save_an_older_copy_during_a_run"], k=25):
        print(step)
        getattr(books, step)()
        books.check()
    books.run()
