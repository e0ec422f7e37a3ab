"""Cut a graph into stages that run one after another, so that only one stage's weights are in memory at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx
from onnx import helper

# Cuts are placed so that they change no result. To be sure of that for `embed_image`, no SigLIP encoder is cut at all.
STAGE_BYTES = 2 * 2**30


@dataclass(frozen=True, slots=True)
class Stage:
    """Consecutive nodes of `model`. `outputs` are the values that a later stage or the model's caller needs."""

    model: onnx.ModelProto
    nodes: Sequence[onnx.NodeProto]
    inputs: Sequence[str]
    outputs: Sequence[str]

    def serialized(self, earlier: Mapping[str, onnx.ValueInfoProto]) -> bytes:
        """Return the stage as a model of its own. `earlier` describes the outputs of the stages before it."""
        whole, used = self.model.graph, {name for node in self.nodes for name in node.input}
        declared = {value.name: value for value in (*whole.input, *whole.output)}
        inputs = [declared.get(name) or earlier[name] for name in self.inputs]
        outputs = [declared.get(name) or helper.make_empty_tensor_value_info(name) for name in self.outputs]
        weights = [weight for weight in whole.initializer if weight.name in used]
        graph = helper.make_graph(self.nodes, whole.name, inputs, outputs, weights)
        model = helper.make_model(graph, opset_imports=self.model.opset_import, ir_version=self.model.ir_version)
        return bytes(model.SerializeToString())


def split(model: onnx.ModelProto) -> list[Stage]:
    """Return stages with about `STAGE_BYTES` of weights each, or more where a single layer is larger."""
    sizes = {weight.name: _stored_bytes(weight) for weight in model.graph.initializer}
    groups: list[list[onnx.NodeProto]] = [[]]
    held = 0
    # The runtime fuses a product with its sum. A cut between the two would change the last bits of the result.
    summands = {name for node in model.graph.node if node.op_type == "Add" for name in node.input}
    unsummed: set[str] = set()
    for node in model.graph.node:
        size = sum(sizes.get(name, 0) for name in node.input)
        if size and held and not unsummed and held + size > STAGE_BYTES:
            groups.append([])
            held = 0
        groups[-1].append(node)
        held += size
        unsummed.difference_update(node.input)
        unsummed.update(summands.intersection(node.output) if node.op_type == "MatMul" else ())
    stages: list[Stage] = []
    needed = {value.name for value in model.graph.output}
    for nodes in reversed(groups):
        made = {name for node in nodes for name in node.output}
        inputs = {name for node in nodes for name in node.input if name} - made - sizes.keys()
        stages.insert(0, Stage(model, nodes, sorted(inputs), sorted(made & needed)))
        needed |= inputs
    return stages


def _stored_bytes(weight: onnx.TensorProto) -> int:
    return next((int(entry.value) for entry in weight.external_data if entry.key == "length"), 0)
