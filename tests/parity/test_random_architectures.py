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
    "running statistics after an unstable normalisation": specs.ModelSpec(
        kind="vae",
        input_shape=(4, 4, 1),
        latent_dim=3,
        encoder=(
            specs.ConvTranspose(filters=1, kernel=(2, 3), stride=3, activation="gelu"),
            *(specs.Upsample(factor=(2, factor), mode="bilinear") for factor in (2, 3)),
            *(specs.GlobalAvgPool(), specs.Dense(units=8), specs.LayerNorm(), specs.BatchNorm(), specs.Dense()),
        ),
        decoder=(specs.BatchNorm(), specs.Dense()),
        objective=specs.Objective(l2=0.01),
    ),
}


@pytest.mark.parametrize("case", FOUND)
def test_cases_that_random_draws_have_found(case):
    assert_twins(FOUND[case])
