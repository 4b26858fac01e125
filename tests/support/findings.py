"""Picking a finding out of a trace, and following its advice."""

import re


def found(trace, kind):
    findings = trace.findings()
    return findings[findings.kind == kind]


def the_one(trace, kind):
    (finding,) = found(trace, kind).itertuples()
    assert set(finding.op_ids) <= set(trace.ops.op_id)
    assert "MPI" not in finding.advice or trace.processes["rank"].notna().any()
    return finding


def _settings(text):
    words = (word.rstrip(".") for word in text.split())
    return dict(word.split("=") for word in words if word.startswith("UCX_") and "=" in word)


def advised(finding):
    """The settings that the advice names, as a config."""
    settings = _settings(finding.advice)
    assert settings
    return settings


def removed(finding):
    """The settings that the advice says to remove."""
    return _settings(" ".join(re.findall("Remove (.*?) from the environment", finding.advice)))
