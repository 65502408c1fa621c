"""The parts of ONNX's protobuf schema that inference needs."""

from typing import Any

from ..schema import message_classes

MESSAGES = message_classes(
    "oarlock.onnx",
    {
        "Model": "1 ir_version int64, 7 graph Graph, 8 opsets Opset*, 14 metadata Entry*, 25 functions Function*,"
        "2 producer bytes, 4 domain bytes, 5 version int64, 6 doc bytes",
        "Opset": "1 domain bytes, 2 version int64",
        "Entry": "1 key bytes, 2 value bytes",
        "Function": "1 name bytes, 4 inputs bytes*, 5 outputs bytes*, 7 nodes Node*, 9 opsets Opset*, 10 domain bytes,"
        "11 defaults Attr*, 13 overload bytes",
        "Graph": "1 nodes Node*, 5 weights Tensor*, 11 inputs Port*, 12 outputs Port*, 15 sparse_weights Sparse*,"
        "2 name bytes, 10 doc bytes",
        "Node": "1 inputs bytes*, 2 outputs bytes*, 3 name bytes, 4 type bytes, 5 attrs Attr*, 7 domain bytes,"
        "8 overload bytes",
        "Attr": "1 name bytes, 2 f float, 3 i int64, 4 s bytes, 5 t Tensor, 6 g Graph, 7 floats float*, 8 ints int64*,"
        "9 strings bytes*, 20 type int32, 21 refers_to bytes, 22 sparse Sparse",
        "Port": "1 name bytes, 2 type Type",
        "Type": "1 tensor TensorType, 4 sequence Holder, 5 map Map, 8 sparse bytes, 9 optional Holder",
        "Map": "1 key int32, 2 value Type",
        "Holder": "1 element Type",
        "TensorType": "1 dtype int32, 2 shape Shape",
        "Shape": "1 dims Dim*",
        "Dim": "1 size int64, 2 name bytes",
        "Tensor": "1 dims int64*, 2 dtype int32, 4 floats float*, 5 int32s int32*, 6 strings bytes*, 7 int64s int64*,"
        "8 name bytes, 9 raw bytes, 10 doubles double*, 11 uint64s int64*, 13 external Entry*, 14 location int32",
        "Sparse": "1 values Tensor, 2 indices Tensor, 3 dims int64*",
    },
)


def text(name: bytes) -> str:
    return name.decode("utf-8", "backslashreplace")


def texts(names: Any) -> list[str]:
    """Of a repeated field."""
    return [name.decode("utf-8", "backslashreplace") for name in names[:]]
