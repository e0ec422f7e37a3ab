"""Whatever a bookkeeper does, in any order, nothing that they typed is lost and no receipt counts twice."""

import hashlib
import itertools
import os
import random
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from lfm_tasks import ModelError, read_results, run
from lfm_tasks.presets import Receipt
from lfm_tasks.review import store
from lfm_tasks.review.entries import Query
from lfm_tasks.review.store import Review
from lfm_tasks.values import plain
from support import noise
from support.editing import OUTPUTS, ReceiptReader, edit, job, save, shuffle, snapshot, table
from support.saving import change

pytestmark = [pytest.mark.filterwarnings("ignore::lfm_tasks.TaskWarning"), pytest.mark.usefixtures("patient_reviews")]


class Killed(BaseException):
    pass


def content(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


class Books:
    """The user's folder, and what they expect of its results."""

    def __init__(self, out, seed, cleanup):
        self.out, self.chance, self.numbers = out, random.Random(seed), itertools.count(100)
        self.revision, self.month_first = "a", False
        self.typed = {}  # By content, the cells that were typed for it.
        self.flagged = set()  # The contents whose cells were typed for an earlier picture.
        self.run()
        self.reviews = [cleanup.enter_context(Review(out)) for _ in range(2)]  # They stay open throughout.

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

    def review(self):
        """Save a field on the review page, and perhaps change it again and undo that."""
        review, name = self.chance.choice(self.reviews), self.chance.choice(["total", "company"])
        entries = review.entries(Query(status="all"), limit=1000)
        sha256 = self.chance.choice(sorted(entry.row["sha256"] for entry in entries))
        cell = f"{next(self.numbers)}.25" if name == "total" else f'Café "{next(self.numbers)}",\n日本'
        saved = review.save([change(entry, **{name: cell}) for entry in entries if entry.row["sha256"] == sha256])
        self.typed.setdefault(sha256, {})[name] = cell
        self.flagged.discard(sha256)
        if self.chance.random() < 0.3:
            again = review.save([change(one.entry, accept=True, total="1", date="2020-01-01") for one in saved])
            review.undo([one.token for one in again])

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
        self.run(on_row=lambda row: self.chance.choice([self.edit, self.review, self.sort, self.check])())

    def save_an_older_copy_during_a_run(self):
        self.change_task()
        older, rows, moment = snapshot(self.out), itertools.count(1), self.chance.randint(1, 5)
        self.run(on_row=lambda row: next(rows) == moment and save(self.out, older))

    def save_an_older_copy_during_a_review(self):
        self.poll()
        older = snapshot(self.out)
        self.review()
        self.review()
        self.poll()
        save(self.out, older)
        self.poll()

    def poll(self):
        """An open review looks at the file twice a second."""
        for review in self.chance.sample(self.reviews, 2):
            assert not review.progress().error


STEPS = """run edit edit edit review review review sort touch rename move swap copy add rescan change_task fail kill
work_during_a_run save_an_older_copy_during_a_run save_an_older_copy_during_a_review"""


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", "3"))))
@pytest.mark.parametrize("out", OUTPUTS)
def test_nothing_typed_is_lost(photos, out, seed, monkeypatch):
    monkeypatch.setattr(store, "POLL_SECONDS", 1000)  # So the reviews act only when asked, and a seed is repeatable.
    for number, path in enumerate(sorted(photos.rglob("*.*"))):
        os.utime(path, (number, number))  # Files of one size must differ in time, as real ones do.
    with ExitStack() as cleanup:
        books = Books(out, seed, cleanup)
        for step in books.chance.choices(STEPS.split(), k=25):
            print(step)
            getattr(books, step)()
            books.check()
    books.run()
