"""ONNX's ops, lowered to the IR. Each module adds a family to the table."""
