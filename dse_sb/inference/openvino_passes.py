"""Rewrites of a graph that make OpenVINO's short calls faster."""

import math
from typing import Any

import numpy as np

# Beyond this, the operator's one product for all steps gains more than its tanh loses.
MAX_UNROLLED_STEP_COUNT = 2


def pack_state(openvino: Any, model: Any) -> Any:
    """Return `model` with all state tensors as one vector, since each input and output costs a call 2 microseconds."""
    operators, (values, *state), (enhanced, *next_state) = openvino.opset13, model.get_parameters(), model.get_results()
    if not state:
        return model
    sizes = [math.prod(tensor.shape) for tensor in state]
    packed = operators.parameter([sum(sizes)], np.float32)
    for tensor, part in zip(state, operators.variadic_split(packed, 0, sizes).outputs(), strict=True):
        tensor.output(0).replace(operators.reshape(part, np.array(list(tensor.shape), np.int64), False).output(0))
    parts = [
        operators.reshape(result.input_value(0), [size], False) for result, size in zip(next_state, sizes, strict=True)
    ]
    return openvino.Model([enhanced.input_value(0), operators.concat(parts, 0).output(0)], [values, packed])


def build_tanh(operators: Any, values: Any) -> Any:
    """Return the node `2 * sigmoid(2 * values) - 1`."""
    two = np.float32(2)
    return operators.subtract(
        operators.multiply(operators.sigmoid(operators.multiply(values, two)), two), np.float32(1)
    )


def unroll_lstms(operators: Any, model: Any) -> None:
    """Replace each forward LSTM of `model` that has few steps by products and sigmoids of the opset `operators`.

    On AVX2, OpenVINO's operator spends 40 % of its time on a table-based tanh.
    """
    for node in model.get_ordered_ops():
        if node.get_type_name() != "LSTMSequence":
            continue
        inputs, hidden, cell, _, *parameters = node.input_values()
        attributes, length = node.get_attributes(), inputs.get_partial_shape()[1]
        is_plain = attributes["activations"] == ["sigmoid", "tanh", "tanh"] and not attributes["clip"]
        is_short = length.is_static and length.get_length() <= MAX_UNROLLED_STEP_COUNT
        if not (is_plain and is_short and attributes["direction"] == "forward"):
            continue
        weights, recurrent_weights, bias = (operators.squeeze(value, 0) for value in parameters)
        # The operator is batch-major, and the transpositions cancel those of the ONNX importer.
        inputs, hidden, cell = (operators.transpose(value, [1, 0, 2]) for value in (inputs, hidden, cell))
        projected, steps = operators.matmul(inputs, weights, False, True) + bias, []
        for step in operators.split(projected, 0, length.get_length()).outputs():
            gates = operators.add(operators.matmul(hidden, recurrent_weights, False, True), step)
            forget_gate, input_gate, candidate, output_gate = operators.split(gates, 2, 4).outputs()
            update = operators.sigmoid(input_gate) * build_tanh(operators, candidate)
            cell = operators.sigmoid(forget_gate) * cell + update
            hidden = operators.sigmoid(output_gate) * build_tanh(operators, cell)
            steps.append(hidden)
        sequence, *state = (
            operators.transpose(value, [1, 0, 2]) for value in (operators.concat(steps, 0), hidden, cell)
        )
        for old, new in zip(node.outputs(), [operators.unsqueeze(sequence, 1), *state], strict=True):
            old.replace(new.output(0))
