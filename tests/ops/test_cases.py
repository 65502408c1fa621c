"""Every kernel against its numpy reference, on every instruction set that this machine has."""

import pytest

from oarlock.ops.base._isa import available, chosen
from oarlock.runtime.cpu.model import CpuModel
from tests.ops.harness import ALL_OPS, assert_matches, case_graph, case_label, expected


@pytest.mark.parametrize("isa", available())
@pytest.mark.parametrize("name", ALL_OPS)
def test_kernel_matches_its_reference(name, isa):
    op, used = ALL_OPS[name], set()
    for case in op.make_cases():
        graph, feeds = case_graph(op, case)
        model = CpuModel(graph, isa)
        assert_matches(*model.run(feeds), expected(op, case), case_label(op, case))
        used.add(model.lines[0].split("<")[1].split(">")[0])
    assert used == {f"{entry.name}/{isa}" for entry in op.kernels if entry.device == "cpu"}


def test_the_instruction_set_can_be_capped(monkeypatch):
    monkeypatch.delenv("OARLOCK_ISA", raising=False)
    assert chosen().name == next(iter(available()))
    monkeypatch.setenv("OARLOCK_ISA", " Baseline ")
    assert chosen().name == "baseline"
    monkeypatch.setenv("OARLOCK_ISA", "AVX2")
    assert chosen().name == next(name for name in available() if name != "avx512")
    monkeypatch.setenv("OARLOCK_ISA", "mmx")
    with pytest.raises(ValueError, match="OARLOCK_ISA is 'mmx'"):
        chosen()
