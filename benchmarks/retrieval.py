"""Measure how often a picture and its nearest neighbour have the same label.

python benchmarks/retrieval.py labels.jsonl [MODEL...]
"""

import sys
from pathlib import Path

import numpy as np

import llm_lfm
from lfm_tasks.evaluation.labels import read_cases

if __name__ == "__main__":
    cases = read_cases(Path(sys.argv[1]))
    labels = np.array([case.labels["label"] for case in cases])
    for model in sys.argv[2:] or ["smolvlm"]:
        vectors = np.array([llm_lfm.load(model).embed_image(case.path) for case in cases])
        nearest = (vectors @ vectors.T - 2 * np.eye(len(cases))).argmax(axis=1)
        print(f"{model}: {(labels[nearest] == labels).sum()} of {len(cases)}, with {vectors.shape[1]} numbers each")
