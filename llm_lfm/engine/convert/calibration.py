"""Measure the inputs of a decoder's layers for GPTQ, on prompts that are each followed by the model's own answer."""

import json
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from lfm_tasks import Image, ImageError, Message, ModelError, Request, Sampling, open_pages
from lfm_tasks.background import forks_postponed
from lfm_tasks.errors import first_line
from lfm_tasks.media.readers import ENDINGS, RAW_ENDINGS
from lfm_tasks.text_files import read_text

from .. import drawings
from ..arrays import Floats
from ..graphs.cpu_count import usable_cores
from ..graphs.decoder.base import StepInput
from ..graphs.decoder.converted import ConvertedDecoder
from ..graphs.decoder.files import DecoderConfig
from ..graphs.loader import DECODER_FILE, VISION_FILE
from ..graphs.runtime import Session
from ..graphs.vision import ConvertedVision
from ..processor import Processor
from ..prompt import images
from ..sampling import Sampler
from .layers import INPUT_PREFIX
from .recording import RecordingSession

PROMPTS = 64
PICTURES = 16
ANSWER_TOKENS = 96
LONGEST_PROMPT_TOKENS = 1024
PICTURE_QUESTIONS = (
    "Describe this image in detail.",
    "What is going on here?",
    "Read all the text in this picture.",
    "List the objects that you see, with their colours, as JSON.",
)
TEXT_QUESTIONS = (
    "Describe a photo of {}.",
    "Write a caption and five tags for a picture of {}.",
    "Explain three facts about {} to a child.",
    "Give a JSON object with the name, size, colour and price of {}.",
    "Write a short story about {}.",
)
SUBJECTS = (
    "a dog on a beach", "an old bicycle", "a plate of noodles", "a mountain lake", "a crowded station", "two cats",
    "a shop receipt", "a bird on a branch", "a kitchen table", "a football match", "a red car", "a sales chart",
    "a woman reading", "a flower market", "a laptop screen", "a harbour at night", "a wooden chair",
)  # fmt: skip
PromptParts = Sequence[str | Image]
EncodedPrompt = tuple[list[int], Floats | None]  # Its tokens, and its picture's features if it has one.


def prompts_for(processor: Processor, source: str | None) -> list[PromptParts]:
    """Return the user's prompts, topped up with built-in ones: calibrating on too few tokens is worse than on none."""
    own = list(islice(_read_prompts(Path(source), processor.family.has_vision), PROMPTS)) if source else []
    if source and not own:
        raise ModelError(f"{source} holds nothing to calibrate on. Give pictures, or a .txt or .jsonl file of prompts.")
    if processor.family.has_vision:
        missing = max(0, PICTURES - sum(len(parts) > 1 for parts in own))
        own += [[Image.open(drawings.scene(seed)), PICTURE_QUESTIONS[seed % 4]] for seed in range(missing)]
    pairs = zip(cycle(TEXT_QUESTIONS), cycle(SUBJECTS), strict=False)
    return own + [[question.format(subject)] for question, subject in islice(pairs, max(0, PROMPTS - len(own)))]


def _read_prompts(source: Path, has_vision: bool) -> Iterator[PromptParts]:
    if not source.exists():
        raise ModelError(f"The calibration data {source} does not exist. Restore it, or remove the setting.")
    questions = cycle(PICTURE_QUESTIONS)
    for path in sorted(source.rglob("*")) if source.is_dir() else [source]:
        try:
            if path.suffix.lower() in ENDINGS - RAW_ENDINGS and has_vision and not path.name.startswith("."):
                yield [open_pages(path)[0], next(questions)]
            elif path.suffix.lower() in (".txt", ".jsonl") and not path.name.startswith("._"):
                for line in filter(str.strip, read_text(path).split("\n")):
                    row = json.loads(line) if path.suffix.lower() == ".jsonl" else {"prompt": line.strip()}
                    if "file" in row:
                        picture = open_pages(path.parent / row["file"].replace("\\", "/"))[0]
                        yield [picture, str(row.get("prompt") or next(questions))]
                    else:
                        yield [str(row["prompt"])]
        except ImageError:
            raise
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise ModelError(
                f"Cannot read the calibration data {path}: {first_line(repr(error))}. "
                'Write a prompt on each line, or in .jsonl as {"prompt": "...", "file": "a.jpg"}.'
            ) from None


