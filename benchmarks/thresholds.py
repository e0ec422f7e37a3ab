"""Simulate `llm lfm eval --max-error 0.05` on jobs whose true error rates are known. It needs no model.

python benchmarks/thresholds.py
"""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from lfm_tasks.evaluation.error_bound import certify
from support.error_curves import CURVES, naive_threshold

LIMIT, SAMPLES, SIZES = 0.05, 4000, (50, 100, 200, 500)


def main():
    chance = np.random.default_rng(0)
    print("Job | best share | share accepted with", SIZES, "labels | most often broken | naive, most often broken")
    for name, curve in CURVES.items():
        shares, broken, naive = [], [], []
        for size in SIZES:
            samples = [curve.draw(size, chance) for _ in range(SAMPLES)]
            found = [cut.confidence for sample in samples if (cut := certify(sample, LIMIT))]
            guessed = list(filter(None, (naive_threshold(sample, LIMIT) for sample in samples)))
            shares.append(f"{curve.accepted(found).sum() / SAMPLES:.0%}")
            broken.append((curve.error_rate(found) > LIMIT).sum() / SAMPLES)
            naive.append((curve.error_rate(guessed) > LIMIT).sum() / SAMPLES)
        print(name, f"{curve.best_share(LIMIT):.0%}", *shares, f"{max(broken):.1%}", f"{max(naive):.0%}", sep=" | ")

    curve = CURVES["just over 5% everywhere"]
    samples = [curve.draw(500, chance) for _ in range(SAMPLES)]
    passed = sum(any(certify(sample[:size], LIMIT) for size in range(50, 501, 50)) for sample in samples)
    print(f"Asking after every 50 labels, up to 500, breaks the promise in {passed / SAMPLES:.0%} of the worst case.")


if __name__ == "__main__":
    main()
