import io
import subprocess
import sys

import numpy as np
import pytest
import torch
from matplotlib import colormaps, rc_context
from PIL import Image
from sklearn.metrics import confusion_matrix

import torch_models
from model_specs import InputError
from model_specs.preprocessing import Preprocessing
from twinzoo import plots


def softmax_of(run, split):
    return run.model(torch.from_numpy(split.inputs()).movedim(-1, 1)).softmax(dim=1).detach().numpy()


def linear(model, weights, bias):
    net = torch_models.create(model, input_shape=(2,))
    with torch.no_grad():
        for parameter, value in zip(net.parameters(), ([weights], [bias]), strict=True):
            parameter.copy_(torch.tensor(value))
    return net


def test_the_confusion_matrix_is_scikit_learns(classifier, digits):
    expected = confusion_matrix(digits.test.y, softmax_of(classifier, digits.test).argmax(axis=1))
    (ax,) = plots.confusion_matrix(classifier, digits).axes
    assert not np.array_equal(expected, expected.T)
    np.testing.assert_array_equal(ax.images[0].get_array(), expected)
    assert all(int(text.get_text()) == expected.T[text.get_position()] for text in ax.texts)


def test_the_surest_mistake_comes_first(classifier, digits):
    probabilities = softmax_of(classifier, digits.test)
    answers = probabilities.argmax(axis=1)
    row = np.argmax(probabilities.max(axis=1) * (answers != digits.test.y))
    first = plots.mistakes(classifier, digits, count=3).axes[0]
    np.testing.assert_array_equal(first.images[0].get_array()[..., :1], digits.test.inputs()[row])
    assert first.get_title() == f"said {answers[row]} ({probabilities[row].max():.0%})\nis {digits.test.y[row]}"


def test_a_tables_mistakes_are_bars_and_none_is_said_so():
    net, x = linear("perceptron", [1.0, 0.0], 0.0), np.array([[2.0, 0.5], [-1.0, 0.5], [3.0, 0.5]])
    (ax,) = plots.mistakes(net, (x, [0, 0, 1])).axes
    assert [label.get_text() for label in ax.get_yticklabels()] == ["row 0: said 1, is 0"]
    assert ax.patches[0].get_width() == pytest.approx(1 / (1 + np.exp(-2)))
    assert plots.mistakes(net, (x, [1, 0, 1])).axes[0].texts[0].get_text() == "No mistakes in 3 rows."


def test_the_boundary_lies_where_the_logit_is_zero_over_any_range():
    net = linear("perceptron", [1.0, 2.0], -150.0)
    (ax,) = plots.decision_boundary(net, x_range=(0, 300), y_range=(-100, 50)).axes
    assert (ax.get_xlim(), ax.get_ylim()) == ((0, 300), (-100, 50))
    is_class_1 = np.all(ax.images[0].get_array()[..., :3] == colormaps["tab10"](1)[:3], axis=2)
    x, y = np.meshgrid(np.linspace(0, 300, 300), np.linspace(50, -100, 300))
    assert np.mean(is_class_1 == (x + 2 * y > 150)) > 0.99


def test_the_boundary_takes_its_range_from_the_data():
    net = linear("perceptron", [1.0, 2.0], 0.0)
    (ax,) = plots.decision_boundary(net, "xor", y_range=(-9, 9)).axes
    assert len(ax.collections[0].get_offsets()) == 4
    assert ax.get_xlim() == pytest.approx((0, 1), abs=0.1)
    assert ax.get_ylim() == (-9, 9)


def test_a_regressors_answers_stand_against_the_truth():
    x, truth = np.array([[1.0, 2.0], [3.0, 5.0]]), np.array([0.5, 20.0])
    (ax,) = plots.predictions(linear("linear_regression", [1.0, 2.0], 1.0), (x, truth)).axes
    np.testing.assert_allclose(ax.collections[0].get_offsets(), [[0.5, 6], [20, 14]])


def test_users_text_is_never_read_as_mathematics():
    net, names = linear("perceptron", [1.0, 0.0], 0.0), (r"$\nonsense{$", "_$5 to $9")
    net.preprocessing = Preprocessing(kind="table", shape=(2,), columns=("$a^$", "b"), class_names=names)
    data = np.array([[1.0, 0.5], [-1.0, 0.5]]), np.array(names)
    for draw in (plots.confusion_matrix, plots.mistakes, plots.decision_boundary):
        svg = io.StringIO()
        with rc_context({"svg.fonttype": "none"}):
            draw(net, data).savefig(svg, format="svg")
        assert all(name in svg.getvalue() for name in names)


def test_a_notebook_gets_a_png_and_pyplot_is_never_imported(classifier, digits):
    figure = plots.confusion_matrix(classifier, digits)
    assert Image.open(io.BytesIO(figure._repr_png_())).width == int(figure.get_figwidth() * figure.dpi)
    code = "import sys, twinzoo; twinzoo.plots.curves; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "matplotlib.figure" in loaded
    assert not {"matplotlib.pyplot", "keras", "torch"} & set(loaded)


def test_pictures_that_do_not_fit_are_refused(classifier, digits):
    net = linear("perceptron", [1.0, 0.0], 0.0)
    for draw, message in (
        (lambda: plots.confusion_matrix(classifier, digits.test.inputs()), "needs labels"),
        (lambda: plots.decision_boundary(classifier, digits), "needs a model of two features"),
        (lambda: plots.decision_boundary(net), "x_range must be"),
        (lambda: plots.decision_boundary(net, "xor", y_range=(1, 1)), "y_range must be"),
    ):
        with pytest.raises(InputError, match=message):
            draw()
