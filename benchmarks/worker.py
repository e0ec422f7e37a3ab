"""Run transformers or onnxruntime-genai, and answer the lines of JSON that `contenders.Worker` sends.

Neither is given the grammar. That can only make them faster, because they still write as many tokens as llm-lfm did.
"""

import base64
import io
import json
import os
import sys
import time
from pathlib import Path

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1", "TRANSFORMERS_VERBOSITY": "error"}

import PIL.Image
import transformers

BATCH = 8  # transformers answers only the first batch of a folder, since every batch takes the same time.
TEMPLATE_OPTIONS = {"add_generation_prompt": True, "enable_thinking": False}


class Transformers:
    def __init__(self, model: str, threads: int) -> None:
        import torch

        def seconds(dtype) -> float:
            x, weight = torch.ones(280, 1024, dtype=dtype), torch.ones(4096, 1024, dtype=dtype)
            started = time.perf_counter()
            torch.nn.functional.linear(x, weight)
            return time.perf_counter() - started

        torch.set_num_threads(threads)
        transformers.logging.disable_progress_bar()
        dtype = min((torch.float32, torch.bfloat16), key=lambda dtype: min(seconds(dtype) for _ in range(3)))
        self.name = f"transformers {str(dtype).removeprefix('torch.')}"
        self._processor = transformers.AutoProcessor.from_pretrained(model, padding_side="left")
        self._model = transformers.AutoModelForImageTextToText.from_pretrained(model, dtype=dtype).eval()

    def ask(self, questions: list[dict]) -> list[dict]:
        questions, times = questions[:BATCH], []
        content = [
            *([{"type": "image"}] if questions[0]["picture"] else []),
            {"type": "text", "text": questions[0]["prompt"]},
        ]
        text = self._processor.apply_chat_template([{"role": "user", "content": content}], **TEMPLATE_OPTIONS)
        images = [[PIL.Image.open(io.BytesIO(base64.b64decode(q["picture"])))] for q in questions if q["picture"]]
        inputs = self._processor(
            text=[text] * len(questions), images=images or None, add_special_tokens=False, return_tensors="pt"
        ).to(self._model.dtype)
        tokens = round(sum(question["tokens"] for question in questions) / len(questions))
        clock = [lambda ids, scores: (times.append(time.perf_counter()), scores)[1]]
        self._model.generate(
            **inputs, min_new_tokens=tokens, max_new_tokens=tokens, do_sample=False, logits_processor=clock
        )
        reply = {"prompt_tokens": inputs["input_ids"].shape[1], "new_tokens": tokens}
        return [reply | {"decode_seconds": times[-1] - times[0]}] * len(questions)


class Genai:
    def __init__(self, model: str, threads: int) -> None:
        import onnxruntime_genai

        self._genai = onnxruntime_genai
        config = onnxruntime_genai.Config(model)
        config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
        self._model = onnxruntime_genai.Model(config)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        self.name = f"onnxruntime-genai {Path(model).name.rpartition('-')[2]}"

    def ask(self, questions: list[dict]) -> list[dict]:
        [question, *_] = questions
        if question["picture"]:
            return []
        turns = [{"role": "user", "content": question["prompt"]}]
        prompt = self._tokenizer.apply_chat_template(turns, return_dict=False, **TEMPLATE_OPTIONS)
        settings, length = self._genai.GeneratorParams(self._model), len(prompt) + question["tokens"]
        settings.set_search_options(min_length=length, max_length=length, do_sample=False)
        generator, times = self._genai.Generator(self._model, settings), []
        generator.append_tokens(prompt)
        while not generator.is_done():
            generator.generate_next_token()
            times.append(time.perf_counter())
        return [{"prompt_tokens": len(prompt), "new_tokens": len(times), "decode_seconds": times[-1] - times[0]}]


if __name__ == "__main__":
    kind, model, threads = sys.argv[1:]
    peer = {"transformers": Transformers, "genai": Genai}[kind](model, int(threads))
    print(json.dumps(peer.name), flush=True)
    for line in sys.stdin:
        print(json.dumps(peer.ask(json.loads(line))), flush=True)
