"""The suite can fail: each fault is caught, and at its own place."""

import keras
import pytest
import torch
from torch.nn import functional as F

import parity
from keras_models import optimizers as keras_optimizers
from keras_models import training as keras_training
from model_specs import layers as L
from parity.lockstep import CHECK as LOCKSTEP
from torch_models import build, layers, losses

SMALL = {"input_shape": (8, 8, 1)}


def first_failure(name, steps=0, **options):
    report = parity.check(name, steps=steps, **SMALL | options)
    assert not report.ok
    assert report.first_failure.where in repr(report)
    return report.first_failure.check, report.first_failure.where


def test_flatten_order(monkeypatch):
    monkeypatch.setitem(build.BUILDERS, L.Flatten, lambda node: torch.nn.Flatten())
    assert first_failure("cnn") == ("outputs, float32", "flatten_1")


def test_flipped_kernel(monkeypatch):
    class Flipped(layers.Conv2d):
        def forward(self, x):
            return F.conv2d(x, self.weight.flip(2, 3), self.bias, padding=1)

    monkeypatch.setitem(
        build.BUILDERS, L.Conv, lambda node: (Flipped if node.name == "conv_2" else layers.Conv2d)(node)
    )
    assert first_failure("cnn") == ("outputs, float32", "conv_2")


def test_corner_aligned_upsampling(monkeypatch):
    def forward(self, x, kernel, bias):
        large = F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
        return F.conv2d(large, kernel.flip(2, 3), bias, padding=1)

    monkeypatch.setattr(layers.Spreading, "forward", forward)
    assert first_failure("conv_vae", input_shape=(16, 16, 1)) == (
        "outputs, float32",
        "upsample_1 + conv_transpose_1",
    )


def test_a_fault_that_shows_only_for_one_sample(monkeypatch):
    monkeypatch.setattr(layers.Spreading, "enlarge", lambda self, x: F.interpolate(x, scale_factor=2))
    place = "upsample_1 + conv_transpose_1 for one sample"
    assert first_failure("conv_vae", input_shape=(16, 16, 1)) == ("outputs, float64", place)


def test_wrong_pool_size(monkeypatch):
    monkeypatch.setitem(build.BUILDERS, L.MaxPool, lambda node: torch.nn.MaxPool2d(2, ceil_mode=True))
    assert first_failure("cnn", input_shape=(10, 10, 1)) == ("shapes", "max_pool_2")


def test_mean_for_sum(monkeypatch):
    monkeypatch.setattr(
        losses, "error", lambda spec, logits, target: F.binary_cross_entropy_with_logits(logits, target)
    )
    assert first_failure("shallow_ae") == ("loss terms, float32", "reconstruction")


def misplaced_bracket(goal, found, log):
    wanted = goal.sparsity_target
    return goal.sparsity_weight * (wanted * log(wanted / found) + (1 - wanted) * log(1 - wanted) / (1 - found))


def test_misplaced_bracket_in_kl(monkeypatch):
    def log(value):
        return torch.as_tensor(value, dtype=torch.float64).log()

    monkeypatch.setattr(losses, "sparsity", lambda goal, code, _: misplaced_bracket(goal, code.mean(0), log).sum())
    assert first_failure("sparse_ae") == ("loss terms, float32", "sparsity")


def test_a_fault_that_both_sides_share(monkeypatch):
    monkeypatch.setattr(losses, "kl", lambda goal, mean, *_: mean.square().sum())
    monkeypatch.setattr("keras_models.losses.kl", lambda goal, mean, *_: keras.ops.sum(keras.ops.square(mean)))
    assert first_failure("conv_vae") == ("loss terms against NumPy", "Keras kl")


def test_wrong_gradient_under_a_right_output(monkeypatch):
    class Detached(torch.nn.ReLU):
        def forward(self, x):
            return x + (x.relu() - x).detach()

    monkeypatch.setitem(build.BUILDERS, L.Activation, lambda node: Detached())
    assert first_failure("shallow_ae") == ("gradients, float64", "dense_1.bias")


def test_stock_keras_adam(monkeypatch):
    class Stock(keras_optimizers.Optimizer):
        def __init__(self, recipe, weights):
            super().__init__(recipe, weights)
            self.stock = keras.optimizers.Adam(recipe.learning_rate, epsilon=recipe.eps)
            self.stock.build(list(weights.values()))

        def apply(self, gradients, rate, step):
            self.stock.apply(gradients, list(self._weights.values()))

    monkeypatch.setattr(keras_training, "Optimizer", Stock)
    check, where = first_failure("shallow_ae", steps=1, schedule="constant")
    assert (check, where[:7]) == (LOCKSTEP, "step 1,")


def test_a_late_fault_is_traced_to_its_step(monkeypatch):
    class Late(keras_optimizers.Optimizer):
        def apply(self, gradients, rate, step):
            super().apply(gradients, rate * (1 + 1e-3 * keras.ops.cast(step >= 23, "float64")), step)

    monkeypatch.setattr(keras_training, "Optimizer", Late)
    check, where = first_failure("shallow_ae", steps=50)
    assert (check, where[:8]) == (LOCKSTEP, "step 24,")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_loss_that_overflows(monkeypatch):
    def naive(spec, logits, target):
        return -(target * logits.sigmoid().log() + (1 - target) * (1 - logits.sigmoid()).log()).sum() / len(logits)

    monkeypatch.setattr(losses, "error", naive)
    assert first_failure("shallow_ae") == ("finite on extreme inputs", "PyTorch, saturated")
