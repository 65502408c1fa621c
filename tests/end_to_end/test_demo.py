"""The demo reads the right text, from its own samples and from the files that users have."""

import re

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

import demo
from oarlock.runtime import Predictor

pytestmark = pytest.mark.timeout(120)

TEXT = "Departs 06:45 from Pier 9"


def bare_ink(colour):
    line = demo.render(TEXT).convert("L")
    image = Image.new("RGBA", line.size, colour)
    image.putalpha(ImageOps.invert(line))
    return image


def on_canvas(mode, ground):
    canvas = Image.new(mode, (1200, 900), ground)
    canvas.paste(demo.render(TEXT), (700, 650))
    return canvas


PICTURES = {
    "small.png": lambda: demo.render(TEXT, 16),
    "large.jpg": lambda: demo.render(TEXT, 150),
    "light on dark.png": lambda: ImageOps.invert(demo.render(TEXT)),
    "coloured.webp": lambda: ImageOps.colorize(demo.render(TEXT, 40).convert("L"), "yellow", "navy"),
    "faint.png": lambda: ImageOps.colorize(demo.render(TEXT).convert("L"), "#999", "#ddd"),
    "palette.gif": lambda: demo.render(TEXT).convert("P", palette=Image.Palette.ADAPTIVE),
    "one bit.tiff": lambda: demo.render(TEXT, 60).convert("1", dither=Image.Dither.NONE),
    "cmyk.jpg": lambda: demo.render(TEXT, 40).convert("CMYK"),
    "sixteen bits.png": lambda: Image.fromarray(np.asarray(demo.render(TEXT).convert("L"), np.uint16) * 200 + 5000),
    "black ink.png": lambda: bare_ink("black"),
    "white ink.png": lambda: bare_ink("white"),
    "margins.png": lambda: on_canvas("RGB", "white"),
    "transparent margins.png": lambda: on_canvas("RGBA", 0),
    "no margins.png": lambda: demo.render(TEXT).crop(ImageOps.invert(demo.render(TEXT)).getbbox()),
}


@pytest.fixture(scope="module")
def predictor():
    return Predictor(demo.MODEL)


@pytest.mark.parametrize("name", PICTURES)
def test_reads_any_kind_of_picture(predictor, tmp_path, name):
    PICTURES[name]().save(tmp_path / name)
    assert demo.read(predictor, tmp_path / name) == TEXT


def test_follows_exif_rotation(predictor, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    demo.render(TEXT, 40).rotate(90, expand=True).save(tmp_path / "photo.jpg", exif=exif)
    assert demo.read(predictor, tmp_path / "photo.jpg") == TEXT


def test_reads_several_lines_whatever_their_letters(predictor):
    lines = ["ALL CAPITALS", "summer rain", "jumping puppy", "2048"]
    page = Image.new("RGB", (400, 60 * len(lines)), "white")
    for row, line in enumerate(lines):
        page.paste(demo.render(line, 30), (0, 60 * row))
    assert demo.read(predictor, page).splitlines() == lines


def test_shows_the_samples_and_who_did_the_work(run_script):
    output = run_script("examples/demo.py").stdout
    for text in demo.SAMPLES:
        assert output.count(text) == 2, output  # as rendered, and as read
    for callers in (1, 5):
        assert re.search(rf"│ +{callers} │ +[1-9][\d,]* │ callers ", output), output


def test_reports_bad_files_and_reads_the_rest(run_script, tmp_path):
    good = "[bold]résumé :smile: [x].png"
    demo.render(TEXT).save(tmp_path / good)
    (tmp_path / "cut.png").write_bytes((tmp_path / good).read_bytes()[:300])
    (tmp_path / "notes.png").write_text("not a picture")
    (tmp_path / "folder").mkdir()
    Image.new("RGB", (1, 1)).save(tmp_path / "blank.png")
    causes = {
        "cut.png": "truncated",
        "notes.png": "not an image",
        "folder": "directory",
        "blank.png": "no text",
        "[/absent].png": "No such file",
    }
    done = run_script("examples/demo.py", *causes, good, status=1)
    for line, (name, cause) in zip(done.stderr.splitlines(), causes.items(), strict=True):
        assert line.startswith(f"{name}: ") and cause in line
    assert re.search(rf"{re.escape(good)} +│ {TEXT}", done.stdout)
