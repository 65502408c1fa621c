"""Images of more than 8 bits, in `oarlock run` and in the examples."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from oarlock.runtime import InputError
from oarlock.runtime.cli.inputs.images import ImageOptions, read_image
from oarlock.runtime.graph.ports import TensorSpec
from pictures import PictureError, open_picture

GREY = np.array([[10, 30, 60, 90], [120, 180, 220, 240]], np.uint8)
DEEP = GREY.astype(np.uint16) * 257


def png(colour_type, *planes):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    rows = b"".join(b"\0" + row.tobytes() for row in np.stack(planes, -1).astype(">u2"))
    header = b"IHDR" + struct.pack(">IIBBBBB", 4, 2, 16, colour_type, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [header, b"IDAT" + zlib.compress(rows), b"IEND"]))


def tiff(order, bits, photometric, data):
    tags = {256: 4, 257: 2, 258: bits, 262: photometric, 273: 8, 279: len(data)}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    start = {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HI", 42, 8 + len(data))
    return start + data + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


OPAQUE = np.full_like(DEEP, 65535)
FILES = {
    "grey.png": png(0, DEEP),
    "grey with alpha.png": png(4, DEEP, OPAQUE),
    "colour.png": png(2, DEEP, DEEP, DEEP),
    "colour with alpha.png": png(6, DEEP, DEEP, DEEP, OPAQUE),
    "little.tif": tiff("<", 16, 1, DEEP.astype("<u2").tobytes()),
    "big.tif": tiff(">", 16, 1, DEEP.astype(">u2").tobytes()),
    "white is zero.tif": tiff("<", 16, 0, (~DEEP).astype("<u2").tobytes()),
    "twelve bits.tif": tiff("<", 12, 1, bytes.fromhex("".join(f"{level >> 4:03x}" for level in DEEP.flat))),
    "ten bits.pgm": b"P5 4 2 1020 " + (GREY.astype(int) * 4).astype(">u2").tobytes(),
}


@pytest.mark.parametrize("name", FILES)
def test_they_read_as_their_eight_bit_copy(tmp_path, name):
    (path := tmp_path / name).write_bytes(FILES[name])
    for channels in (1, 3):
        expected = np.broadcast_to(GREY, (channels, 2, 4))
        floats, whole = (
            read_image(path, TensorSpec("x", np.dtype(dtype), (channels, None, None)), ImageOptions())
            for dtype in (np.float32, np.uint8)
        )
        np.testing.assert_allclose(floats, expected / 255, atol=5e-4)
        np.testing.assert_array_equal(whole, expected, strict=True)
    np.testing.assert_array_equal(open_picture(path), np.stack([GREY] * 3, -1))


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_pixels_with_no_white_are_refused(tmp_path, dtype):
    Image.fromarray(GREY.astype(dtype)).save(path := tmp_path / "a.tif")
    with pytest.raises(InputError, match="what white is"):
        read_image(path, TensorSpec("x", np.dtype(np.float32), (1, None, None)), ImageOptions())
    with pytest.raises(PictureError, match="what white is"):
        open_picture(path)


def test_a_transparent_level_is_filled(tmp_path):
    Image.fromarray(DEEP).save(path := tmp_path / "a.png", transparency=int(DEEP[0, 0]))
    assert np.asarray(open_picture(path))[0, :2, 0].tolist() == [120, 30]
