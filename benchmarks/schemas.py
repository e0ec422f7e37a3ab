"""Count how many JSON Schemas in a set get a valid answer, as judged by the unmodified jsonschema package.

python benchmarks/schemas.py schemas.jsonl      (one {"id": ..., "schema": ...} per line)
"""

import argparse
import json
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import bench
import jsonschema

import llm_lfm
from lfm_tasks import Image, JsonTask, TaskError, TaskWarning, run


def outcome(engine: llm_lfm.OnnxEngine, picture: Image, case: dict, max_tokens: int) -> str:
    schema = case["schema"]
    try:
        found = run(
            JsonTask("Describe this picture.", schema), engine, picture, max_tokens=max_tokens, on_length="close"
        )
    except TaskError as error:
        print(f"{case['id']}: {type(error).__name__}: {error}")
        return "a clear error"
    judge = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    if not judge(schema).is_valid(found.value):
        print(f"{case['id']}: INVALID: {found.result.text}")
        return "invalid"
    return "valid, closed early" if found.result.closed else "valid"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("schemas", type=Path)
    parser.add_argument("--model", default="smolvlm")
    parser.add_argument("--max-tokens", type=int, default=128)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", TaskWarning)
    engine, picture = llm_lfm.load(arguments.model), Image.open(bench.photo(512, 512))
    cases = [json.loads(line) for line in arguments.schemas.read_text(encoding="utf-8").splitlines()]
    with ThreadPoolExecutor(16) as pool:
        counts = Counter(pool.map(lambda case: outcome(engine, picture, case, arguments.max_tokens), cases))
    for name in ("valid", "valid, closed early", "a clear error", "invalid"):
        print(f"{name}: {counts[name]} of {len(cases)}")
