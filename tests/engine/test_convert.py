import numpy as np
import pytest

import llm_lfm
from lfm_tasks import ModelError
from llm_lfm.engine.convert import drift
from support import ask, internals, picture
from support.random_models import edit_json, edit_weights, write_lfm

TEXT = "model.language_model"
TOWER = "model.vision_tower.vision_model"
USUAL_SCHEMES = {"vision": "int8-quick", "decoder": "int8"}


def logits(folder, precision):
    return llm_lfm.load(folder, precision=precision).next_token_logits(ask(picture(), "What is this?"))


def error_of(folder):
    exact = logits(folder, "fp32")
    return np.linalg.norm(logits(folder, "int8") - exact) / np.linalg.norm(exact)


def test_int8_stays_close_to_fp32(tiny_folder, engine):
    assert 0 < error_of(tiny_folder) < 0.08
    assert internals(engine).manifest.schemes == USUAL_SCHEMES


def test_both_tensor_namings_give_one_model(tmp_path, tiny_folder):
    renamed = write_lfm(tmp_path, published_names=False)
    np.testing.assert_array_equal(logits(renamed, "fp32"), logits(tiny_folder, "fp32"))


def test_a_loud_channel_is_balanced_away_at_no_cost(tmp_path, tiny_folder):
    def plant(weights):
        weights[f"{TEXT}.layers.0.operator_norm.weight"][5] *= 4096
        weights[f"{TEXT}.layers.0.conv.in_proj.weight"][:, 5] /= 4096

    folder = edit_weights(write_lfm(tmp_path), plant)
    assert internals(llm_lfm.load(folder)).manifest.schemes == USUAL_SCHEMES
    assert error_of(folder) < 1.5 * error_of(tiny_folder)


def twin_outliers(writers, reader):
    """Plant two equal, huge channels that cancel out. They do not harm fp32, but no rescaling makes them fit 8 bits."""

    def plant(weights):
        for name in (name for name in weights if name.startswith(writers)):
            weights[name][4:6] = weights[name][4] * 300 ** (1 / len(writers))
        weights[f"{reader}.weight"][:, 4] *= 30
        weights[f"{reader}.weight"][:, 5] = -weights[f"{reader}.weight"][:, 4]

    return plant


VISION_MLP, TEXT_MLP = f"{TOWER}.encoder.layers.0.mlp", f"{TEXT}.layers.0.feed_forward"
PLANTED = {
    "vision": twin_outliers((f"{VISION_MLP}.fc1",), f"{VISION_MLP}.fc2"),
    "decoder": twin_outliers((f"{TEXT_MLP}.w1", f"{TEXT_MLP}.w3"), f"{TEXT_MLP}.w2"),
}


@pytest.mark.parametrize("part", PLANTED)
def test_a_part_with_planted_outliers_gets_a_more_exact_scheme(tmp_path, capsys, monkeypatch, part):
    folder = edit_weights(write_lfm(tmp_path / "guarded"), PLANTED[part])
    schemes = internals(llm_lfm.load(folder)).manifest.schemes
    assert [name for name, scheme in schemes.items() if scheme != USUAL_SCHEMES[name]] == [part]
    assert f"the {part} part drifts from fp32 as int8 (" in capsys.readouterr().err
    monkeypatch.setitem(drift.BOUNDS, part, {})
    assert error_of(edit_weights(write_lfm(tmp_path / "unguarded"), PLANTED[part])) > 2 * error_of(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w.pop(f"{TEXT}.layers.2.self_attn.k_layernorm.weight"), "lacks the tensor .*k_layernorm"),
        (lambda w: w.update(extra=np.ones(3, np.float32)), "does not use, such as extra"),
        (lambda w: w.update({f"{TEXT}.embedding_norm.weight": np.ones(3, np.float32)}), r"shape \[3\].*\[64\]"),
        (lambda w: w.update({f"{TEXT}.embedding_norm.weight": np.ones(64, np.int8)}), "stored as I8"),
        (lambda w: w[f"{TEXT}.embedding_norm.weight"].fill(np.nan), "NaN"),
    ],
)
def test_a_wrong_tensor_is_an_error_that_names_it(tmp_path, change, message):
    with pytest.raises(ModelError, match=message):
        llm_lfm.load(edit_weights(write_lfm(tmp_path), change))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda config: config.update(model_type="lfm3_omni"), "type 'lfm3_omni'"),
        (lambda config: config.pop("vision_config"), "lacks the setting 'vision_config'"),
        (lambda config: config.pop("projector_use_layernorm"), "lacks the tensor .*layer_norm"),
        (lambda config: config.update(tie_word_embeddings=False), "lacks the tensor lm_head"),
        (lambda config: config.update(image_token_id=700), "no such control token"),
        (lambda config: config["text_config"]["rope_parameters"].update(rope_type="yarn"), "'yarn'"),
    ],
)
def test_a_wrong_config_is_an_error_that_names_the_setting(tmp_path, change, message):
    edit_json(write_lfm(tmp_path) / "config.json", change)
    with pytest.raises(ModelError, match=message):
        llm_lfm.load(tmp_path)


def test_quirks_of_published_checkpoints_change_nothing(tmp_path, tiny_folder):
    stale = {
        f"model.multi_modal_projector.layer_norm.{kind}": np.full(192, 9, np.float32) for kind in ("weight", "bias")
    }
    folder = write_lfm(tmp_path, processor={"input_data_format": "channels_last", "do_resize": False})
    edit_weights(folder, lambda weights: weights.update(stale))
    edit_json(folder / "config.json", lambda config: config.update(model_type="lfm2-vl"))
    np.testing.assert_array_equal(logits(folder, "fp32"), logits(tiny_folder, "fp32"))


def test_an_output_that_overflows_is_an_error(tmp_path):
    edit_weights(write_lfm(tmp_path), lambda weights: weights[f"{TEXT}.embedding_norm.weight"].fill(3e38))
    with pytest.raises(ModelError, match="NaN or infinity in logits"):
        logits(tmp_path, "fp32")


def test_a_shard_outside_the_folder_is_not_followed(tmp_path):
    folder = write_lfm(tmp_path / "model")
    (folder / "model.safetensors").rename(tmp_path / "outside.safetensors")
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "../outside.safetensors"}}')
    with pytest.raises(ModelError, match="outside its folder"):
        llm_lfm.load(folder)
