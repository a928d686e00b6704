"""Builds a network for onnxruntime, one operation at a time."""

from typing import Any

import numpy as np
import onnxruntime
from onnx import NodeProto, TensorProto, helper, numpy_helper

LARGEST_WEIGHT = 63
"""Processors without VNNI add pairs of products in 16 bits, which larger weights would overflow."""
_FUSED = {"DynamicQuantizeMatMul", "FastGelu", "MultiHeadAttention", "QLinearAdd"}
"""Operations of onnxruntime's own, which ONNX lacks."""
_LARGE = 2**19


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

    def _constant(self, value: Any) -> str:
        name = f"constant{len(self._constants)}"
        self._constants[name] = np.asarray(value, order="C")
        return name

    def session(
        self, dtype: type, shape: list[int | str], *outputs: str
    ) -> onnxruntime.InferenceSession:
        """Compile a network whose input is named "input". Each call of it keeps one core busy."""
        # Large arrays go past the model's file format, which would hold three copies of each.
        large = {name: array for name, array in self._constants.items() if array.size > _LARGE}
        constants = [
            _placeholder(name, array) if name in large else numpy_helper.from_array(array, name)
            for name, array in self._constants.items()
        ]
        graph = helper.make_graph(
            self._nodes,
            "encoder",
            [helper.make_tensor_value_info("input", _type_code(dtype), shape)],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            constants,
        )
        versions = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=versions, ir_version=8)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        arrays = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, large.values()))
        options.add_external_initializers(list(large), arrays)
        return onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )


def _placeholder(name: str, array: np.ndarray) -> TensorProto:
    tensor = TensorProto(name=name, dims=array.shape, data_type=_type_code(array.dtype))
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=name)
    return tensor


def _type_code(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
