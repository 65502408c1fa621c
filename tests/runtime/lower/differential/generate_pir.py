"""Writes PIR models, with Paddle's answers, from pir_ops.py and pir_networks.py. Needs paddlepaddle 3.

    python tests/runtime/lower/differential/generate_pir.py FOLDER [--count N] [FAMILY or NETWORK ...]
    python tests/runtime/lower/differential/check.py FOLDER       # in an environment with oarlock

A model that Paddle refuses to build or run is left out. With --joined, a family is one model, to keep as a fixture.
"""

import argparse
import json
import random
from functools import partial
from pathlib import Path

import numpy as np
import paddle
from apart import write_apart
from pir_networks import NETWORKS, ZOO
from pir_ops import FAMILIES

IMAGES = [(2, 4, 5, 6), (1, 4, 6, 8)]
SMALL_IMAGES = [(1, 4, 5, 5)]


def open_sizes(shapes):
    return [sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*shapes)]


def export_calls(calls, dims, prefix):
    paddle.enable_static()
    x, executor = paddle.static.data("x", dims), paddle.static.Executor()
    outputs = [y for call in calls for y in paddle.utils.flatten(call(x)) if y is not None]
    executor.run(paddle.static.default_startup_program())
    paddle.static.save_inference_model(prefix, [x], outputs, executor)


def export_network(make, dims, prefix):
    network = make()
    network.eval()
    spec = [paddle.static.InputSpec(dims, name="x")]
    paddle.jit.save(paddle.jit.to_static(network, input_spec=spec, full_graph=True), prefix)


def record(shapes, folder):
    paddle.enable_static()
    executor = paddle.static.Executor()
    program, _, fetches = paddle.static.load_inference_model(f"{folder}/model", executor)
    for case, shape in enumerate(shapes):
        x = np.random.standard_normal(shape).astype("float32")
        answers = executor.run(program, {"x": x}, fetches, return_numpy=False)
        arrays = {f"out/{index}": np.array(answer) for index, answer in enumerate(answers)}
        for index, answer in enumerate(answers):
            arrays |= {f"out_lod/{index}/{level}": np.array(offsets) for level, offsets in enumerate(answer.lod())}
        np.savez_compressed(folder / f"case{case}.npz", **{"in/x": x}, **arrays)


def drop_notes(path):
    """Those for training, which are half of the file."""

    def lighter(item):
        if isinstance(item.get("O"), list) and item["#"] != "1.data":
            item.pop("OA", None)
            item["A"] = [attr for attr in item["A"] if attr["N"] not in ("struct_name", "place")]
        return item

    path.write_text(json.dumps(json.loads(path.read_text(), object_hook=lighter), separators=(",", ":")))


def write_model(export, shapes, folder):
    def write(folder):
        random.seed(folder.name)
        np.random.seed(random.getrandbits(31))
        paddle.seed(random.getrandbits(31))
        export(f"{folder}/model")
        record(shapes, folder)
        drop_notes(folder / "model.json")

    write_apart(write, folder, 120)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=[*FAMILIES, *NETWORKS, *ZOO])
    parser.add_argument("--count", type=int, default=4, help="models for each call; every other one has fixed sizes")
    parser.add_argument("--joined", action="store_true")
    options = parser.parse_intermixed_args()
    for name in options.names:
        if name not in FAMILIES:
            make, shapes = (NETWORKS | ZOO)[name]
            write_model(partial(export_network, make, open_sizes(shapes)), shapes, options.folder / name)
        elif options.joined:
            write_model(partial(export_calls, FAMILIES[name], open_sizes(IMAGES)), SMALL_IMAGES, options.folder / name)
        else:
            for index, call in enumerate(FAMILIES[name]):
                for seed in range(options.count):
                    folder = options.folder / f"{name}-{index}-{seed}"
                    shapes = IMAGES[seed % 2 :]
                    write_model(partial(export_calls, [call], open_sizes(shapes)), shapes, folder)


if __name__ == "__main__":
    main()
