"""Short ways to write the models that these tests compare."""

import keras
import numpy as np
import torch
from torch import nn


def batch(*shape):
    return np.random.default_rng(1).standard_normal((3, *shape)).astype("float32")


def tokens(length, vocabulary=20):
    """Rows that end in 0, 2 and 3 steps of padding."""
    ids = np.random.default_rng(1).integers(1, vocabulary, (3, length))
    ids[1, -2:] = ids[2, -3:] = 0
    return ids


def chain(shape, *layers, dtype=None):
    return keras.Sequential([keras.Input(shape, dtype=dtype), *layers])


def functional(connect, *shapes):
    inputs = [keras.Input(shape) for shape in shapes]
    return keras.Model(inputs if len(inputs) > 1 else inputs[0], connect(*inputs))


def port(*modules):
    return nn.Sequential(*modules).eval()


class Net(nn.Module):
    """A module whose forward pass is `run(self, *inputs)`, with its parts declared in the given order."""

    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            setattr(self, name, part)
        self.eval()

    def forward(self, *inputs):
        return self.run(self, *inputs)


class Subclassed(keras.Model):
    """The same for Keras. It is not built until it is called."""

    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            setattr(self, name, part)

    def call(self, inputs):
        return self.run(self, inputs)


def scramble(model):
    """Give every weight a value of its own, so that a zero bias or a unit variance hides nothing."""
    rng = np.random.default_rng(2)

    def draw(name, shape):
        return rng.uniform(0.5, 1.5, shape) if "var" in name.rpartition(".")[2] else rng.normal(0, 0.3, shape)

    if isinstance(model, keras.Layer):
        for variable in model.weights:
            variable.assign(draw(variable.name, variable.shape))
    else:
        for name, tensor in model.state_dict().items():
            if tensor.is_floating_point():
                tensor.copy_(torch.tensor(draw(name, tensor.shape)))
    return model


def places(report):
    return [(finding.keras_layer, finding.torch_module) for finding in report.findings]