def covariances(processor: Processor, folder: Path, prompts: Sequence[PromptParts], scratch: Path) -> dict[str, Floats]:
    """Measure each layer's input covariance in `folder`'s fp32 decoder. The large results are mapped from `scratch`."""
    texts = _with_answers(processor, folder, _encode(processor, folder, prompts))
    session = RecordingSession(folder / DECODER_FILE, INPUT_PREFIX)
    decoder = ConvertedDecoder(session, processor.family, folder, DecoderConfig.read(folder))
    sums: dict[str, Floats] = {}
    pending: dict[str, list[Floats]] = {}
    for number, embeddings in enumerate(texts, 1):
        state = decoder.new_state(len(embeddings))
        decoder.step([StepInput(state, embeddings, range(len(embeddings)))])
        state.close()
        for name, rows in session.recorded.items():  # Normalise each token, or a few large ones would dominate.
            pending.setdefault(name, []).append(rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-20))
        if number == len(texts) or sum(map(len, next(iter(pending.values())))) > 1024:
            for name in list(pending):
                rows = np.concatenate(pending.pop(name))
                if name not in sums:
                    sums[name] = np.memmap(scratch / str(len(sums)), np.float32, "w+", shape=(rows.shape[1],) * 2)
                with forks_postponed():
                    sums[name] += rows.T @ rows
    return sums


def _encode(processor: Processor, folder: Path, prompts: Sequence[PromptParts]) -> list[EncodedPrompt]:
    family, encoded = processor.family, []
    vision = ConvertedVision(Session(folder / VISION_FILE, usable_cores()), family) if family.has_vision else None
    for parts in prompts:
        prompt = processor.prompts.build(Request([Message("user", parts)], detail="low"))
        features = None
        if vision and prompt.pictures:
            pixels = images.render(prompt.pictures[0], family.patch_config)[0]
            features = vision.encode(images.patches(pixels, family.patch_config))
        encoded.append((prompt.tokens.tolist()[: LONGEST_PROMPT_TOKENS + prompt.image_tokens], features))
    return encoded


def _with_answers(processor: Processor, folder: Path, prompts: Sequence[EncodedPrompt]) -> list[Floats]:
    """Return the embeddings of each prompt, followed by those of a sampled answer."""
    session = Session(folder / DECODER_FILE, usable_cores())
    decoder = ConvertedDecoder(session, processor.family, folder, DecoderConfig.read(folder))
    sampler = Sampler(Sampling(temperature=0.8, top_k=50, seed=0), [])
    texts: list[Floats] = []
    banned = list(processor.tokenizer.control.values())  # No answer may end early, so that there are enough tokens.
    for start in range(0, len(prompts), decoder.max_batch):
        batch: list[list[Floats]] = []
        for tokens, features in prompts[start : start + decoder.max_batch]:
            embeddings = decoder.embed(tokens)
            if features is not None:
                embeddings[np.equal(tokens, processor.family.image_token_id)] = features
            batch.append([embeddings])
        states = [decoder.new_state(len(pieces[0]) + ANSWER_TOKENS) for pieces in batch]
        for _ in range(ANSWER_TOKENS):
            inputs = [
                StepInput(state, pieces[-1], [len(pieces[-1]) - 1]) for state, pieces in zip(states, batch, strict=True)
            ]
            for pieces, output in zip(batch, decoder.step(inputs), strict=True):
                output.logits[0, banned] = -np.inf
                pieces.append(decoder.embed([sampler.pick(output.logits[0, : processor.tokenizer.size])]))
        texts += map(np.concatenate, batch)
        for state in states:
            state.close()
    return texts
