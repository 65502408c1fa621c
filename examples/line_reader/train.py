"""Train the line reader on rendered text and export it. Needs paddlepaddle 2.6, Pillow and the DejaVu fonts."""

import random
import string
from pathlib import Path

import numpy as np
import paddle
from paddle import nn
from PIL import Image, ImageDraw, ImageFilter, ImageFont

HERE = Path(__file__).parent
ALPHABET = " " + string.digits + string.ascii_letters + ".,:-/#$%()"  # class 0 is the CTC blank
HEIGHT, WIDTH, STEPS, BATCH = 32, 128, 5000, 32
FACES = ["DejaVuSans", "DejaVuSans-Bold", "DejaVuSansMono", "DejaVuSerif", "DejaVuSansCondensed"]
SIZES = range(18, 25)
DEJAVU = [ImageFont.truetype(f"{face}.ttf", size) for face in FACES for size in SIZES]
FONTS = DEJAVU + [ImageFont.load_default(size) for size in SIZES] * 3
Size = int | tuple[int, int]


def random_word() -> str:
    kinds = [string.ascii_lowercase, string.ascii_uppercase, string.digits + ".,:-/#$%()"]
    word = "".join(random.choices(random.choices(kinds, [3, 2, 2])[0], k=random.randint(1, 7)))
    return word.capitalize() if word.islower() and random.random() < 0.3 else word


def sample() -> tuple[np.ndarray, str]:
    font, text = random.choice(FONTS), " ".join(random_word() for _ in range(6))
    while font.getlength(text) > WIDTH - 10:
        text = text[:-1].rstrip()
    page = Image.new("L", (WIDTH, HEIGHT), random.randint(190, 255))
    origin = (random.uniform(1, 8), random.uniform(21, 25))
    ImageDraw.Draw(page).text(origin, text, random.randint(0, 80), font, anchor="ls")
    pixels = np.asarray(page.filter(ImageFilter.GaussianBlur(random.uniform(0, 0.8))), "float32") / 255
    return (pixels + np.random.normal(0, random.uniform(0, 0.04), pixels.shape)).astype("float32")[None], text


def block(inputs: int, outputs: int, window: Size = 3, stride: Size = 1, padding: Size = 1) -> nn.Layer:
    conv = nn.Conv2D(inputs, outputs, window, stride, padding, bias_attr=False)
    return nn.Sequential(conv, nn.BatchNorm2D(outputs), nn.ReLU())


class LineReader(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            block(1, 16, stride=2),
            block(16, 32, stride=2),
            block(32, 48, stride=(2, 1)),
            block(48, 96, (4, 3), padding=(0, 1)),
            block(96, 96, (1, 3), padding=(0, 1)),
        )
        self.classes = nn.Linear(96, len(ALPHABET) + 1)

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        logits = self.classes(self.features(image).squeeze(2).transpose([0, 2, 1]))
        return logits if self.training else nn.functional.softmax(logits)


def decode(scores: np.ndarray) -> str:
    best = scores.argmax(-1)
    return "".join(ALPHABET[c - 1] for c, before in zip(best, [0, *best]) if c and c != before)


def main() -> None:
    random.seed(0)
    np.random.seed(0)
    paddle.seed(0)
    model = LineReader()
    rate = paddle.optimizer.lr.OneCycleLR(4e-3, STEPS, end_learning_rate=1e-5, phase_pct=0.1)
    optimizer = paddle.optimizer.Adam(rate, parameters=model.parameters())
    for step in range(STEPS):
        images, texts = zip(*(sample() for _ in range(BATCH)))
        lengths = np.array([len(text) for text in texts])
        labels = np.zeros((BATCH, lengths.max()), "int32")
        for row, text in zip(labels, texts):
            row[: len(text)] = [ALPHABET.index(c) + 1 for c in text]
        logits = model(paddle.to_tensor(np.stack(images))).transpose([1, 0, 2])
        frames = np.full(BATCH, logits.shape[0])
        loss = nn.functional.ctc_loss(logits, *map(paddle.to_tensor, (labels, frames, lengths)))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        rate.step()
        if step % 250 == 0:
            print(step, float(loss), flush=True)

    model.eval()
    images, texts = zip(*(sample() for _ in range(1000)))
    scores = model(paddle.to_tensor(np.stack(images))).numpy()
    print("fresh lines read exactly:", sum(decode(s) == t for s, t in zip(scores, texts)), "of", len(texts))
    spec = paddle.static.InputSpec([None, 1, HEIGHT, None], name="image")
    paddle.jit.save(model, str(HERE / "inference"), [spec])
    (HERE / "inference.pdiparams.info").unlink()
    (HERE / "alphabet.txt").write_text(ALPHABET + "\n")

    # The exporter records its call stacks, with paths, in every op.
    program = paddle.base.proto.framework_pb2.ProgramDesc.FromString((HERE / "inference.pdmodel").read_bytes())
    for attr in (a for op in program.blocks[0].ops for a in op.attrs if a.name == "op_callstack"):
        del attr.strings[:]
    (HERE / "inference.pdmodel").write_bytes(program.SerializeToString())
    np.savez_compressed(HERE / "case0.npz", **{"in/image": np.stack(images[:2]), "out/0": scores[:2]})


if __name__ == "__main__":
    main()
