"""Small networks in the styles of published models, and Python control flow, for paddle.jit.save.

Each entry of NETWORKS makes a layer, and lists the shapes that its one input is tried in. Sizes that differ between
those shapes are left open in the export.
"""

import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.vision import models


def unit(inputs, outputs, size=1, stride=1, groups=1, activation=nn.Hardswish):
    conv = nn.Conv2D(inputs, outputs, size, stride, size // 2, groups=groups, bias_attr=False)
    return nn.Sequential(conv, nn.BatchNorm2D(outputs), activation())


class Separable(nn.Layer):
    """PP-LCNet's block, with a learnt scale and shift, and squeeze-and-excite."""

    def __init__(self, inputs, outputs, size, stride):
        super().__init__()
        self.depthwise, self.pointwise = unit(inputs, inputs, size, stride, inputs), unit(inputs, outputs)
        self.squeeze, self.excite = nn.Conv2D(inputs, 2, 1), nn.Conv2D(2, inputs, 1)
        self.scale, self.shift = self.create_parameter([1]), self.create_parameter([1])

    def forward(self, x):
        x = self.scale * self.depthwise(x) + self.shift
        gate = F.hardsigmoid(self.excite(F.relu(self.squeeze(F.adaptive_avg_pool2d(x, 1)))), 0.2, 0.5)
        return self.pointwise(paddle.multiply(x, gate))


class TextDetector(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stem, self.fine, self.coarse = unit(3, 8, 3, 2), Separable(8, 8, 3, 2), Separable(8, 8, 5, 2)
        self.mix = unit(16, 4, 3, activation=nn.ReLU)
        self.head = nn.Sequential(
            nn.Conv2DTranspose(4, 4, 2, 2), nn.BatchNorm(4, "relu"), nn.Conv2DTranspose(4, 1, 2, 2)
        )

    def forward(self, x):
        fine = self.fine(self.stem(x))
        coarse = F.upsample(self.coarse(fine), scale_factor=2, mode="nearest", align_mode=1)
        return F.sigmoid(self.head(self.mix(paddle.concat([fine + coarse, coarse], 1))))


class TextRecogniser(nn.Layer):
    """An SVTR block between convolutions and a CTC head."""

    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(unit(3, 8, 3, 2), Separable(8, 16, 3, (2, 1)), nn.AvgPool2D([3, 2], [3, 2]))
        self.norms = nn.LayerList([nn.LayerNorm(16), nn.LayerNorm(16, 1e-6)])
        self.qkv, self.project, self.classify = nn.Linear(16, 48), nn.Linear(16, 16), nn.Linear(16, 11)
        self.mlp = nn.Sequential(nn.Linear(16, 24), nn.Swish(), nn.Dropout(0.1), nn.Linear(24, 16))
        self.guide = unit(32, 16, activation=nn.Swish)

    def forward(self, x):
        features = self.backbone(x)
        _, channels, rows, cols = features.shape
        z = features.flatten(2).transpose([0, 2, 1])
        qkv = self.qkv(self.norms[0](z)).reshape([0, -1, 3, 2, 8]).transpose([2, 0, 3, 1, 4])
        attention = F.softmax((qkv[0] * 8**-0.5).matmul(qkv[1].transpose([0, 1, 3, 2])))
        z = z + self.project(attention.matmul(qkv[2]).transpose([0, 2, 1, 3]).reshape([0, -1, 16]))
        z = z + self.mlp(self.norms[1](z))
        z = z.reshape([0, rows, cols, channels]).transpose([0, 3, 1, 2])
        return F.softmax(self.classify(self.guide(paddle.concat([features, z], 1)).squeeze(2).transpose([0, 2, 1])), 2)


class TableReader(nn.Layer):
    """SLANet's head: an attending GRU that fills its outputs in place, until every row has ended."""

    def __init__(self):
        super().__init__()
        self.stem, self.cell = unit(3, 8, 3, 2), nn.GRUCell(8 + 5, 6)
        self.key, self.query, self.score = nn.Linear(8, 6), nn.Linear(6, 6), nn.Linear(6, 1, bias_attr=False)
        self.token, self.box = nn.Linear(6, 5), nn.Sequential(nn.Linear(6, 4), nn.Sigmoid())

    def forward(self, x):
        features = self.stem(x).flatten(2).transpose([0, 2, 1])
        batch, longest = features.shape[0], paddle.to_tensor(7)
        hidden, previous = paddle.zeros([batch, 6]), paddle.zeros([batch], "int32")
        tokens, boxes = paddle.zeros([batch, 8, 5]), paddle.zeros([batch, 8, 4])
        chosen = paddle.zeros([batch, 8], "int64")
        for i in range(longest + 1):
            scores = self.score(paddle.tanh(self.key(features) + self.query(hidden).unsqueeze(1)))
            context = paddle.mm(F.softmax(scores, 1).transpose([0, 2, 1]), features).squeeze(1)
            _, hidden = self.cell(paddle.concat([context, F.one_hot(previous, 5)], 1), hidden)
            step = self.token(hidden)
            previous = step.argmax(1, dtype="int32")
            tokens[:, i, :], boxes[:, i, :], chosen[:, i] = step, self.box(hidden), previous
            if (chosen == 2).any(-1).all():
                break
        return F.softmax(tokens[:, : i + 1]), boxes[:, : i + 1]


class LayoutDetector(nn.Layer):
    """RT-DETR's query selection, deformable attention and choice of boxes."""

    def __init__(self):
        super().__init__()
        self.stem, self.encoder = unit(3, 8, 3, 4, activation=nn.Silu), nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu")
        self.classify, self.regress, self.offsets = nn.Linear(8, 3), nn.Linear(8, 4), nn.Linear(8, 6)

    @staticmethod
    def choose(x, places):
        batches = paddle.arange(x.shape[0], dtype=places.dtype).unsqueeze(-1).tile([1, places.shape[1]])
        return paddle.gather_nd(x, paddle.stack([batches, places], -1))

    def forward(self, x):
        image = self.stem(x)
        _, _, rows, cols = image.shape
        ys, xs = paddle.meshgrid(paddle.arange(rows, dtype="float32"), paddle.arange(cols, dtype="float32"))
        centres = (paddle.stack([xs / cols, ys / rows], -1) + 0.05).reshape([1, -1, 2])
        valid = ((centres > 0.1) * (centres < 0.9)).all(-1, keepdim=True)
        memory = self.encoder(image.flatten(2).transpose([0, 2, 1]))
        memory = paddle.where(valid, memory, memory * 0.1)
        _, best = paddle.topk(self.classify(memory).max(-1), 6, 1)
        queries = self.choose(memory, best)
        points = F.sigmoid(self.offsets(queries)).reshape([0, 6, 3, 2]).clip(0, 1)
        queries += F.grid_sample(image, 2 * points - 1, align_corners=False).sum(-1).transpose([0, 2, 1])
        centre, size = F.sigmoid(self.regress(queries)).split(2, -1)
        corners = paddle.concat([centre - size / 2, centre + size / 2], -1)
        corners *= paddle.shape(x)[2:].flip(0).tile([2]).astype("float32")
        scores, places = paddle.topk(F.sigmoid(self.classify(queries)).flatten(1), 5)
        labels = (places % 3).unsqueeze(-1).astype("float32")
        found = paddle.concat([labels, scores.unsqueeze(-1), self.choose(corners, places // 3)], -1)
        return found.reshape([-1, 6]), paddle.to_tensor(5, "int32").tile([x.shape[0]])


class Translator(nn.Layer):
    """Greedy decoding, with a cache that grows."""

    def __init__(self):
        super().__init__()
        self.embed, self.attend, self.classify = nn.Embedding(7, 4), nn.MultiHeadAttention(4, 2), nn.Linear(4, 7)

    def forward(self, x):
        one = x.shape[1] - x.shape[1] + 1  # a size that the exporter takes for unknown
        ids, cache = paddle.zeros([x.shape[0], one], "int64"), x[:, :one]
        unfinished = paddle.ones([x.shape[0]], "int64")
        for _ in range(paddle.shape(x)[1]):
            cache = paddle.concat([cache, self.embed(ids[:, -1:])], 1)
            hidden = self.attend(cache[:, -1:], cache, cache) + self.attend(cache[:, -1:], x, x)
            following = self.classify(hidden)[:, -1, :].argmax(-1) * unfinished
            ids = paddle.concat([ids, following[:, None]], -1)
            unfinished = unfinished & ~(following == 3).astype("int64")
            if (paddle.cumsum((ids == 3).astype("int64"), 1)[:, -1] >= 1).all():
                break
        return ids


class Cells(nn.Layer):
    def __init__(self):
        super().__init__()
        self.layer = nn.BiRNN(nn.GRUCell(4, 3), nn.GRUCell(4, 3))

    def forward(self, x):
        return self.layer(x, (x[:, 0, :3], x[:, 1, :3]))[0]


class Script(nn.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Doubled(paddle.autograd.PyLayer):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return gradient


def early_return(x):
    if x.mean() > 0.2:
        return x.sum(1)
    if x[0, 0, 0] < 0:
        return -x.max(1)
    return x[:, 0] * 2


def break_and_continue(x):
    total = paddle.zeros_like(x[:, 0])
    for i in range(x.shape[1]):
        if x[0, i, 0] < 0:
            continue
        total += x[:, i]
        if total.abs().max() > 2:
            break
    return total


def nested_loops(x):
    total = paddle.zeros([4])
    for batch in x:
        for i, row in enumerate(batch):
            total = total * 0.5 + row * i
    return total


def appended(x):
    rows = []
    for i in range(x.shape[1]):
        rows.append(x[:, i] + i)
    return paddle.stack(rows, 1), paddle.concat(rows, 1), rows[-1], rows[1], paddle.concat(rows[1:3])


def appended_if(x):
    rows = [x[:, 0]]
    for i in range(x.shape[1]):
        if x[0, i, 0] > 0:
            rows.append(x[:, i] + rows[-1])
    return paddle.stack(rows), len(rows) + paddle.zeros([1], "int64")


def popped(x):
    rows = []
    for i in range(x.shape[1]):
        rows.append(x[:, i])
    last, first = rows.pop(), rows.pop(0)
    rows[0] = first * last
    return last, first, paddle.stack(rows)


def arrays(x):
    array, i = paddle.tensor.create_array("float32"), paddle.zeros([1], "int64")
    while i < x.shape[1]:
        paddle.tensor.array_write(x[:, : i[0] + 1], i, array)
        i = paddle.increment(i)
    return paddle.tensor.array_read(array, i - 2), paddle.tensor.array_length(array), array[0]


def overwritten(x):
    y, z = x + 1, x * 2
    if x[0, 0, 0] > 0:
        y[:, 0] = 5.0
        paddle.assign(y - 1, z)
    for i in range(x.shape[1]):
        y[:, i, 1] = y[:, i - 1, 1] + z[:, i, 0]
    return y, z


def set_in_one_branch(x):
    if x[0, 0, 0] > 0:
        y, count = x[:, :1], 1
    else:
        y, count = paddle.concat([x, x], 1), 2
    while y.abs().max() > 0.5 and not y.abs().min() > 9:
        y, last = y / 2, y
    return y * count, last


def grown(x):
    rows = paddle.zeros([0, 4])
    for row in x[0]:
        rows = paddle.concat([rows, row[None] + rows.sum()])
    return rows


def list_in_branch(x):
    rows = [x[:, 0]]
    if x[0, 0, 0] > 0:
        rows.append(x[:, 1])
    return paddle.concat(rows)


def checked(x):
    assert x.shape[1] > 0
    return Doubled.apply(x) if x.sum() > 0 or x.shape[1] == 3 else x


def seen(make):
    return make, [(1, 3, 64, 64), (2, 3, 64, 64)]


IMAGES, SEQUENCES = [(1, 3, 16, 24), (2, 3, 24, 16)], [(1, 3, 4), (2, 5, 4), (3, 4, 4), (2, 6, 4)]
SCRIPTS = [early_return, break_and_continue, nested_loops, appended, appended_if, popped, arrays]
SCRIPTS += [overwritten, set_in_one_branch, grown, list_in_branch, checked]
NETWORKS = {
    "text_detector": (TextDetector, IMAGES),
    "text_recogniser": (TextRecogniser, [(1, 3, 12, 40), (2, 3, 12, 28)]),
    "table_reader": (TableReader, IMAGES),
    "layout_detector": (LayoutDetector, IMAGES),
    "translator": (Translator, SEQUENCES),
    "cells": (Cells, SEQUENCES),
    **{function.__name__: (lambda function=function: Script(function), SEQUENCES) for function in SCRIPTS},
}
# Too large to keep as fixtures.
ZOO = {
    "squeezenet": seen(lambda: models.squeezenet1_1(num_classes=5)),
    "mobilenet_v2": seen(lambda: models.mobilenet_v2(scale=0.25, num_classes=5)),
    "mobilenet_v3": seen(lambda: models.mobilenet_v3_small(scale=0.35, num_classes=5)),
    "shufflenet": seen(lambda: models.shufflenet_v2_swish(num_classes=5)),
    "resnet": seen(lambda: models.resnet18(num_classes=5)),
}
