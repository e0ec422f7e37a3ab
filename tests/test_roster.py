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


def test_an_entry_with_its_own_source_takes_nothing_from_the_built_in_model_of_its_name():
    write('[models.lfm-vl-extract]\nsource = "owner/model"\n')
    assert roster.resolve("lfm-vl-extract") == roster.ModelSpec("lfm-vl-extract", "owner/model")


def test_an_entry_without_a_source_adds_to_the_built_in_model():
    write("[models.lfm-vl-extract]\nsampling = { max_tokens = 9 }\n")
    spec = roster.resolve("lfm-vl-extract")
    assert spec.input_forms == "lfm2.5-vl-extract"
    assert spec.sampling == {"temperature": 0, "repetition_penalty": 1, "max_tokens": 9}


@pytest.mark.parametrize("suffix", ["", "-GGUF"])
def test_the_extract_model_is_known_by_its_hub_id(suffix):
    assert roster.resolve(f"LiquidAI/LFM2.5-VL-450M-Extract{suffix}").input_forms == "lfm2.5-vl-extract"


@pytest.mark.parametrize("value", ['"extract"', "1", "[]", "{}"])
def test_unknown_input_forms_are_refused_with_the_known_ones(value):
    write(ENTRY + f"input_forms = {value}\n")
    with pytest.raises(ModelError, match=r"input_forms must be one of plain, .*lfm2\.5-vl-extract"):
        roster.resolve("mine")


def test_licences_are_listed_before_any_download(tmp_path, monkeypatch):
    from support.released import llm_command

    monkeypatch.setenv("LLM_LFM_CACHE", str(tmp_path / "empty"))
    licences = {line.split()[0]: line.split()[-2] for line in llm_command("lfm", "models").splitlines()}
    assert [licences[name] for name in ("lfm-vl-extract", "lfm-vl-3b", "lfm3-vl")] == ["lfm1.0"] * 3
    assert licences["smolvlm"] == "apache-2.0"
