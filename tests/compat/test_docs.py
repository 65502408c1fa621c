"""The page for people moving from Paddle is true."""

import re
from pathlib import Path

from oarlock.runtime.compat.inference import Config

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "paddle.md").read_text()


def test_the_examples_run_in_order(script):
    examples = re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
    assert len(examples) >= 5
    assert script("\n".join([f"import os; os.chdir({str(ROOT)!r})", *examples, "print('done')"])) == "done"


def test_every_option_without_an_effect_is_listed():
    listed = set(re.findall(r"`(\w+)`", PAGE.partition("## Options that have no effect")[2].partition("\n## ")[0]))
    idle = {name for name, method in vars(Config).items() if "Has no effect" in (method.__doc__ or "")}
    assert "enable_mkldnn" in idle
    assert {name.replace("onednn", "mkldnn") for name in idle} <= listed
