import pytest

from lfm_tasks import ModelError
from llm_lfm import roster

ENTRY = '# Café models\n[models.mine]\nsource = "owner/model"  # mine\nprecision = "fp32"\n'


def write(text, encoding="utf-8"):
    roster.roster_path().parent.mkdir(parents=True, exist_ok=True)
    roster.roster_path().write_bytes(text.encode(encoding))


def test_the_default_is_lfm():
    assert roster.resolve().source == "LiquidAI/LFM2.5-VL-450M"


def test_a_typo_lists_the_names():
    with pytest.raises(ModelError, match=r"Unknown model 'smolvml'.*smolvlm"):
        roster.resolve("smolvml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_roster_opens_however_it_was_saved_and_keeps_its_comments(encoding):
    write(ENTRY.replace("\n", "\r\n"), encoding)
    roster.save(roster.ModelSpec("v1.5", "other/model"))
    assert roster.resolve("mine") == roster.ModelSpec("mine", "owner/model", "fp32")
    assert roster.resolve("v1.5").source == "other/model"
    assert roster.roster_path().read_text(encoding="utf-8").startswith(ENTRY)


def test_a_wrong_entry_spoils_only_itself():
    write(ENTRY + '[models.smolvlm]\nsource = "a/b"\nprecison = "fp32"\n')
    assert roster.resolve("mine").precision == "fp32"
    with pytest.raises(ModelError, match="Did you mean precision"):
        roster.resolve("smolvlm")


def test_an_unreadable_roster_is_never_overwritten_and_breaks_no_listing():
    import llm

    write("[models.mine\n")
    assert "lfm-vl" in llm.get_model_aliases()
    with pytest.raises(ModelError, match="not valid TOML"):
        roster.save(roster.ModelSpec("other", "a/b"))
    assert roster.roster_path().read_text() == "[models.mine\n"
