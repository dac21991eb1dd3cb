"""Rewrites of an int8 graph that leave its outputs unchanged, and that ONNX Runtime runs faster.

ONNX Runtime keeps int8 maps with the channels last, so it cancels the transposes that these add.
"""

from typing import Any

import numpy as np
import onnx
from numpy import ndarray
from onnx import NodeProto, numpy_helper

FOLDED_PIXEL_COUNT = 4
"""This many adjacent RGB pixels become the channels of one column."""
_TO_CHANNELS_LAST, _TO_CHANNELS_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


def unshare_constants(graph: onnx.GraphProto) -> None:
    """Give each layer its own weights. The exporter merges equal ones, such as untrained biases."""
    editor, names = _GraphEditor(graph), {tensor.name for tensor in graph.initializer}
    for node in [n for n in graph.node if n.op_type == "Identity" and n.input[0] in names]:
        value = editor.get_constant(node.input[0])
        graph.initializer.append(numpy_helper.from_array(value, node.output[0]))
        graph.node.remove(node)


def fold_input_convolutions(graph: onnx.GraphProto) -> None:
    """Make each convolution of an RGB input read 12 channels, for which there is a fast kernel.

    The reshapes copy nothing. An input's width must be a multiple of `FOLDED_PIXEL_COUNT`.
    """
    editor = _GraphEditor(graph)
    for tensor in graph.input:
        transpose = editor.find_consumer(tensor.name, "Transpose")
        convolution = editor.find_consumer(tensor.name, "Conv")
        weight, bias = (editor.find_producer(name) for name in convolution.input[1:])
        attributes = {attribute.name: attribute.ints for attribute in convolution.attribute}
        stride, padding = attributes["strides"][1], attributes["pads"][1]
        kernel = editor.get_constant(weight.input[0])
        folded, left, right = fold_kernel(kernel, stride, padding)
        editor.set_constant(weight.input[0], folded)
        for name in (*weight.input[1:], *bias.input):
            editor.set_constant(name, np.resize(editor.get_constant(name), len(folded)))
        attributes["kernel_shape"][1], attributes["strides"][1] = folded.shape[3], 1
        attributes["pads"][1], attributes["pads"][3] = left, right
        transpose.input[0] = editor.add_reshape(transpose, tensor.name, [0, 0, -1, folded.shape[1]])
        if len(folded) > len(kernel):
            dequantize = editor.find_consumer(convolution.output[0], "DequantizeLinear")
            name = editor.add_node(
                dequantize, "Transpose", dequantize.input[0], perm=_TO_CHANNELS_LAST
            )
            name = editor.add_reshape(dequantize, name, [0, 0, -1, len(kernel)])
            dequantize.input[0] = editor.add_node(
                dequantize, "Transpose", name, perm=_TO_CHANNELS_FIRST
            )


def fold_kernel(kernel: ndarray, stride: int, padding: int) -> tuple[ndarray, int, int]:
    """Return the kernel for a folded input, and its left and right padding in folded columns.

    Args:
        kernel: (outputs, channels, rows, columns). The result has one copy of the outputs for each
            output column that a folded column contains.
        stride: The horizontal stride, a divisor of `FOLDED_PIXEL_COUNT`.
        padding: On each side, in pixels.
    """
    output_count, channel_count, row_count, column_count = kernel.shape
    left = -(-padding // FOLDED_PIXEL_COUNT)
    starts = np.arange(0, FOLDED_PIXEL_COUNT, stride) + left * FOLDED_PIXEL_COUNT - padding
    width = -(-(int(starts[-1]) + column_count) // FOLDED_PIXEL_COUNT)
    shifted = np.zeros((len(starts), *kernel.shape[:3], width * FOLDED_PIXEL_COUNT), kernel.dtype)
    for copy, start in zip(shifted, starts, strict=True):
        copy[..., start : start + column_count] = kernel
    folded = shifted.reshape(-1, channel_count, row_count, width, FOLDED_PIXEL_COUNT)
    folded = folded.transpose(0, 4, 1, 2, 3)
    return folded.reshape(len(starts) * output_count, -1, row_count, width), left, width - 1 - left


def replace_upsampling(graph: onnx.GraphProto) -> None:
    """Replace each 2× nearest-neighbor Resize, which copies single bytes, with block copies."""
    editor = _GraphEditor(graph)
    for resize in [node for node in graph.node if node.op_type == "Resize"]:
        dequantize = editor.find_producer(resize.input[0])
        quantize = editor.find_consumer(resize.output[0], "QuantizeLinear")
        name = editor.add_node(quantize, "Transpose", dequantize.input[0], perm=_TO_CHANNELS_LAST)
        shape = editor.add_node(quantize, "Shape", name)
        shape = editor.add_node(quantize, "Mul", shape, editor.add_constant([1, 2, 2, 1]))
        name = editor.add_node(quantize, "Concat", name, name, axis=3)
        name = editor.add_node(quantize, "Concat", name, name, axis=2)
        name = editor.add_node(quantize, "Reshape", name, shape)
        name = editor.add_node(quantize, "Transpose", name, perm=_TO_CHANNELS_FIRST)
        # The quantizer gives a Resize's output the scale of its input.
        editor.find_consumer(quantize.output[0], "DequantizeLinear").input[0] = name
        for node in (editor.find_producer(resize.input[2]), resize, quantize):
            graph.node.remove(node)


class _GraphEditor:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph

    def find_producer(self, name: str) -> NodeProto:
        return next(node for node in self._graph.node if name in node.output)

    def find_consumer(self, name: str, op_type: str) -> NodeProto:
        """Return the first node of `op_type` along the chain of nodes that starts at `name`."""
        node = next(node for node in self._graph.node if name in node.input)
        return node if node.op_type == op_type else self.find_consumer(node.output[0], op_type)

    def get_constant(self, name: str) -> ndarray:
        return numpy_helper.to_array(self._find_initializer(name))

    def set_constant(self, name: str, value: ndarray) -> None:
        self._find_initializer(name).CopyFrom(numpy_helper.from_array(value, name))

    def add_constant(self, values: list[int]) -> str:
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), name))
        return name

    def add_node(self, successor: NodeProto, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Insert a node before `successor`, and return the name of its output."""
        name = f"{inputs[0]}/{op_type}"
        node = onnx.helper.make_node(op_type, inputs, [name], **attributes)
        self._graph.node.insert(list(self._graph.node).index(successor), node)
        return name

    def add_reshape(self, successor: NodeProto, name: str, shape: list[int]) -> str:
        return self.add_node(successor, "Reshape", name, self.add_constant(shape))

    def _find_initializer(self, name: str) -> onnx.TensorProto:
        return next(tensor for tensor in self._graph.initializer if tensor.name == name)
