"""Writes random models, with Paddle's answers, from the recipes in recipes_*.py. Needs paddlepaddle 1.8.5 or 2.6.2.

    python tests/runtime/lower/differential/generate.py FOLDER [--count N] [--seed N] [RECIPE or MODULE ...]
    python tests/runtime/lower/differential/check.py FOLDER       # in an environment with oarlock

tests/models/differential holds a sample of such folders, archived with `tar -C FOLDER -cJf NAME.tar.xz .`.
A model that Paddle refuses to build or run is left out. A case that it refuses is kept as refusedN.npz.
"""

import argparse
import importlib
from functools import partial
from pathlib import Path

import numpy as np
from apart import write_apart
from model import CASES, OLD, RECIPES, Model, base, paddle

PLACE = base.CPUPlace()


def as_tensor(given):
    array, lod = given if isinstance(given, tuple) else (given, [])
    tensor = base.core.LoDTensor()
    tensor.set(array, PLACE)
    tensor.set_lod([list(map(int, level)) for level in lod])
    return tensor


def entries(kind, name, array, lod):
    levels = {f"{kind}_lod/{name}/{k}": np.array(level, "int64") for k, level in enumerate(lod)}
    return {f"{kind}/{name}": array, **levels}


def export(m, outputs, executor, folder):
    """Saves the model, and returns it as Paddle loads it again."""
    if OLD:  # its export scales every output, and cannot scale bool
        outputs = [base.layers.cast(y, "int32") if y.dtype == base.core.VarDesc.VarType.BOOL else y for y in outputs]
    program = m.rewrite(m.block.program) if m.rewrite else m.block.program
    block = program.global_block()
    outputs = [block.var(y.name) for y in outputs]
    needed = program._prune(outputs).global_block().vars
    names = [name for name in m.feeds if name in needed]
    if OLD:
        base.io.save_inference_model(str(folder), names, outputs, executor, program)
        return base.io.load_inference_model(str(folder), executor)
    prefix = f"{folder}/model"
    paddle.static.save_inference_model(prefix, [block.var(name) for name in names], outputs, executor, program=program)
    return paddle.static.load_inference_model(prefix, executor)


def drop_call_stacks(folder):
    """They are most of a program's bytes, and name this machine's paths."""
    for path in (*folder.glob("__model__"), *folder.glob("*.pdmodel")):
        program = base.proto.framework_pb2.ProgramDesc.FromString(path.read_bytes())
        for attr in (attr for block in program.blocks for op in block.ops for attr in op.attrs):
            if attr.name == "op_callstack":
                del attr.strings[:]
        path.write_bytes(program.SerializeToString())


def write(name, seed, folder):
    m, executor = Model(f"{name} {seed}"), base.Executor(PLACE)
    base.default_startup_program().random_seed = seed + 1
    outputs = RECIPES[name](m)
    outputs = [outputs] if isinstance(outputs, base.framework.Variable) else list(outputs)
    executor.run(base.default_startup_program())
    for weight, array in m.weights.items():
        base.global_scope().var(weight).get_tensor().set(array, PLACE)
    program, names, fetches = export(m, outputs, executor, folder)
    drop_call_stacks(folder)
    dtypes = {}
    for case in range(CASES):
        arrays, feeds = {}, {name: m.feeds[name][case] for name in names}
        for name, given in feeds.items():
            arrays.update(entries("in", name, *(given if isinstance(given, tuple) else (given, []))))
        np.savez(folder / f"refused{case}.npz", **arrays)  # first, in case Paddle crashes
        feeds = {name: as_tensor(given) for name, given in feeds.items()}
        for index, answer in enumerate(executor.run(program, feeds, fetches, return_numpy=False)):
            array = np.array(answer)
            if array.size:
                dtypes[index] = array.dtype
            else:  # Paddle's conversion may lose an empty tensor's type and shape
                array = np.zeros(answer.shape(), dtypes.get(index, array.dtype))
            arrays.update(entries("out", index, array, answer.lod()))
        np.savez(folder / f"case{case}.npz", **arrays)
        (folder / f"refused{case}.npz").unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="recipes, or modules of them; by default, all")
    parser.add_argument("--count", type=int, default=10, help="models for each recipe")
    parser.add_argument("--seed", type=int, default=0, help="of the first")
    parser.add_argument("--verbose", action="store_true", help="say why Paddle refuses a model")
    options = parser.parse_intermixed_args()
    for path in sorted(Path(__file__).parent.glob("recipes_*.py")):
        importlib.import_module(path.stem)
    seeds = range(options.seed, options.seed + options.count)
    for name, function in RECIPES.items():
        if not options.names or name in options.names or function.__module__ in options.names:
            made = sum(
                write_apart(partial(write, name, seed), options.folder / f"{name}-{seed}", 20, options.verbose)
                for seed in seeds
            )
            if 2 * made < len(seeds):
                print(f"{name}: Paddle ran only {made} of {len(seeds)}", flush=True)


if __name__ == "__main__":
    main()
