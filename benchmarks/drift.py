"""Measure how far a precision is from fp32, as the KL divergence over teacher-forced answers about pictures.

python benchmarks/drift.py PICTURE... [--model smolvlm] [--vision]
"""

import argparse
from pathlib import Path

import bench  # noqa: F401 (it puts the tests' support package on the path)
import numpy as np

import llm_lfm
from lfm_tasks import Image, Message, Request, Sampling
from llm_lfm.engine.prompt import images
from llm_lfm.engine.sampling import log_softmax
from support import internals
from support.logits import teacher_forced_logits

ANSWER_TOKENS = 48
DESCRIBE = "Describe this image in detail."
# Only the first token of their answers is judged, because that is where scoring decides among labels.
QUESTIONS = (DESCRIBE, "What is this?", "What is the main colour? Give a very brief answer.", "Is there an animal?")


def request_for(path: Path, question: str = DESCRIBE) -> Request:
    sampling = Sampling(max_tokens=ANSWER_TOKENS, temperature=0, repetition_penalty=1)
    return Request([Message("user", [Image.open(path), question])], sampling=sampling, detail="low")


def log_probabilities(engine: llm_lfm.OnnxEngine, request: Request, answer: str, top_logits_only: bool) -> np.ndarray:
    """The model's log-probabilities for the next token, at each position of `answer`."""
    following = engine.tokenize(internals(engine).processor.template.answer_prefix + answer)[:-1]
    logits = teacher_forced_logits(engine, request, following, top_logits_only=top_logits_only)
    return log_softmax(logits[-len(following) - 1 :])


def divergence(exact: np.ndarray, other: np.ndarray) -> np.ndarray:
    return (np.exp(exact) * (exact - other)).sum(axis=-1)


def measure(model: str, precision: str, pictures: list[Path], top_logits_only: bool) -> None:
    engines = [llm_lfm.load(model, precision=name) for name in ("fp32", precision)]
    divergences, agreements, firsts = [], [], {question: [] for question in QUESTIONS}
    for path in pictures:
        for question, found in firsts.items():
            logits = (engine.next_token_logits(request_for(path, question)) for engine in engines)
            found.append(divergence(*map(log_softmax, logits)))
        answer = engines[0].generate(request := request_for(path)).text
        theirs, ours = (log_probabilities(engine, request, answer, top_logits_only) for engine in engines)
        divergences += divergence(theirs, ours).tolist()
        agreements += (theirs.argmax(axis=1) == ours.argmax(axis=1)).tolist()
    print(f"mean KL {np.mean(divergences):.4f}, same top token {np.mean(agreements):.1%}, {len(divergences)} tokens")
    print(f"first token's KL {np.mean(list(firsts.values())):.4f}")
    for question, found in firsts.items():
        print(f"  {np.mean(found):.4f} (median {np.median(found):.4f}): {question}")


def vision_errors(model: str, precision: str, pictures: list[Path]) -> np.ndarray:
    """For each picture, the mean and the highest relative error of a token's image features."""
    engines = [llm_lfm.load(model, precision=name) for name in ("fp32", precision)]
    exact, fast = map(internals, engines)
    patch_config, found = exact.processor.family.patch_config, []
    for request in map(request_for, pictures):
        [view] = images.render(exact.processor.prompts.build(request).pictures[0], patch_config)
        theirs, ours = (inner.vision.encode(images.patches(view, patch_config)) for inner in (exact, fast))
        errors = np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)
        found.append((errors.mean(), errors.max()))
    return np.array(found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", nargs="+", type=Path)
    parser.add_argument("--model", default="smolvlm")
    parser.add_argument("--precision", default="int8")
    parser.add_argument("--top-logits-only", action="store_true", help="judge the 4-bit output layer on all tokens")
    parser.add_argument("--vision", action="store_true", help="measure the error of the image features instead")
    arguments = parser.parse_args()
    chosen = (arguments.model, arguments.precision, arguments.pictures)
    if arguments.vision:
        means, worst = vision_errors(*chosen).T
        print(f"mean error {means.mean():.3f}; a picture's worst token: median {np.median(worst):.3f}, ", end="")
        print(f"highest {worst.max():.3f}, over {len(worst)} pictures")
    else:
        measure(*chosen, arguments.top_logits_only)
