"""Recognises, by their first bytes, ONNX models, JSON, and the files that get mistaken for a model or its weights."""

import re

HEAD = 4096  # bytes that are enough to tell
EXPORT = "export an inference model with paddle.jit.save or paddle.static.save_inference_model"
NO_PROGRAM = f"holds only weights, as a checkpoint does, and is not a Paddle program: name their program, or {EXPORT}"
_ONNX = rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42\x72]"  # its IR version, and the tag of another field
# None of these can begin a program (0A, its first block, or JSON's brace) or a weights file (twelve zero bytes).
_SIGNATURES = {
    rb"\Z": "is empty",
    rb"version https://git-lfs": "is a Git LFS pointer, not the file itself: fetch it with `git lfs pull`",
    _ONNX: "is an ONNX model, not a file of Paddle's weights",
    rb".{4}ORTM": "is in ONNX Runtime's own .ort format, which is not supported: use the .onnx file",
    rb"[\x00-\x02]\x00(v?\d+\.\d|[0-9a-f]{7})": "is a Paddle-Lite .nb model, which is not supported: "
    "use the Paddle model that it was converted from",
    rb"\x80[\x02-\x05]": f"is a pickle, such as a training checkpoint, and those are never loaded: {EXPORT}",
    rb"PK\x03\x04|\x1f\x8b|.{257}ustar[\x00 ]": "is an archive: unpack it first",
    rb"(?i)\s*<(!doctype|html)": "is a web page, probably from a failed download",
}


def is_onnx(data: bytes) -> bool:
    return data[:1] == b"\x08" and bool(re.match(_ONNX, data))


def is_json(data: bytes) -> bool:
    """In any of JSON's encodings. A ProgramDesc may begin with a newline and a brace, but never goes on like this."""
    text = data[:HEAD].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff").lstrip()  # less any byte order mark
    return text[:1] == b"{" and text[1:].lstrip()[:1] in (b'"', b"}")


def is_weights(data: bytes) -> bool:
    """Whether it begins as a tensor without LoD does: version, levels and version, all 0, then a short header."""
    return bool(re.match(rb"\0{16}[^\0]\0{3}\x08", data))


def foreign_format(data: bytes) -> str | None:
    """What to tell the user of a file that is something else, as the rest of a sentence."""
    head = data[:512]
    return next((verdict for pattern, verdict in _SIGNATURES.items() if re.match(pattern, head, re.DOTALL)), None)
