"""Compare the engine with transformers. These tests run in their own environment, the only one that has torch."""

import numpy as np
import pytest
import torch
import transformers

from lfm_tasks import Image
from llm_lfm.engine.graphs.decoder.base import StepInput
from llm_lfm.engine.prompt import images
from support import ask, internals


class Reference:
    def __init__(self, folder):
        self.processor = transformers.AutoProcessor.from_pretrained(folder)
        self.model, report = transformers.AutoModelForImageTextToText.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True
        )
        assert not report["missing_keys"] and not report["unexpected_keys"]

    def inputs(self, pictures, text):
        content = [*({"type": "image", "image": picture} for picture in pictures), {"type": "text", "text": text}]
        return self.conversation([{"role": "user", "content": content}])

    def conversation(self, messages):
        return self.processor.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
        )

    @torch.no_grad()
    def features(self, inputs):
        names = ("pixel_values", "pixel_attention_mask", "spatial_shapes", "image_grid_thw")
        found = self.model.get_image_features(**{name: inputs[name] for name in names if name in inputs}).pooler_output
        return torch.cat([part.reshape(-1, part.shape[-1]) for part in found]).numpy()

    @torch.no_grad()
    def forward(self, inputs, following=()):
        """Logits and final hidden states at the prompt's end, and after each following token."""
        tokens = torch.cat([inputs["input_ids"], torch.tensor([list(following)], dtype=torch.long)], dim=1)
        arguments = dict(inputs) | {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
        hidden = self.model.model(**arguments).last_hidden_state[0, -len(following) - 1 :]
        return self.model.lm_head(hidden).numpy(), hidden.numpy()

    def views(self, inputs):
        """Each view's patches as [rows, columns, values]."""
        if "spatial_shapes" in inputs:
            pairs = zip(inputs["pixel_values"], inputs["spatial_shapes"].tolist(), strict=True)
            return [pixels[: rows * columns].reshape(rows, columns, -1).numpy() for pixels, (rows, columns) in pairs]
        if "image_grid_thw" in inputs:
            grids = inputs["image_grid_thw"]
            pairs = zip(inputs["pixel_values"].split(grids.prod(1).tolist()), grids.tolist(), strict=True)
            return [self._in_row_order(pixels, rows, columns) for pixels, (_, rows, columns) in pairs]
        tiles = inputs["pixel_values"][0].reshape(-1, 3, 32, 16, 32, 16).permute(0, 2, 4, 3, 5, 1)
        return list(tiles.reshape(-1, 32, 32, 768).numpy())

    def _in_row_order(self, pixels, rows, columns):
        """LFM3-VL's processor groups the patches by token, and repeats each of them for every frame."""
        merge, frames = self.processor.image_processor.merge_size, self.processor.image_processor.temporal_patch_size
        blocks = pixels.reshape(rows // merge, columns // merge, merge, merge, 3, frames, -1)
        assert (blocks == blocks[..., :1, :]).all()
        return blocks[..., 0, :].permute(0, 2, 1, 3, 5, 4).reshape(rows, columns, -1).numpy()


class Ours:
    """Runs the same stages as `Reference`, using the internals of llm-lfm's engine."""

    def __init__(self, engine):
        self.engine = engine
        self.parts = internals(engine)

    def prompt(self, pictures, text):
        return self.parts.processor.prompts.build(ask(*map(Image.open, pictures), text, detail="high"))

    def views(self, prompt):
        patch_config = self.parts.processor.family.patch_config
        return [
            images.patches(view, patch_config)
            for picture in prompt.pictures
            for view in images.render(picture, patch_config)
        ]

    def features(self, views):
        return np.concatenate([self.parts.vision.encode(view) for view in views])

    def forward(self, prompt, features, following):
        decoder = self.parts.decoder
        embeddings = decoder.embed(prompt.tokens)
        embeddings[prompt.tokens == self.parts.processor.family.image_token_id] = features
        state = decoder.new_state(len(embeddings))
        try:
            outputs = decoder.step([StepInput(state, embeddings, [len(embeddings) - 1], wants_hidden=True)])
            for token in following:
                outputs += decoder.step([StepInput(state, decoder.embed([token]), [0], wants_hidden=True)])
        finally:
            state.close()
        return np.concatenate([r.logits for r in outputs]), np.concatenate([r.hidden for r in outputs])


@pytest.fixture(scope="session")
def pair():
    """A function that loads one model folder in both llm-lfm and transformers."""
    import llm_lfm

    return lambda folder, ours=None: (Ours(llm_lfm.load(ours or folder, precision="fp32")), Reference(folder))


@pytest.fixture(scope="session")
def assert_parity():
    def check(ours, reference, pictures, text="What is in this picture?", pixel_levels=2):
        inputs, prompt = reference.inputs(pictures, text), ours.prompt(pictures, text)
        assert prompt.tokens.tolist() == inputs["input_ids"][0].tolist()
        their_views = reference.views(inputs)
        for mine, theirs in zip(ours.views(prompt), their_views, strict=True):
            levels = np.abs(mine - theirs) * 127.5
            assert levels.max() <= pixel_levels + 0.01 and levels.mean() < 0.25
        features, expected = ours.features(their_views), reference.features(inputs)
        np.testing.assert_allclose(features, expected, atol=2e-4 * np.abs(expected).max())
        following = [600, 601, 700, 650, 620]
        for mine, theirs in zip(
            ours.forward(prompt, features, following), reference.forward(inputs, following), strict=True
        ):
            np.testing.assert_allclose(mine, theirs, atol=1e-3)

    return check
