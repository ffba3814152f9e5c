import math
import sys
from unittest.mock import Mock

import numpy as np
import pytest
from matplotlib import colormaps
from scipy.special import expit, ndtr

import torch_models
import twinzoo
from model_specs import InputError
from parity.results import CheckReport, Measurement
from twinzoo import plots


def test_curves_are_the_runs_history(classifier):
    loss, accuracy = plots.curves(classifier).axes
    for line, key in zip((*loss.lines, *accuracy.lines), ("loss", "val_loss", "val_accuracy"), strict=True):
        assert line.get_xydata().tolist() == [[epoch["epoch"], epoch[key]] for epoch in classifier.history]


def test_curves_of_several_runs_share_their_panels(autoencoder, digits, tmp_path):
    twinzoo.train("sparse_ae", digits, out=tmp_path / "other", epochs=1, framework="torch", progress=False)
    figure = plots.curves(autoencoder, tmp_path / "other")
    lines = {ax.get_title(): len(ax.lines) for ax in figure.axes}
    assert (lines["loss"], lines["sparsity"]) == (4, 1)
    assert "other in PyTorch" in [text.get_text() for text in figure.legends[0].texts]


@pytest.mark.parametrize("options", [{"epochs": 30}, {"epochs": 500, "patience": 1, "learning_rate": 0.5}])
def test_live_curves_skip_quick_epochs_and_end_with_the_last(options, wine, monkeypatch):
    notebook = Mock()
    monkeypatch.setitem(sys.modules, "IPython.display", notebook)
    run = twinzoo.train("mlp", wine, on_epoch=plots.LiveCurves(), framework="torch", progress=False, **options)
    shown = [call.args[0] for call in notebook.display.return_value.update.call_args_list]
    epochs = [len(figure.axes[0].lines[0].get_xdata()) for figure in shown]
    assert (epochs[0], epochs[-1]) == (1, len(run.history))
    assert len(epochs) < 30


def test_live_curves_need_a_notebook(monkeypatch):
    monkeypatch.setitem(sys.modules, "IPython.display", None)
    with pytest.raises(InputError, match="need a notebook"):
        plots.LiveCurves()


def test_histograms_count_the_kernels_before_and_after(classifier):
    fresh = torch_models.create(classifier.spec, seed=0)
    for figure in (plots.weight_histograms(classifier), plots.weight_histograms(classifier.model, fresh)):
        for patch, net in zip(figure.axes[0].patches, (fresh, classifier.model), strict=True):
            counts, edges, _ = patch.get_data()
            kernel = next(net.parameters()).detach().numpy()
            np.testing.assert_array_equal(counts, np.histogram(kernel, edges)[0])
            assert counts.sum() == 64 * 512
    with pytest.raises(InputError, match="Pass them as before"):
        plots.weight_histograms(classifier.model)


@pytest.mark.parametrize(("model", "side"), [("mlp", 8), ("cnn", 3)])
def test_filters_are_the_first_layers_weights(model, side, tiles):
    net = torch_models.create(model, input_shape=(8, 8, 1))
    weights = next(net.parameters()).detach().numpy()[1].reshape(side, side)
    zoom = 2 if model == "cnn" else 1
    drawn = tiles(plots.filters(net, count=4).axes[0], side * zoom)[0, 1, ::zoom, ::zoom]
    expected = colormaps["RdBu_r"](0.5 + weights / np.abs(weights).max() / 2)
    np.testing.assert_allclose(drawn, expected[..., :3], atol=0.02)


def test_activation_functions_follow_their_formulas():
    formulas = {
        "relu": lambda x: np.maximum(x, 0),
        "leaky_relu": lambda x: np.maximum(x, x / 100),
        "prelu": lambda x: np.maximum(x, x / 4),
        "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
        "gelu": lambda x: x * ndtr(x),
        "silu": lambda x: x * expit(x),
        "tanh": np.tanh,
        "sigmoid": expit,
    }
    axes = {ax.get_title(): ax for ax in plots.activation_functions("torch").axes}
    for name, formula in formulas.items():
        x, y = axes[name].lines[0].get_data()
        np.testing.assert_allclose(y, formula(x), atol=1e-5)
    x, slope = axes["tanh"].lines[1].get_data()
    np.testing.assert_allclose(slope, 1 - np.tanh(x) ** 2, atol=1e-3)


def test_parity_differences_by_layer_and_by_step():
    measurements = (
        Measurement.that("shapes", "dense_1", True, ""),
        Measurement.of("outputs, float32", "dense_1", 1e-7, 1e-5),
        Measurement.of("outputs, float32", "dense_1 in training", 3e-7, 1e-5),
        Measurement.of("outputs, float32", "relu_1", math.inf, 1e-5),
        Measurement.of("gradients, float64", "dense_1.kernel", 2e-16, 1e-10),
        Measurement.of("lockstep training, float64", "dense_1.bias", 1e-15, 1e-9, step=10),
        Measurement.of("lockstep training, float64", "dense_1.kernel", 1e-14, 1e-9, step=20),
    )
    by_layer, by_step = plots.parity_differences(CheckReport("mlp", {}, measurements)).axes
    drawn = {line.get_label(): line.get_xydata().tolist() for line in (*by_layer.lines, *by_step.lines)}
    assert [label.get_text() for label in by_layer.get_xticklabels()] == ["dense_1", "relu_1"]
    assert drawn["outputs, float32"] == [[0, 3e-7], [1, 1]]
    assert drawn["gradients, float64"] == [[0, 2e-16]]
    assert drawn["lockstep training, float64"] == [[10, 1e-15], [20, 1e-14]]
    assert by_layer.collections[0].get_offsets().tolist() == [[1, 1]]
