"""Rewrites of an exported ONNX graph. A live call is short, so each node's overhead matters as much as its work."""

import onnx_ir as ir
import onnxscript.optimizer
from onnx_ir.passes import common as passes

# The exporter reorders an LSTM's gates with these, which the optimizer folds only for small weights.
LAYOUT_OPERATORS = ("Slice", "Concat", "Unsqueeze")


def optimize_model(model: ir.Model) -> None:
    """Simplify `model` in place, without changing its result by more than rounding."""
    onnxscript.optimizer.fold_constants(model)
    protect_small_constants(model.graph)
    onnxscript.optimizer.optimize_ir(model, should_fold=lambda node: node.op_type in LAYOUT_OPERATORS or None)
    for node in list(model.graph):
        if is_redundant_copy(node):
            node.outputs[0].replace_all_uses_with(get_input(node, 0))
        elif node.op_type == "Add":
            fuse_residual(model.graph, node)
    # The optimizer merges only small constants, which leaves a spectral extractor's STFT in the graph twice.
    passes.DeduplicateHashedInitializersPass()(model)
    passes.CommonSubexpressionEliminationPass()(model)
    passes.RemoveUnusedNodesPass()(model)
    remove_debug_metadata(model.graph)


def get_input(node: ir.Node, index: int) -> ir.Value:
    """Return the required input `index` of `node`."""
    value = node.inputs[index]
    assert value is not None
    return value


def read_constant(value: ir.Value | None) -> list[int] | None:
    """Return the elements of the integer vector `value`, or None if it is not constant."""
    tensor = ir.convenience.get_const_tensor(value) if value else None
    return None if tensor is None else tensor.numpy().tolist()


def has_same_shape(first: ir.Value, second: ir.Value) -> bool:
    """Return whether both values are known to have one shape."""
    return first.shape is not None and not first.shape.has_unknown_dim() and first.shape == second.shape


def is_redundant_copy(node: ir.Node) -> bool:
    """Return whether the consumers of `node` may read its input instead, as around each exported LSTM."""
    output = node.outputs[0]
    if node.op_type not in ("Slice", "Transpose") or output.is_graph_output():
        return False
    source = get_input(node, 0)
    if node.op_type == "Slice":
        has_unit_steps = len(node.inputs) < 5 or set(read_constant(node.inputs[4]) or ()) == {1}
        return has_unit_steps and has_same_shape(source, output)
    if source.shape is None or "perm" not in node.attributes:
        return False
    # A transposition that moves only axes of size 1 keeps the order of the elements.
    axes = [axis for axis in node.attributes["perm"].as_ints() if source.shape[axis] != 1]
    return axes == sorted(axes) and all(
        user.op_type == "Reshape" and index == 0 and 0 not in (read_constant(user.inputs[1]) or [0])
        for user, index in output.uses()
    )


def fuse_residual(graph: ir.Graph, node: ir.Node) -> None:
    """If `node` adds a residual to a `Gemm` without a bias, make the residual that bias."""
    output = node.outputs[0]
    for product, residual in ((get_input(node, index), get_input(node, 1 - index)) for index in range(2)):
        gemm = product.producer()
        if not gemm or gemm.op_type != "Gemm" or any(gemm.inputs[2:]) or len(product.uses()) > 1:
            continue
        if has_same_shape(product, residual) and not output.is_graph_output():
            attributes = {name: value for name, value in gemm.attributes.items() if name != "beta"}
            fused = ir.node("Gemm", [*gemm.inputs[:2], residual], attributes)
            fused.outputs[0].shape, fused.outputs[0].type = output.shape, output.type
            graph.insert_before(node, fused)
            output.replace_all_uses_with(fused.outputs[0])
            return


def protect_small_constants(graph: ir.Graph) -> None:
    """Give shape `[1]` to the `c` of each `x + c`, since the optimizer deletes the sum for a scalar `c <= 1e-8`."""
    for node in list(graph):
        if node.op_type not in ("Add", "Sub") or not any(value and value.shape for value in node.inputs):
            continue
        for index, value in enumerate(node.inputs):
            tensor = ir.convenience.get_const_tensor(value) if value else None
            if tensor is not None and not tensor.shape and 0 < abs(tensor.numpy()) < 1e-6:
                constant = ir.node("Constant", [], {"value": ir.tensor(tensor.numpy().reshape(1))})
                graph.insert_before(node, constant)
                node.replace_input_with(index, constant.outputs[0])


def remove_debug_metadata(graph: ir.Graph) -> None:
    """Remove the exporter's stack traces, which hold paths of the exporting machine."""
    graph.metadata_props.clear()
    for node in graph.all_nodes():
        for item in (node, *node.inputs, *node.outputs):
            if item is not None:
                item.metadata_props.clear()
