"""X-LoRA and AnyMoE in the engine. tests/parity checks their arithmetic."""

import json
import shutil
from contextlib import closing

import numpy as np
import pytest
from click.testing import CliRunner

import llm_lfm
from lfm_tasks import JsonTask, ModelError, run_folder
from llm_lfm import roster
from llm_lfm.engine.graphs.decoder.base import StepInput
from llm_lfm.engine.preparing import prepare
from llm_lfm.engine.store import entries
from llm_lfm.engine.store.mixtures import xlora_files
from llm_lfm.engine.store.revisions import build_suffix
from llm_lfm.plugin.commands import lfm
from llm_lfm.spec import Adapter, AnyMoe, ModelSpec
from support import ask, internals, noise, picture, record
from support.mixtures import linear_shapes, write_adapter, write_gate, write_xlora
from support.random_llama import write_llama
from support.random_models import edit_json

REQUEST = ask(picture(), "What is this?", temperature=0, max_tokens=12)
TOKENS = np.random.default_rng(0).integers(501, 800, 30).tolist()


def command(*arguments, code=0):
    result = CliRunner().invoke(lfm, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def write_anymoe(folder, model, seed=0):
    experts = [str(write_adapter(folder / f"expert{n}", linear_shapes(model), [seed, n], size=0.1)) for n in range(2)]
    return AnyMoe(experts, str(write_gate(folder / "gate.safetensors", [0, 2], 2, 64)))


@pytest.fixture(scope="module", params=["xlora", "anymoe"])
def spec(request, tiny_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "anymoe":
        return ModelSpec("anymoe", str(tiny_folder), anymoe=write_anymoe(folder, tiny_folder))
    xlora = write_xlora(folder, linear_shapes(tiny_folder), 64, scaling_pass_value=0.3)
    return ModelSpec("xlora", str(tiny_folder), lora=[Adapter(str(xlora))])


def test_at_int8_it_stays_near_fp32_and_differs_from_its_base(spec, engine):
    rounded, exact = llm_lfm.load(spec), llm_lfm.load(spec, precision="fp32")
    assert internals(rounded).manifest.schemes["decoder"] == "int8"
    ours, expected, base = (model.next_token_logits(REQUEST) for model in (rounded, exact, engine))
    assert np.linalg.norm(ours - expected) < np.linalg.norm(base - expected) / 2


def test_no_bit_depends_on_the_chunks(spec):
    decoder = internals(llm_lfm.load(spec)).decoder

    def last_logits(size):
        with closing(decoder.new_state(1)) as state:
            for chunk in (TOKENS[start : start + size] for start in range(0, len(TOKENS), size)):
                [output] = decoder.step([StepInput(state, decoder.embed(chunk), [len(chunk) - 1])])
        return output.logits

    for size in (1, 7):
        np.testing.assert_array_equal(last_logits(size), last_logits(30))


def test_batches_reuse_and_scores_change_nothing(spec):
    cached, uncached = llm_lfm.load(spec), llm_lfm.load(spec, cache_mib=0)
    requests = [ask(picture(), f"Question {number}", temperature=1, seed=number, max_tokens=12) for number in range(6)]
    together = cached.generate_many(requests)
    assert [result.text for result in together] == [uncached.generate(request).text for request in requests]
    assert sum(result.usage.cached_tokens > 0 for result in together) >= 5
    labels = ["cat", "cat and dog", "dog"]
    alone = [uncached.score(REQUEST, [label])[0] for label in labels]
    assert cached.score(REQUEST, labels) == pytest.approx(alone, abs=0.05)


def test_rows_name_the_mixture_and_its_export_answers_alike(spec, tmp_path):
    roster.save(spec)
    assert roster.resolve(spec.name) == spec
    command("export", spec.name, tmp_path / "export")
    noise().save(tmp_path / "a.png")
    rows = []
    for model in (spec, tmp_path / "export"):
        task = JsonTask(
            "Look.", record(animal={"enum": ["cat", "dog"]}, count={"type": "integer", "maximum": 9, "minimum": 0})
        )
        run_folder(task, llm_lfm.load(model), tmp_path / "a.png", on_row=rows.append)
    assert rows[0]["value"]["animal"] in ("cat", "dog") and f"+{spec.name}-" in rows[0]["revision"]
    assert all(rows[0][key] == rows[1][key] for key in ("value", "probabilities", "revision"))


def test_an_xloras_two_passes_store_one_copy_of_the_weights(tmp_path):
    base = write_llama(tmp_path / "base")
    xlora = write_xlora(tmp_path / "xlora", linear_shapes(base, r".*0\.self_attn\.q_proj"), 64)
    plain, mixed = (prepare(ModelSpec("a", str(base), "fp32", lora=lora))[0] for lora in ([], [Adapter(str(xlora))]))
    assert (mixed / "decoder.data").stat().st_size < 1.05 * (plain / "decoder.data").stat().st_size


@pytest.mark.parametrize("kind", ["xlora", "anymoe"])
def test_two_mixtures_share_nothing_and_a_changed_file_is_noticed(tmp_path, kind):
    base, request = write_llama(tmp_path / "base"), ask("Hello")

    def added(name, seed):
        if kind == "xlora":
            flags = ["--lora", write_xlora(tmp_path / name, linear_shapes(base), 64, seed=seed)]
        else:
            mix = write_anymoe(tmp_path / name, base, seed)
            flags = ["--expert", mix.experts[0], "--expert", mix.experts[1], "--gate", tmp_path / name]
        command("add", name, base, "--precision", "fp32", *flags)
        return roster.resolve(name)

    first, second = (llm_lfm.load(added(name, seed)) for seed, name in enumerate("ab"))
    assert not np.allclose(first.next_token_logits(request), second.next_token_logits(request), atol=0.01)
    assert entries.entry_of(roster.resolve("a")) != entries.entry_of(roster.resolve("b"))
    assert len({first.revision, second.revision, prepare(added("a", 2))[1].revision}) == 3


def pickled(path):
    path.rename(path.with_suffix(".bin"))


def in_mistral_rs_layout(folder, **ordering):
    (folder / "adapter_config.json").rename(folder / "xlora_config.json")
    (folder / "adapter_model.safetensors").rename(folder / "xlora_classifier.safetensors")
    if ordering:
        (folder / "ordering.json").write_text(json.dumps({"order": ["0", "1", "2"]} | ordering))


def adapters_of(folder):
    return [path.resolve() for path in xlora_files(ModelSpec("mine", "a/b", lora=[Adapter(str(folder))])).adapters]


def small_xlora(tmp_path, names, **config):
    """Its adapters were called `names`, and their originals lie beside it, in experts/NAME."""
    shapes = {"model.layers.0.self_attn.q_proj": (8, 8)}
    for name in names:
        write_adapter(tmp_path / "experts" / name, shapes, 0)
    xlora = write_xlora(tmp_path / "xlora", shapes, 8, **config)
    paths = {name: f"/elsewhere/experts/{name}/" for name in sorted(names)}
    edit_json(xlora / "adapter_config.json", lambda saved: saved.update(adapters=paths))
    return xlora


@pytest.mark.parametrize("names", [["math", "law", "bio"], ["1", "2", "3"]])
def test_the_order_of_pefts_adapters_comes_from_its_subfolders_and_not_from_their_names(tmp_path, names):
    xlora = small_xlora(tmp_path, names)
    assert adapters_of(xlora) == [xlora / "0", xlora / "1", xlora / "2"]
    shutil.rmtree(xlora / "1")
    with pytest.raises(ModelError, match=r"1.adapter_config\.json is missing.*subfolders 0 to 2"):
        adapters_of(xlora)


def test_an_original_adapter_stands_in_only_if_the_training_left_it_alone(tmp_path):
    shutil.rmtree((xlora := small_xlora(tmp_path, "012")) / "1")
    assert adapters_of(xlora) == [xlora / "0", tmp_path / "experts" / "1", xlora / "2"]
    edit_json(xlora / "adapter_config.json", lambda config: config.update(use_trainable_adapters=True))
    with pytest.raises(ModelError, match=r"1.adapter_config\.json is missing"):
        adapters_of(xlora)


def test_the_adapters_that_the_xlora_package_trained_come_before_their_originals(tmp_path):
    in_mistral_rs_layout(xlora := small_xlora(tmp_path, "012"), layers={})
    (xlora / "adapters").mkdir()
    trained = [(xlora / name).rename(xlora / "adapters" / name) for name in "012"]
    assert adapters_of(xlora) == trained


def test_other_files_in_the_gates_folder_do_not_change_the_revision(tmp_path, tiny_folder):
    spec = ModelSpec(
        "mine", str(tiny_folder), anymoe=AnyMoe(write_anymoe(tmp_path, tiny_folder).experts, str(tmp_path))
    )
    before = build_suffix(spec)
    (tmp_path / "results.csv").touch()
    assert build_suffix(spec) == before


VISION_LAYER = {"model.vision_tower.encoder.layers.0.mlp.fc1": (80, 48)}
XLORA_FAULTS = {
    r"xlora.adapter_model\.safetensors is missing.*classifier": lambda x: (x / "adapter_model.safetensors").unlink(),
    r"xlora.adapter_model\.bin is a pickle": lambda x: pickled(x / "adapter_model.safetensors"),
    r"1.adapter_model\.bin is a pickle": lambda x: pickled(x / "1" / "adapter_model.safetensors"),
    r"2.adapter_config\.json is missing": lambda x: shutil.rmtree(x / "2"),
    r"1.adapter_model\.safetensors does not fit": lambda x: write_adapter(
        x / "1", {"model.language_model.layers.0.conv.in_proj": (8, 8)}, 0
    ),
    r"1.adapter_model\.safetensors changes .*fc1": lambda x: write_adapter(x / "1", VISION_LAYER, 0),
    r"adapter_model\.safetensors holds no X-LoRA classifier": lambda x: shutil.copy(
        x / "0" / "adapter_model.safetensors", x
    ),
    r"adapter_model\.safetensors gives \d+ scalings": lambda x: edit_json(
        x / "adapter_config.json", lambda config: config["adapters"].pop("2")
    ),
    r"adapter_config\.json is wrong .top_k_lora": lambda x: edit_json(
        x / "adapter_config.json", lambda config: config.update(top_k_lora=4)
    ),
    r"xlora_config\.json needs one ordering file": in_mistral_rs_layout,
    r"ordering\.json lacks the setting .*layers\.0": lambda x: in_mistral_rs_layout(x, layers={}),
}


@pytest.mark.parametrize("message", XLORA_FAULTS)
def test_a_faulty_xlora_is_refused_with_its_file(tmp_path, tiny_folder, message):
    XLORA_FAULTS[message](xlora := write_xlora(tmp_path / "xlora", linear_shapes(tiny_folder), 64))
    with pytest.raises(ModelError, match=message):
        llm_lfm.load(ModelSpec("mine", str(tiny_folder), lora=[Adapter(str(xlora))]))


def as_pickled_checkpoint(folder):
    shutil.rmtree(folder / "expert1")
    (folder / "expert1").mkdir()
    (folder / "expert1" / "pytorch_model.bin").write_bytes(b"\x80\x04")


ANYMOE_FAULTS = {
    r"gate\.safetensors is missing. Train": lambda x: (x / "gate.safetensors").unlink(),
    r"gate\.bin is a pickle": lambda x: pickled(x / "gate.safetensors"),
    r"gate\.safetensors is for 3 experts .* not 2": lambda x: write_gate(x / "gate.safetensors", [0], 3, 64),
    r"gate\.safetensors is for 2 experts beside a base model of width 32": lambda x: write_gate(
        x / "gate.safetensors", [0], 2, 32
    ),
    r"gate\.safetensors has a gate for layer 40": lambda x: write_gate(x / "gate.safetensors", [40], 2, 64),
    r"pytorch_model\.bin in .*expert1 is a pickle": as_pickled_checkpoint,
    r"expert1.adapter_model\.safetensors changes no feed-forward": lambda x: write_adapter(
        x / "expert1", VISION_LAYER, 0
    ),
    r"expert1 has no layers\.0\.feed_forward": lambda x: (shutil.rmtree(x / "expert1"), write_llama(x / "expert1")),
}


@pytest.mark.parametrize("message", ANYMOE_FAULTS)
def test_a_faulty_anymoe_is_refused_with_its_file(tmp_path, tiny_folder, message):
    anymoe = write_anymoe(tmp_path, tiny_folder)
    ANYMOE_FAULTS[message](tmp_path)
    with pytest.raises(ModelError, match=message):
        llm_lfm.load(ModelSpec("mine", str(tiny_folder), anymoe=anymoe))


def test_training_a_gate_and_two_mixtures_at_once_are_refused(tmp_path, tiny_folder):
    mix, xlora = write_anymoe(tmp_path, tiny_folder), write_xlora(tmp_path / "x", linear_shapes(tiny_folder), 64)
    add = ["add", "mine", tiny_folder, "--expert", mix.experts[0], "--expert", mix.experts[1]]
    assert "anymoe.epochs is for training a gate" in command(*add, "--set", "anymoe.epochs", 5, code=1)
    assert "a gate that mistral.rs has trained" in command(*add, code=1)
    assert "moe_gate.1.weight" in command(*add, "--gate", mix.gate, "--set", "anymoe.layers", "[0, 1]", code=1)
    assert "Keep one" in command(*add, "--gate", mix.gate, "--lora", xlora, code=1)
