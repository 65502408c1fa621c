"""Sketches that once broke a rule. Each line of findings.jsonl says what its sketch must now give."""

import json
from pathlib import Path

import pytest

from fuzz.sketch import feeds_of
from fuzz.trial import RAN, load, short_of_memory, try_out
from oarlock.runtime import InputError, ModelError

FINDINGS = [json.loads(line) for line in Path(__file__).with_name("findings.jsonl").read_text().splitlines()]


@pytest.mark.timeout(20)
@pytest.mark.parametrize("finding", FINDINGS, ids=lambda finding: finding["name"])
def test_finding(finding):
    sketch = finding["sketch"]
    with short_of_memory():
        if "refusal" not in finding:
            assert try_out(sketch, timeout=15) == RAN
            return
        with pytest.raises((ModelError, InputError)) as refusal:
            load(sketch).run(feeds_of(sketch))
    assert finding["refusal"] in str(refusal.value)
