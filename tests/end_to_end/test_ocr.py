"""The OCR example finds its files, and reads pages whichever way up they are."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, ImageOps

from ocr_files import SetupError, find_characters, find_model, read_characters
from ppocr_models import PADDLE_PACKAGE

pytestmark = pytest.mark.timeout(180)

SCRIPT = "examples/ocr.py"
ROWS = [["Harbour Rowing Club"], ["Eight oars and one rudder"], ["Membership", "Total 1275"], ["Thank you for coming"]]


def page():
    image = Image.new("RGB", (720, 360), "white")
    for row, cells in enumerate(ROWS):
        for column, text in enumerate(cells):
            # The right-hand cell is a little higher, so that sorting by y alone would put it first.
            origin = (40 + 420 * column, 40 + 75 * row - 4 * column)
            ImageDraw.Draw(image).text(origin, text, "black", ImageFont.load_default(32))
    return image


def without_spaces(text):
    """The recogniser was trained mostly on Chinese, and drops some of the spaces between words."""
    return text.replace(" ", "")


EXPECTED = without_spaces("".join("\t".join(cells) + "\n" for cells in ROWS))


def test_reads_pages_in_order_at_any_angle(ppocr, run_script, tmp_path):
    pages = {
        f"{angle}.png": page().rotate(angle, Image.Resampling.BICUBIC, True, fillcolor="white")
        for angle in (0, 12, 335, 90, 180, 270)
    }
    pages["dark.png"] = ImageOps.invert(page())
    pages["large.jpg"] = page().resize((2880, 1440))
    for name, image in pages.items():
        image.save(tmp_path / name)
    done = run_script(SCRIPT, PADDLE_PACKAGE, *pages)
    assert without_spaces(done.stdout) == "".join(f"==>{name}<==\n{EXPECTED}" for name in pages)


def test_turns_one_inverted_line_and_gives_its_corners(ppocr, run_script, tmp_path):
    image, area = page(), (30, 105, 440, 165)
    image.paste(image.crop(area).rotate(180), area)
    image.save(tmp_path / "page.png")
    lines = json.loads(run_script(SCRIPT, PADDLE_PACKAGE, "page.png", "--json").stdout)["lines"]
    expected = [(row, without_spaces(text)) for row, cells in enumerate(ROWS) for text in cells]
    assert [(line["row"], without_spaces(line["text"])) for line in lines] == expected
    np.testing.assert_allclose(lines[0]["corners"][0], (40, 42), atol=12)
    np.testing.assert_allclose(lines[1]["corners"][0], (430, 152), atol=12)


def test_goes_on_after_a_bad_image(ppocr, run_script, tmp_path):
    page().save(tmp_path / "page.png")
    Image.new("L", (3, 2000), 255).save(tmp_path / "blank.png")
    done = run_script(SCRIPT, PADDLE_PACKAGE, "absent.png", "blank.png", "page.png", status=1)
    assert done.stderr.splitlines() == ["absent.png: No such file or directory", "blank.png: no text found"]
    assert without_spaces(done.stdout).endswith(EXPECTED)


def test_an_option_settles_a_choice_of_models(ppocr, run_script, tmp_path):
    page().save(tmp_path / "page.png")
    shutil.copytree(PADDLE_PACKAGE, tmp_path / "modèles")
    shutil.copytree(ppocr["cls"], tmp_path / "modèles/other_cls")
    error = run_script(SCRIPT, "modèles", "page.png", status=2).stderr
    assert "--cls" in error and "other_cls" in error and ppocr["cls"].name in error
    assert without_spaces(run_script(SCRIPT, "modèles", "page.png", "--cls", "modèles/other_cls").stdout) == EXPECTED


def test_refuses_a_model_in_the_wrong_role(ppocr, run_script):
    done = run_script(SCRIPT, PADDLE_PACKAGE, "page.png", "--rec", ppocr["cls"], status=2)
    assert "is not a PP-OCR recogniser" in done.stderr


def test_refuses_another_models_characters(ppocr, run_script, tmp_path):
    (tmp_path / "digits.txt").write_text("\n".join("0123456789"))
    done = run_script(SCRIPT, PADDLE_PACKAGE, "page.png", "--characters", "digits.txt", status=2)
    assert "lists 10 characters, but the recogniser has 6623" in done.stderr


def test_says_what_is_missing(tmp_path):
    (tmp_path / "detached").mkdir()
    (tmp_path / "detached/inference.pdmodel").touch()
    (tmp_path / "LICENSE.txt").touch()
    with pytest.raises(SetupError, match=r"no text detector under .* --det"):
        find_model(tmp_path, "det")
    with pytest.raises(SetupError, match=r"no character list under .* --characters"):
        find_characters(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "a\n中\n\u3000",
        "a\n中\n\u3000\n",
        "a\r\n中\r\n\u3000\r\n",
        "\ufeffa\n中\n\u3000\n",
        "a\n中\n\u3000\n\n",
        "a \n中\t\n\u3000\n",
        "a\n中\n\u3000\n \n",
    ],
    ids=["bare", "newline", "crlf", "bom", "blank line", "trailing spaces", "space listed"],
)
def test_reads_a_character_list_however_it_was_saved(tmp_path, text):
    (tmp_path / "keys.txt").write_bytes(text.encode())
    assert read_characters(tmp_path / "keys.txt", classes=5) == ["a", "中", "\u3000", " "]


@pytest.mark.parametrize(
    ("content", "message"), [(b"Title\na\nb\nc\n", "line 1: expected one"), ("a\nb\nc".encode("utf-16"), "not UTF-8")]
)
def test_refuses_a_character_list_that_it_would_misread(tmp_path, content, message):
    (tmp_path / "keys.txt").write_bytes(content)
    with pytest.raises(SetupError, match=message):
        read_characters(tmp_path / "keys.txt", classes=5)
