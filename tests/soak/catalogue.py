"""The soak's models, their inputs, and what each input gives when it runs alone."""

import hashlib
import pickle
from dataclasses import dataclass

import numpy as np

import ppocr_models
from cases import MODELS, assert_same_outputs, load_case
from oarlock.runtime import InputError, LoDTensor, ModelError, Predictor

RANDOM_CASES = 4  # for each model, in each round


def noise(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def images(channels, heights, widths, most=3):
    """Each of `heights` and `widths` is a size, or a range to draw from."""

    def draw(rng, specs):
        sizes = [rng.choice(sizes) if isinstance(sizes, range) else sizes for sizes in (heights, widths)]
        return [noise(rng, rng.integers(1, most + 1), channels, *sizes)]

    return draw


def sequences(rng, specs):
    offsets = np.cumsum([0, *rng.integers(1, 30, rng.integers(1, 6))])
    return [LoDTensor(rng.integers(0, 2, (offsets[-1], 1)), [offsets]) for _ in specs]


def tokens(rng, specs):
    """Ids, and then their lengths or their mask."""
    batch, longest = rng.integers(1, 5), rng.integers(1, 22)
    lengths = np.array([longest, *rng.integers(1, longest + 1, batch - 1)])
    mask = (np.arange(longest) < lengths[:, None]).astype(np.int64)
    return [rng.integers(1, 90, (batch, longest)), lengths if len(specs[1].shape) == 1 else mask]


def scenes(rng, specs):
    """Images, and a row for each that holds its size and perhaps its scale."""
    batch, height, width = rng.integers(1, 4), *8 * rng.integers(2, 9, 2)
    facts = np.array([[height, width, 1][: specs[1].shape[1]]] * batch, specs[1].dtype)
    return [noise(rng, batch, 3, height, width), facts]


def lines_to_decode(rng, specs):
    batch = rng.integers(1, 3)
    starts = [LoDTensor(np.full((batch, 1), value, np.float32), [range(batch + 1)] * 2) for value in (0, 1)]
    return [noise(rng, batch, 1, 100, 200), *starts, noise(rng, batch, 33, 10, 23)]


def loop_trips(rng, specs):
    return [noise(rng, rng.integers(1, 40), 16), rng.integers(0, 50, 1)]


# A path, what draws its inputs, and how often it is chosen. The slow ones are rare, or there would be few calls.
COMMITTED = [
    ("paddle3/while_if", loop_trips, 10),
    ("paddle2/unet", images(3, range(16, 160, 4), range(16, 160, 4)), 10),
    ("paddle3/mobilenet_v3", images(3, range(32, 200), range(32, 200)), 10),
    ("paddle2/lstm_gru", tokens, 10),
    ("paddle3/transformer_encoder", tokens, 10),
    ("paddle3_ops/translator", lambda rng, specs: [noise(rng, rng.integers(1, 4), rng.integers(3, 9), 4)], 10),
    ("fluid/step_rnn", sequences, 10),
    ("sequences/sentiment-0", sequences, 10),
    ("detection/paddle2/pp_yolo-0", scenes, 10),
    ("detection/paddle1/two_stage-0", scenes, 10),
    ("onnx_exports/resnet_dynamo.onnx", images(3, 32, 32, most=9), 10),
    ("onnx_exports/distilbert_script.onnx", tokens, 10),
    ("fluid/mobilenet_ssd", images(3, 300, 300), 2),
    ("fluid/ocr_attention", lines_to_decode, 2),
    ("fluid/human_segmentation", images(3, 449, 581, most=1), 1),
]
PPOCR = [
    (ppocr_models.PADDLE["det"], images(3, range(32, 417, 32), range(32, 417, 32), most=1), 1),
    (ppocr_models.PADDLE["cls"], images(3, 48, 192), 1),
    (ppocr_models.ONNX["rec"], images(3, 48, range(16, 320), most=2), 1),
]


class Wrong(Exception):
    """A check of the soak has failed."""


def require(condition, complaint):
    if not condition:
        raise Wrong(complaint)


def digest(outputs):
    summed = hashlib.sha1()
    for output in outputs:
        summed.update(f"{output.dtype.str} {output.shape} {getattr(output, 'lod', None)}".encode())
        summed.update(np.asarray(output).tobytes())
    return summed.hexdigest()


def outcome(call, *args, **kwargs):
    """The digest of the outputs that a call returns, or its refusal."""
    try:
        return digest(call(*args, **kwargs))
    except InputError as error:
        return f"InputError: {error}"


def altered(feed, change):
    array = change(np.asarray(feed))
    return LoDTensor(array, feed.lod) if isinstance(feed, LoDTensor) else array


def spoiled(rng, feeds):
    """Inputs that must be refused, before the run or in the middle of it."""
    first, *rest = feeds
    yield [*feeds, first]
    yield {"no such input": first}
    yield [altered(first, lambda x: x[..., None]), *rest]
    yield [altered(first, lambda x: x.astype(np.complex64)), *rest]
    yield [LoDTensor(first, [[0, first.shape[0] + rng.integers(1, 9)]]), *rest]
    if first.dtype.kind == "i":
        yield [altered(first, lambda ids: ids + 10**7), *rest]


def garbage(rng, x):
    """Any bits at all, so NaNs and infinities too."""
    return rng.integers(256, size=x.nbytes, dtype=np.uint8).view(x.dtype).reshape(x.shape)


@dataclass
class Case:
    model: "Model"
    feeds: object
    alone: str

    def check(self, call, *args, **kwargs):
        got = outcome(call, *args, **kwargs)
        if got != self.alone:
            shapes = [getattr(feed, "shape", feed) for feed in self.feeds]
            raise Wrong(f"wrong answer from {self.model.path.name} on {shapes}: {got}, but alone {self.alone}")

    def run(self, predictor=None):
        self.check((predictor or self.model.predictor).run, self.feeds)


class Model:
    def __init__(self, path, draw, weight):
        self.path, self.draw, self.weight = path, draw, weight
        self.predictor = Predictor(path)
        try:
            self.bounded = Predictor(path, batching=True, max_queued=8)
        except ModelError:
            self.bounded = Predictor(path, max_queued=8, when_full="raise")
        self.pickled = pickle.dumps(self.predictor)
        recordings = [*sorted(path.glob("case*.npz")), *MODELS.glob(f"onnx_answers/{path.stem}.npz")]
        self.recorded = [self.anchored(recording) for recording in recordings]
        self.good, self.bad = self.recorded, []

    def anchored(self, recording):
        inputs, expected = load_case(recording)
        feeds = [inputs[spec.name] for spec in self.predictor.inputs]
        outputs = self.predictor.run(feeds)
        assert_same_outputs(outputs, expected, str(recording))
        return Case(self, feeds, digest(outputs))

    def case(self, feeds):
        return Case(self, feeds, outcome(self.predictor.run, feeds))

    def draw_cases(self, rng):
        """For a round. Nothing else may be running."""
        drawn = [self.draw(rng, self.predictor.inputs) for _ in range(RANDOM_CASES)]
        self.good = self.recorded + [Case(self, feeds, digest(self.predictor.run(feeds))) for feeds in drawn]
        self.bad = [self.case(feeds) for feeds in spoiled(rng, drawn[0])]
        require(all(case.alone.startswith("InputError") for case in self.bad), f"{self.path.name} took a bad input")
        first, *rest = drawn[0]
        self.bad.append(self.case([altered(first, lambda x: garbage(rng, x)), *rest]))

    def drop_cases(self):
        self.good, self.bad = self.recorded, []


def load_models(with_ppocr):
    models = [Model(MODELS / name, draw, weight) for name, draw, weight in COMMITTED]
    require(all(model.recorded for model in models), "a committed model has no recorded answers")
    return models + [Model(*entry) for entry in PPOCR if with_ppocr and not ppocr_models.missing()]
