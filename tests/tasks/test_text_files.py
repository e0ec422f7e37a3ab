import random
import subprocess
import sys

import pytest

from lfm_tasks.text_files import decode_text
from llm_lfm import roster
from llm_lfm.engine.prompt.template import template_source

WESTERN = [
    "cat",
    "BMW",
    "MZ",
    "ID3",
    "café",
    "Müller",
    "Straße",
    "5€",
    "£20",
    "½",
    "©2024",
    "ÄÖÜ",
    "“quoted”",
    "œuvre",
    "°C",
]
OTHERS = ["日本", "Привет", "😀", "Łódź"]
LINES = ['{{"file": "{}.jpg", "label": "{}"}}\n', "{}\n{}\n", "{},{}\n", "# coding: latin-1\nprompt = '{} {}'\n"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_short_and_long_files_are_read_as_they_were_saved(encoding):
    chance = random.Random(0)
    for _ in range(150):
        words = WESTERN if encoding == "cp1252" else WESTERN + OTHERS
        text = "".join(
            chance.choice(LINES).format(*chance.choices(words, k=2)) for _ in range(chance.choice([1, 2, 30]))
        )
        if encoding.startswith("utf-16-"):  # Without a byte-order mark, detecting UTF-16 needs some ASCII letters.
            text = "labels\n" + text
        assert decode_text(text.replace("\n", chance.choice(["\n", "\r\n", "\r"])).encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_accent_at_the_end_of_a_long_file_decides_its_encoding(encoding):
    text = "photos/plain.jpg\n" * 20_000 + "café.jpg"
    assert decode_text(text.encode(encoding)) == text


def test_an_empty_file_is_empty_text():
    assert decode_text(b"") == ""


def test_a_utf8_roster_and_a_model_load_without_the_slow_detector(tiny_folder, engine):
    roster.save(roster.ModelSpec("tiny", str(tiny_folder)))
    roster.roster_path().write_bytes("# Café\n".encode() + roster.roster_path().read_bytes())
    script = "import sys, llm_lfm; llm_lfm.load('tiny'); print('chardet' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"


def test_a_users_chat_template_may_be_saved_by_windows(tmp_path):
    (tmp_path / "mine.jinja").write_text("{# modèle #}{{ messages }}", encoding="cp1252")
    assert template_source(tmp_path / "mine.jinja") == "{# modèle #}{{ messages }}"
