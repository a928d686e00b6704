"""Builds a network for onnxruntime, one operation at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnxruntime
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

LARGEST_WEIGHT = 63
"""Processors without VNNI add pairs of products in 16 bits, which larger weights would overflow."""
_FUSED = {"DynamicQuantizeMatMul", "FastGelu", "FusedMatMul", "MultiHeadAttention", "QLinearAdd"}
"""Operations of onnxruntime's own, which ONNX lacks."""
_LARGE = 2**19

Shape = Sequence[int | str]
Network = Callable[[np.ndarray], list[np.ndarray]]


class Graph:
    def __init__(self) -> None:
        self._nodes: list[NodeProto] = []
        self._constants: dict[str, np.ndarray] = {}

    def node(self, kind: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Add an operation on named values and on arrays, and return the name of its result."""
        name = name or f"value{len(self._nodes)}"
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        domain = "com.microsoft" if kind in _FUSED else None
        self._nodes.append(helper.make_node(kind, names, [name], domain=domain, **attributes))
        return name

    def node_per_photo(self, kind: str, batch: str, *others: Any, **attributes: Any) -> str:
        """Add an operation that takes the photos of a batch one after another.

        A photo's result is then the same in any batch, to the last bit.
        """
        photo = f"photo{len(self._nodes)}"
        result = self.node(kind, photo, *others, name=f"{photo}.result", **attributes)
        takes, gives = _describe(photo, np.float32, None), _describe(result, np.float32, None)
        body = helper.make_graph([self._nodes.pop()], kind, [takes], [gives])
        return self.node("Scan", batch, body=body, num_scan_inputs=1)

    def _constant(self, value: Any) -> str:
        name = f"constant{len(self._constants)}"
        self._constants[name] = np.asarray(value, order="C")
        return name

    def compile(self, dtype: type, shape: Shape, *outputs: str, copy: bool = True) -> Network:
        """Return the network, whose input is named "input". Each call keeps one core busy.

        onnxruntime copies the large arrays, to lay them out for speed. Without `copy` they stay
        where they are, and are handed over with each call.
        """
        large = {name: array for name, array in self._constants.items() if array.size > _LARGE}
        copied, fed = (large, {}) if copy else ({}, large)
        small = {name: array for name, array in self._constants.items() if name not in large}
        graph = helper.make_graph(
            self._nodes,
            "encoder",
            [_describe("input", dtype, shape)]
            + [_describe(name, array.dtype, array.shape) for name, array in fed.items()],
            [_describe(name, np.float32, None) for name in outputs],
            [numpy_helper.from_array(array, name) for name, array in small.items()]
            + [_external(name, array) for name, array in copied.items()],
        )
        versions = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=versions, ir_version=8).SerializeToString()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        arrays = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, copied.values()))
        options.add_external_initializers(list(copied), arrays)
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        return lambda values: session.run(None, {"input": values, **fed})


def _describe(name: str, dtype: Any, shape: Shape | None) -> ValueInfoProto:
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, code, shape)


def _external(name: str, array: np.ndarray) -> TensorProto:
    """Stand in for an array that is too large to pass through the model's file format quickly."""
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = TensorProto(name=name, dims=array.shape, data_type=code, data_location="EXTERNAL")
    tensor.external_data.add(key="location", value=name)
    return tensor
