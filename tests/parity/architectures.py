"""Random valid architectures, for Hypothesis."""

import math
from typing import get_args

from hypothesis import assume
from hypothesis import strategies as st

import model_specs as specs
from model_specs.layers import ActivationName

activations = st.sampled_from([None, *get_args(ActivationName)])
paddings = st.sampled_from(["same", "valid"])
widths = st.integers(2, 6)


def pairs(most):
    return st.tuples(st.integers(1, most), st.integers(1, most))


def convolutions(kind):
    common = {
        "filters": st.integers(1, 6),
        "kernel": pairs(4),
        "padding": paddings,
        "activation": activations,
    }
    return st.builds(kind, **common, stride=pairs(3), bias=st.booleans()) | st.builds(kind, **common, dilation=pairs(3))


def pools(kind):
    return st.builds(kind, size=pairs(3), stride=st.none() | pairs(3), padding=paddings)


shape_keeping = st.one_of(
    st.builds(specs.BatchNorm, activation=activations, momentum=st.sampled_from([0.1, 0.37])),
    st.builds(specs.Dropout, rate=st.sampled_from([0.1, 0.45])),
    st.builds(specs.Scale),
    st.builds(specs.Activation, function=st.sampled_from(get_args(ActivationName))),
)
upsamplings = st.builds(specs.Upsample, factor=pairs(3), mode=st.sampled_from(["nearest", "bilinear"]))


def projected(kind, **settings):
    """A residual block whose two branches each give six channels or features."""
    branch = st.builds(kind, activation=activations, **settings)
    return st.builds(specs.Residual, layers=st.tuples(branch, shape_keeping), shortcut=st.tuples(branch))


# Each draws a short run of layers. Normalising over two or three channels would magnify rounding error alone.
image_runs = st.one_of(
    st.tuples(convolutions(specs.Conv)),
    st.tuples(convolutions(specs.ConvTranspose)),
    st.tuples(pools(specs.MaxPool) | pools(specs.AvgPool)),
    st.tuples(upsamplings),
    st.tuples(
        st.just(specs.Conv(filters=16, kernel=1)),
        upsamplings,
        convolutions(specs.Conv) | convolutions(specs.ConvTranspose),
    ),
    st.tuples(st.just(specs.Conv(filters=8)), st.builds(specs.LayerNorm, activation=activations)),
    st.tuples(projected(specs.Conv, filters=st.just(6), kernel=pairs(3))),
    st.tuples(shape_keeping),
)
vector_runs = st.one_of(
    st.tuples(st.builds(specs.Dense, units=widths, activation=activations, bias=st.booleans())),
    st.tuples(st.just(specs.Dense(units=8)), st.builds(specs.LayerNorm)),
    st.tuples(projected(specs.Dense, units=st.just(6))),
    st.tuples(shape_keeping),
)


@st.composite
def architectures(draw):
    def some(runs, most):
        return [layer for run in draw(st.lists(runs, min_size=1, max_size=most)) for layer in run]

    kind = draw(st.sampled_from(["classifier", "regressor", "autoencoder", "vae"]))
    shape = draw(st.tuples(st.integers(3, 11), st.integers(3, 11), st.integers(1, 3)))
    to_vector = draw(st.sampled_from([specs.Flatten(), specs.GlobalAvgPool()]))
    body = (*some(image_runs, 3), to_vector, *some(vector_runs, 2), specs.Dense())
    losses = {"classifier": ["cross_entropy", "bce"], "regressor": []}.get(kind, ["bce"])
    objective = {
        "loss": draw(st.sampled_from([*losses, "squared_error", "absolute_error"])),
        "l1": draw(st.sampled_from([0, 0.01])),
        "l2": draw(st.sampled_from([0, 0.01])),
        "input_noise": draw(st.sampled_from([0, 0.2])),
    }
    if kind == "classifier":
        fields = {"layers": body, "classes": draw(st.integers(2, 4))}
        objective["label_smoothing"] = draw(st.sampled_from([0, 0.1]))
    elif kind == "regressor":
        fields = {"layers": body, "targets": draw(st.integers(1, 3))}
    else:
        fields = {
            "encoder": body,
            "decoder": (*some(vector_runs, 1), specs.Dense()),
            "latent_dim": draw(widths),
        }
    try:
        spec = specs.ModelSpec(kind=kind, input_shape=shape, objective=specs.Objective(**objective), **fields)
    except ValueError:
        assume(False)
    assume(all(math.prod(node.output_shape) < 20_000 for node in spec.nodes))
    return spec
