import pytest
from hypothesis import Phase, given, settings

import model_specs as specs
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
@settings(max_examples=1000, phases=[Phase.generate])
@given(architectures())
def test_a_thousand_random_architectures_are_twins(spec):
    assert_twins(spec)


def classifier(shape, *layers):
    return specs.ModelSpec(kind="classifier", input_shape=shape, layers=(*layers, specs.Dense()))


NORMS = (specs.BatchNorm(), specs.Dense(units=2), specs.Dense(units=8), specs.LayerNorm())
FOUND = {
    "a mean over many pixels": classifier((5, 5, 2), specs.Upsample(factor=(4, 6)), specs.GlobalAvgPool(), *NORMS),
    "normalising samples that pooling makes alike": classifier((9, 11, 1), specs.GlobalAvgPool(), *NORMS),
    "a gradient that is truly zero": classifier(
        (7, 9, 3), specs.GlobalAvgPool(), specs.Dense(units=8), specs.LayerNorm(), specs.BatchNorm()
    ),
}


@pytest.mark.parametrize("case", FOUND)
def test_cases_that_random_draws_have_found(case):
    assert_twins(FOUND[case])
