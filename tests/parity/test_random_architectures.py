import pytest
from hypothesis import Phase, given, settings

import parity
from tests.parity.architectures import architectures


def assert_twins(spec):
    report = parity.check(spec, steps=0)
    assert report.ok, report
    assert "gradients, float64" in report.summary()


@settings(max_examples=36, phases=[Phase.generate])
@given(architectures())
def test_random_architectures_are_twins(spec):
    assert_twins(spec)


@pytest.mark.slow
@settings(max_examples=1000)
@given(architectures())
def test_a_thousand_random_architectures_are_twins(spec):
    assert_twins(spec)
