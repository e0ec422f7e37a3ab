"""Write a release's fixtures.

Run it with that release installed, on a folder that already holds own_tasks.py and template.yaml:

PYTHONPATH=tests python tests/released/write_fixtures.py tests/released/COMMIT
"""

import json
import os
import shutil
import sys
from pathlib import Path
from urllib.parse import urlsplit

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from support import noise, released
from support.cli import llm
from support.hub import hub
from support.random_models import Sizes, write_lfm

HOME = Path(urlsplit(released.PICTURES_URI).path).parent
SMALLEST = Sizes(width=32, inner=32, layers="cAc", heads=2, key_value_heads=1, vocabulary=928, vision_width=16,
                 vision_inner=16, vision_layers=1, vision_heads=1, projector=32)  # fmt: skip
# These entries use every key of the roster that the commands below do not write.
TYPED_ENTRIES = """
# A comment of the user's own.
[models.shipped]
source = "../../export"

[models.merged]
source = "LiquidAI/LFM2.5-VL-450M"
revision = "main"
precision = "int4"
layers = { "0-1" = "int8", "feed_forward.w2" = "int8" }
lora = ["owner/receipts", { source = "./adapters/german", weight = 0.5 }]
calibration = "./samples"
tokenizer = "./tokenizer.json"
chat_template = "./template.jinja"
cache = "./converted"

[models.gguf]
source = "LiquidAI/LFM2.5-VL-450M-GGUF"
file = "model-Q8_0.gguf"
mmproj = "mmproj-F16.gguf"
text_only = true

[models."lfm-vl-onnx"]
variant = "q4f16"
vision_variant = "fp16"
device = "cuda:1"
"""


def write_pictures():
    Path("pictures").mkdir()
    noise(seed=1).save("pictures/a.png")
    noise(seed=1).point(lambda level: level + 1).save("pictures/a_similar.png")
    noise(seed=2).save("pictures/café; 日本.jpg")
    shutil.copy("pictures/a.png", "pictures/copy.png")
    noise(seed=3).save("pictures/scan.pdf", save_all=True, append_images=[noise(seed=4)])
    Path("pictures/broken.jpg").write_text("This is not a picture.")
    for path in Path("pictures").iterdir():
        os.utime(path, ns=(released.MTIME_NS,) * 2)


def write_models():
    checkpoint = write_lfm(Path("checkpoint"), SMALLEST)
    (checkpoint / "README.md").write_text("---\nlicense: apache-2.0\n---\n")
    with hub({"fixtures/tiny-lfm": checkpoint}) as server:
        online = {"HF_ENDPOINT": server.url, "HF_HOME": str(HOME / "hub"), "NO_PROXY": "127.0.0.1"}
        settings = {"sampling.top_k": 5, "max_tiles": 4, "max_image_tokens": 900, "context_tokens": 4096}
        settings |= {"strategy": "fields", "detail": "low", "tasks.receipt.detail": "high"}
        flags = [word for setting in settings.items() for word in ("--set", *setting)]
        llm("lfm", "add", "stored", "fixtures/tiny-lfm", *flags)
        llm("lfm", "pull", "stored", env=online)
    llm("lfm", "export", "stored", "export")
    with Path("user/lfm/models.toml").open("a", encoding="utf-8") as roster:
        roster.write(TYPED_ENTRIES)
    for path in ("checkpoint", "hub"):
        shutil.rmtree(path)


def model_outputs():
    import llm_lfm
    from lfm_tasks import Image, Message, Request

    engine = llm_lfm.load("stored")
    request = Request([Message("user", [Image.open("pictures/a.png"), "What is this?"])])
    arrays = {"logits": engine.next_token_logits(request), "embed_image": engine.embed_image("pictures/a.png")}
    return {name: [round(value, 4) for value in array.tolist()] for name, array in arrays.items()}


def main(target):
    from lfm_tasks import read_results

    shutil.copytree(target, HOME)
    os.chdir(HOME)
    os.environ |= {"LLM_USER_PATH": str(HOME / "user"), "LLM_LFM_CACHE": str(HOME / "store")}
    interface = {"names": released.public_names(), "errors": released.error_bases(), "commands": released.commands()}
    interface["registered"] = released.registered_names()
    write_pictures()
    write_models()
    for name in ("results.jsonl", "results.csv", "results.db"):
        llm("lfm", "run", *released.RUN, "--out", name, "--concurrency", 1, code=1)
    interface["log"] = list(json.loads(log_of_one_answer())[0]["response_json"])
    samples = released.sample_objects().items()
    interface["attributes"] = {name: [key for key in vars(one) if key[0] != "_"] for name, one in samples}
    rows = {name: list(read_results(name)) for name in ("results.jsonl", "results.csv", "results.db")}
    files = {"interface": interface, "job_hashes": released.job_hashes(), "outputs": model_outputs(), "rows": rows}
    for name, content in files.items():
        text = json.dumps(content, indent=None if name in ("outputs", "rows") else 1, ensure_ascii=False)
        Path(f"{name}.json").write_text(text + "\n", encoding="utf-8")
    scratch = shutil.ignore_patterns("*.lock", "*.downloads", "logs.db*", "__pycache__")
    shutil.copytree(HOME, target, dirs_exist_ok=True, ignore=scratch)
    shutil.rmtree(HOME)


def log_of_one_answer():
    llm("-m", "shipped", "Hi", "-o", "choices", "a,b", "-o", "logprobs", "true")
    return llm("logs", "--json")[0]


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
