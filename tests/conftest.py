"""Rules for the whole suite: `--op` picks an op's tests, and in CI no test may skip for want of a model or a tool."""

import os
import re
import signal

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.pop("OARLOCK_CACHE", None)
# On busy cores, the threads of OpenBLAS spin on each other, and the references in numpy take many times as long.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# A shell's background job ignores Ctrl-C, and so would the programs that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

PROVIDED_BY_CI = re.compile(
    "OARLOCK_TEST_MODELS|PP-OCR|package index|model hub|qemu|aarch64|cross[- ]|Relacy", re.IGNORECASE
)


def pytest_addoption(parser):
    parser.addoption("--op", action="append", help="run only the tests of this op, which may be given again")


def ops_tested_by(item):
    """A test is about the op that its parameter `name` holds, and those that its `op` mark lists."""
    parameter = item.callspec.params.get("name") if hasattr(item, "callspec") else None
    return [parameter, *(name for mark in item.iter_markers("op") for name in mark.args)]


def pytest_collection_modifyitems(config, items):
    if wanted := config.getoption("op"):
        items[:] = [item for item in items if any(name in wanted for name in ops_tested_by(item))]


def forbid_skip_in_ci(report):
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        if PROVIDED_BY_CI.search(reason):
            report.outcome = "failed"
            report.longrepr = f"CI must provide what this test needs. {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return forbid_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return forbid_skip_in_ci((yield))
