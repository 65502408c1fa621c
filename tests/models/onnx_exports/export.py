"""Writes small, seeded ResNet, ViT and DistilBERT models with both of PyTorch's ONNX exporters.

Needs torch, transformers, onnx and onnxscript. With a folder as its argument, it writes the full-size models there.
"""

import sys
from pathlib import Path

import onnx
import torch
import transformers as tf

FULL = len(sys.argv) > 1
FOLDER = Path(sys.argv[1]) if FULL else Path(__file__).parent
SIDE = 224 if FULL else 32
SMALL = {
    "ResNet": {"embedding_size": 4, "hidden_sizes": [8, 16], "depths": [2, 1]},
    "ViT": {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
    | {"image_size": SIDE, "patch_size": 8},
    "DistilBert": {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24}
    | {"vocab_size": 100, "max_position_embeddings": 64},
}


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x, mask=None):
        return (self.model(x) if mask is None else self.model(x, attention_mask=mask)).logits


def build(name):
    torch.manual_seed(0)
    config = getattr(tf, f"{name}Config")(num_labels=5, **({} if FULL else SMALL[name]))
    model = getattr(tf, f"{name}For{'Sequence' if name == 'DistilBert' else 'Image'}Classification")(config)
    with torch.no_grad():  # fresh biases are zero and fresh scales one, which would hide a mistake in either
        for weight in model.parameters():
            weight += torch.randn_like(weight) * (0.01 if FULL else 0.2)
    return Logits(model).eval()


for name in SMALL:
    if name == "DistilBert":
        inputs = {"ids": torch.randint(100, (2, 9)), "mask": (torch.arange(9) < torch.tensor([[9], [6]])).long()}
        axes = {0: "batch", 1: "tokens"}
    else:
        inputs = {"image": torch.randn(2, 3, SIDE, SIDE)}
        axes = {0: "batch"}
    exporters = {
        "script": {"dynamo": False, "opset_version": 14, "dynamic_axes": dict.fromkeys(inputs, axes)},
        "dynamo": {"dynamo": True, "external_data": False, "dynamic_shapes": [axes] * len(inputs)},
    }
    for exporter, options in exporters.items():
        path = FOLDER / f"{name.lower()}_{exporter}.onnx"
        torch.onnx.export(build(name), tuple(inputs.values()), path, input_names=list(inputs), **options)
        model = onnx.load(path)
        graph = model.graph
        for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):  # notes with local paths
            part.ClearField("metadata_props")
            part.ClearField("doc_string")
        graph.ClearField("value_info")
        onnx.save(model, path)
