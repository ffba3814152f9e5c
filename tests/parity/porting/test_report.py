import json
import math

import pytest

from parity.porting import Finding, Report


def report(*findings, unchecked=()):
    return Report(not findings, True, 1e-7, findings, [], unchecked, [("dense", "fc")], [(3, 4)])


def test_json_is_strict_and_has_no_infinity():
    data = json.loads(report(Finding("architecture", "dense", "fc", math.inf)).to_json(), parse_constant=pytest.fail)
    assert data["ok"] is False
    assert (data["findings"][0]["difference"], data["findings"][0]["confirmed"]) == (None, False)


def test_names_stay_text_in_the_table_and_in_html():
    shown = report(Finding("weights", "[red]a[/]", "<b>fc</b>", 0.5, "Cause [1].", "model[0].eps = 1"))
    assert "[red]a[/]" in str(shown)
    assert "model[0].eps = 1" in str(shown)
    assert "&lt;b&gt;fc" in shown._repr_html_()


def test_a_cause_that_repeats_takes_one_row():
    text = str(report(*(Finding("training", f"norm{i}", f"bn{i}", 0.9, "The momentum.") for i in range(9))))
    assert text.count("The momentum.") == 1
    assert "and 6 more" in text


def test_what_was_not_checked_fails_the_assertion():
    report().assert_ok()
    with pytest.raises(AssertionError, match="Not checked: gradients"):
        report(unchecked=["gradients."]).assert_ok()
