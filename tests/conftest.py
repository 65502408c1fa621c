"""Rules for the whole suite: in CI, a test may not skip for want of a model or a tool."""

import os
import re

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

PROVIDED_BY_CI = re.compile(
    "OARLOCK_TEST_MODELS|PP-OCR|package index|model hub|qemu|aarch64|cross[- ]|Relacy", re.IGNORECASE
)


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
