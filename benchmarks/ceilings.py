"""Measure this machine's peak arithmetic and memory speeds, and count the work that a model needs."""

import math
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import safetensors

from llm_lfm.engine.convert.graph import Graph
from llm_lfm.engine.graphs.runtime import Session

PATCHES = 1024  # The number of patches in a 512 px view.


def _quickest(work: Callable[[], object]) -> float:
    seconds = []
    for _ in range(9):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def int8_operations_per_second(threads: int, side: int = 2048) -> float:
    """Time one large matrix product in ONNX Runtime's int8 kernel, in a graph that has no other node."""
    with tempfile.TemporaryDirectory() as folder:
        with Graph(path := Path(folder) / "product.onnx") as graph:
            one, weight = graph.constant(np.array(1, np.float32)), graph.constant(np.ones((side, side), np.int8))
            x = graph.input("x", np.uint8, side, side)
            graph.output("y", graph.op("com.microsoft:MatMulIntegerToFloat", x, weight, one, one), side, side)
        session, inputs = Session(path, threads), {"x": np.ones((side, side), np.uint8)}
        return 2 * side**3 / _quickest(lambda: session.run(["y"], inputs))


def bytes_per_second(threads: int) -> float:
    """Measure the memory bandwidth. Each thread reads its share of 1 GiB."""
    shares = np.array_split(np.ones(2**30, np.uint8), threads)
    with ThreadPoolExecutor(threads) as pool:
        return 2**30 / _quickest(lambda: list(pool.map(np.max, shares)))


def first_token_operations(model: Path, views: int, prompt_tokens: int) -> float:
    """Count the operations in the layers' matrix products, for 512 px views and their prompt. Attention is left out."""
    with safetensors.safe_open(model / "model.safetensors", "numpy") as file:
        shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118 (not a dict)
    matrices = {name: math.prod(shape) for name, shape in shapes.items() if ".layers." in name and len(shape) == 2}
    return sum(2 * size * (views * PATCHES if "vision" in name else prompt_tokens) for name, size in matrices.items())


def step_bytes(converted: Path) -> int:
    """Count the bytes of weights that a free-text step reads.

    That is every matrix except the 8-bit output layer, which is the last int8 product in the graph.
    """
    graph = onnx.load(converted / "decoder.onnx", load_external_data=False).graph
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
    int8, int4 = (
        [sizes[node.input[1]] for node in graph.node if node.op_type == kind]
        for kind in ("MatMulIntegerToFloat", "MatMulNBits")
    )
    return sum(int8[:-1]) + sum(int4)
