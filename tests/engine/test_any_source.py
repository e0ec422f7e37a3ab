"""How the roster's settings change a model.

tests/parity compares each kind of source with the library that makes it.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from safetensors.numpy import save_file

import llm_lfm
from lfm_tasks import ContextOverflow, ModelError, RequestError
from llm_lfm import roster
from llm_lfm.engine.convert import gptq, int4
from llm_lfm.engine.preparing import prepare
from llm_lfm.plugin.commands import lfm
from llm_lfm.spec import Adapter, ModelSpec
from support import ask, cli, internals, picture
from support.hub import REVISION, hub
from support.logits import teacher_forced_logits
from support.random_models import edit_json, edit_weights, write_lfm, write_text_lfm

REQUEST = ask(picture(300, 200), "What is this?", temperature=0, max_tokens=8)
LAYER = "model.language_model.layers.0.conv.in_proj"


def command(*arguments, code=0):
    result = CliRunner().invoke(lfm, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def load(folder, **settings):
    return llm_lfm.load(ModelSpec("mine", str(folder), **settings))


def write_adapter(folder, layer=LAYER, **config):
    folder.mkdir(exist_ok=True)
    down, up = (np.random.default_rng(0).normal(0, 0.2, shape).astype(np.float32) for shape in ((2, 64), (192, 2)))
    save_file(
        {f"base_model.model.{layer}.lora_{n}.weight": t for n, t in (("A", down), ("B", up))},
        folder / "adapter_model.safetensors",
    )
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 2, "lora_alpha": 4} | config))
    return 2 * up @ down


def test_a_sharded_text_model_equals_the_vision_models_decoder_and_refuses_pictures(tmp_path, tiny_folder):
    text = llm_lfm.load(write_text_lfm(tmp_path, shards=3), precision="fp32")
    whole = llm_lfm.load(tiny_folder, precision="fp32")
    np.testing.assert_array_equal(text.next_token_logits(ask("Hello")), whole.next_token_logits(ask("Hello")))
    with pytest.raises(RequestError, match="reads only text"):
        text.generate(REQUEST)
    assert "text only" in command("add", "words", tmp_path) and "as expected" in command("check", "words", "--quick")


def test_adapters_are_merged_with_their_weights_and_a_changed_one_is_noticed(tmp_path, tiny_folder):
    update = write_adapter(tmp_path / "a")
    merged = edit_weights(
        write_lfm(tmp_path / "merged"), lambda w: w.update({f"{LAYER}.weight": w[f"{LAYER}.weight"] + 0.75 * update})
    )
    command(
        "add",
        "tuned",
        tiny_folder,
        "--precision",
        "fp32",
        "--lora",
        tmp_path / "a",
        "--lora",
        f"{tmp_path / 'a'}:-0.25",
    )
    tuned = llm_lfm.load("tuned")
    np.testing.assert_allclose(
        tuned.next_token_logits(REQUEST), load(merged, precision="fp32").next_token_logits(REQUEST), atol=1e-4
    )
    write_adapter(tmp_path / "a", lora_alpha=16)
    assert len({tuned.revision, prepare(roster.resolve("tuned"))[1].revision, load(tiny_folder).revision}) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"peft_type": "IA3"}, "IA3.*only LoRA"),
        ({"use_dora": True}, "use_dora.*merge_and_unload"),
        ({"layer": "model.layers.9.q_proj"}, "has no such layer"),
        ({"layer": "model.language_model.layers.0.conv.out_proj"}, "does not fit"),
    ],
)
def test_an_adapter_that_cannot_be_merged_is_refused_by_name(tmp_path, tiny_folder, change, message):
    write_adapter(tmp_path, **change)
    with pytest.raises(ModelError, match=message):
        load(tiny_folder, lora=[Adapter(str(tmp_path))])


def test_pickles_and_broken_gguf_files_are_refused_by_name(tmp_path):
    (tmp_path / "pytorch_model.bin").write_bytes(b"\x80\x04")
    assert "pytorch_model.bin" in command("add", "m", tmp_path, code=1)
    (tmp_path / "m.gguf").write_bytes(b"GGUF\3\0\0\0" + b"\xff" * 40)
    assert "m.gguf is damaged" in command("add", "m", tmp_path / "m.gguf", code=1)


def test_compensation_beats_plain_rounding_on_the_inputs_that_it_was_shown():
    chance = np.random.default_rng(0)
    weight, inputs = (
        chance.normal(size=(32, 128)).astype("f"),
        (chance.normal(size=(900, 128)) @ np.diag(0.95 ** np.arange(128)) @ chance.normal(size=(128, 128))).astype("f"),
    )
    rounded = (gptq.round_with_compensation(weight, inputs.T @ inputs), int4.rounded_to_nearest([weight]))
    ours, plain = (
        np.linalg.norm(inputs @ (((r.levels - 8.0) * r.scales[..., None]).reshape(32, -1) - weight).T) for r in rounded
    )
    assert ours < plain / 2


@pytest.mark.slow
def test_int4_keeps_vision_at_eight_bits_and_follows_the_users_data(tmp_path, tiny_folder):
    (tmp_path / "prompts.txt").write_text("the cat\r\n\r\nthe red dog\r\n", encoding="utf-16")
    picture().to_pil().save(tmp_path / "a.jpg")
    ours, theirs = load(tiny_folder, precision="int4"), load(tiny_folder, precision="int4", calibration=str(tmp_path))
    assert (
        internals(ours).manifest.schemes
        == internals(theirs).manifest.schemes
        == {"vision": "int8-quick", "decoder": "int4"}
    )
    # Every position is judged, because at 4 bits the error at any one of them depends much on chance.
    models = (load(tiny_folder, precision="fp32"), ours, theirs)
    exact, *coarse = (teacher_forced_logits(model, REQUEST) for model in models)
    assert all(0.01 < np.linalg.norm(logits - exact) / np.linalg.norm(exact) < 0.4 for logits in coarse)
    assert not np.array_equal(*coarse)
    requests = [ask(f"Question {number}", temperature=0, max_tokens=20) for number in range(6)]
    assert [result.text for result in ours.generate_many(requests)] == [
        ours.generate(request).text for request in requests
    ]


@pytest.mark.slow
def test_layers_get_their_precision_by_range_or_pattern(tiny_folder):
    rules = {
        "0-1": "int4",
        "feed_forward.w2": "int8-blocks",
        "2.self_attn.k_proj": "fp32",
        "head": "fp32",
        "vision.1": "fp32",
    }
    folder, _ = prepare(ModelSpec("mine", str(tiny_folder), layers=rules))
    nodes = {
        part: onnx.load(folder / f"{part}.onnx", load_external_data=False).graph.node for part in ("decoder", "vision")
    }
    bits = [
        next(a.i for a in node.attribute if a.name == "bits")
        for node in nodes["decoder"]
        if node.op_type == "MatMulNBits"
    ]
    whole = {part: sum(node.op_type == "MatMulIntegerToFloat" for node in own) for part, own in nodes.items()}
    # A decoder's neighbouring layers with one input and one precision are a single product.
    assert (bits.count(4), bits.count(8), whole) == (6, 7, {"decoder": 16, "vision": 8})
    with pytest.raises(ModelError, match="'20-30', which fits no layer"):
        load(tiny_folder, layers={"20-30": "fp32"})


def test_the_rosters_limits_sampling_overrides_and_cache_all_act(tmp_path, tiny_folder, user_folder):
    (user_folder / "lfm").mkdir(parents=True)
    (user_folder / "lfm/chat.jinja").write_text(
        "{% for m in messages %}{% for p in m.content %}"
        "{{ '<image>' if p.type == 'image' else p.text }}{% endfor %}{% endfor %}"
    )
    shutil.copy(tiny_folder / "tokenizer.json", tmp_path)
    edit_json(tmp_path / "tokenizer.json", lambda found: found["model"].update(merges=[], ignore_merges=False))
    roster.roster_path().write_text(
        f"[models.mine]\nsource = '{tiny_folder}'\nchat_template = 'chat.jinja'\n"
        f"tokenizer = '{tmp_path}'\ncache = 'here'\n"
        "max_image_tokens = 16\ncontext_tokens = 64\nsampling = { max_tokens = 3, temperature = 5, seed = 1 }\n"
    )
    mine = llm_lfm.load("mine")
    result = mine.generate(ask(picture(512, 512), "the cat"))
    assert (result.usage.prompt_tokens, result.usage.completion_tokens) == (16 + 2 + 7, 3)
    assert (
        result.text
        == mine.generate(ask(picture(512, 512), "the cat")).text
        != mine.generate(ask(picture(512, 512), "the cat", temperature=0)).text
    )
    assert list((user_folder / "lfm/here").glob("*/decoder.onnx"))
    with pytest.raises(ContextOverflow, match="holds 64"):
        mine.generate(ask("x" * 70))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("xlora = 'a/b'", "X-LoRA's folder under lora"),
        ("anymoe = {}", "anymoe needs experts"),
        ("contxt_tokens = 1", "Did you mean context_tokens"),
        ("sampling = { detail = 'low' }", "Unknown sampling option"),
        ("lora = [{ source = 'a/b', weight = 'x' }]", "An adapter is"),
        ("layers = { '0' = 'int3' }", "int3"),
        ("mmproj = 3", "mmproj must be a string"),
        ("device = 'cuda'", "needs CUDAExecutionProvider.*pip install"),
        ("device = 'tpu'", "Unknown device"),
    ],
)
def test_a_wrong_entry_is_refused_by_name(user_folder, line, message):
    (user_folder / "lfm").mkdir(parents=True)
    roster.roster_path().write_text(f"[models.mine]\nsource = 'a/b'\n{line}\n")
    with pytest.raises(ModelError, match=message):
        llm_lfm.load("mine")


def test_adding_writes_every_kind_of_setting_and_keeps_comments(tmp_path, tiny_folder):
    write_adapter(tmp_path / "a")
    settings = (
        "--lora",
        tmp_path / "a",
        "--layers",
        "0-1",
        "fp32",
        "--layers",
        "*.w2",
        "int8",
        "--set",
        "max_tiles",
        2,
    )
    command("add", "mine", tiny_folder, *settings, "--set", "sampling.top_k", 5)
    path = roster.roster_path()
    path.write_text("# Mine.\n" + path.read_text().replace("top_k = 5", "top_k = 5 # Few."))
    command("add", "mine", "mine", "--set", "sampling.temperature", 0.5)
    assert "# Mine." in path.read_text() and "# Few." in path.read_text()
    wanted = {"lora": [Adapter(str(tmp_path / "a"))], "layers": {"0-1": "fp32", "*.w2": "int8"}, "max_tiles": 2}
    assert roster.resolve("mine") == ModelSpec(
        "mine", str(tiny_folder), sampling={"top_k": 5, "temperature": 0.5}, **wanted
    )


def test_the_graphs_for_gpus_give_the_same_results_on_the_cpu(tiny_folder):
    half, exact = load(tiny_folder, precision="fp16"), load(tiny_folder, precision="fp32")
    assert type(internals(half).decoder).__name__ == "PortableDecoder"
    labels = ["cat", "cat and dog", "cat and the dog"]
    np.testing.assert_allclose(half.next_token_logits(REQUEST), exact.next_token_logits(REQUEST), atol=0.03)
    assert half.score(REQUEST, labels) == pytest.approx(exact.score(REQUEST, labels), abs=0.1)
    assert half.generate(REQUEST).text == exact.generate(REQUEST).text
    assert half.embed("Hello") @ exact.embed("Hello") > 0.9999


def test_an_export_loads_elsewhere_as_it_is_with_its_licence_and_settings(tmp_path, monkeypatch, capsys):
    (write_lfm(tmp_path / "source") / "README.md").write_text("---\nlicense: apache-2.0\n---\n")
    command("add", "mine", tmp_path / "source", "--precision", "fp32", "--set", "max_image_tokens", 16)
    wanted = llm_lfm.load("mine").generate(REQUEST).text
    command("export", "mine", tmp_path / "out")
    assert "not empty" in command("export", "mine", tmp_path / "out", code=1)
    moved = Path(shutil.move(tmp_path / "out", tmp_path / "moved"))
    shutil.rmtree(tmp_path / "source")
    monkeypatch.setenv("LLM_LFM_CACHE", str(tmp_path / "empty"))
    assert llm_lfm.load(moved).generate(REQUEST).text == wanted and not (tmp_path / "empty").exists()
    assert "Apache License" in (moved / "LICENSE").read_text() and "converted" in (moved / "NOTICE").read_text()
    assert str(tmp_path) not in (moved / "manifest.json").read_text()
    assert "already converted" in command("add", "other", moved, "--precision", "int8", code=1)
    (moved / "decoder.data").write_bytes(b"")
    assert "decoder.data is missing or damaged" in command("add", "other", moved, code=1)
    edit_json(moved / "manifest.json", lambda manifest: manifest.update(graphs={"decoder": "../x.onnx"}))
    assert "points outside" in command("add", "other", moved, code=1)


@pytest.mark.slow
def test_models_shows_downloads_and_remove_frees_them(tmp_path, tmp_path_factory, tiny_folder):
    write_adapter(adapter := tmp_path_factory.mktemp("adapter"))
    with hub({"acme/tiny": tiny_folder, "acme/adapter": adapter}) as server:
        env = {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "hub"), "LLM_LFM_CACHE": str(tmp_path / "store")}
        command("add", "mine", "acme/tiny", "--lora", "acme/adapter:0.5")
        assert f"{REVISION}+" in cli.llm("lfm", "pull", "mine", env=env)[0]
    [line] = [line for line in cli.llm("lfm", "models", env=env)[0].splitlines() if line.startswith("mine")]
    assert line.count("MiB") == 2
    cli.llm("lfm", "remove", "mine", env=env)
    assert (
        sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file() and "user" not in path.parts) < 20_000
    )


def test_saving_into_a_roster_with_dotted_keys_keeps_it_whole(tiny_folder, user_folder):
    (user_folder / "lfm").mkdir(parents=True)
    own = f"[models.mine]\nsource = '{tiny_folder}'\nlora = [\n  './a',  # Mine.\n]\n"
    own += "tasks.receipt = { detail = 'auto' }\n"
    roster.roster_path().write_text(own + "layers = { a = 'int8', b = 'fp32' }\n[models.other]\nsource = 'a/b'\n")
    spec = roster.resolve("mine")
    roster.save(
        changed := replace(spec, tasks={**spec.tasks, "tags": {"detail": "low"}}, layers={"b": "fp32", "a": "int8"})
    )
    assert roster.resolve("mine") == changed != replace(changed, layers=spec.layers)
    assert "'./a',  # Mine." in roster.roster_path().read_text()
