"""Ports with one fault each, and the same ports mended."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from keras import layers, ops, random
from torch import nn
from torch.nn import functional as F

from tests.parity.porting.correct_ports import attend, keras_attention
from tests.parity.porting.pairs import Net, Subclassed, batch, chain, functional, port, tokens


@dataclass
class Fault:
    """`build(wrong)` gives both models and an example. `words` are in the finding's cause or fix."""

    build: Callable
    place: tuple[str, str]
    words: str


def one_step(shape, keras_layer, faulty, mended, words):
    """A fault in a single stock layer, which Keras names "it"."""

    def build(wrong):
        return chain(shape, keras_layer(name="it")), port((faulty if wrong else mended)()), batch(*shape)

    return Fault(build, ("it", "0"), words)


def between_dense(keras_layer, faulty, mended, words):
    """A fault in a functional call, which is reported at the module after it."""

    def build(wrong):
        model = chain((4,), layers.Dense(6), keras_layer(name="it"), layers.Dense(2))
        step = faulty if wrong else mended
        return model, Net(lambda m, x: m.b(step(m.a(x))), a=nn.Linear(4, 6), b=nn.Linear(6, 2)), batch(4)

    return Fault(build, ("it", "b"), words)


def layer(kind, *args, **kwargs):
    return lambda **name: kind(*args, **kwargs, **name)


def softmax_on_one_side(wrong):
    model = chain((784,), layers.Dense(128, activation="relu"), layers.Dense(10, activation="softmax", name="it"))
    ending = [] if wrong else [nn.Softmax(1)]
    return model, port(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10), *ending), batch(784)


def sigmoid_on_one_side(wrong):
    return chain((4,), layers.Dense(1, name="it")), port(nn.Linear(4, 1), *[nn.Sigmoid()] * wrong), batch(4)


def prelu_slopes(wrong):
    model = chain((28, 28, 1), layers.Conv2D(32, 3), layers.PReLU(shared_axes=None if wrong else [1, 2, 3], name="it"))
    return model, port(nn.Conv2d(1, 32, 3), nn.PReLU()), batch(28, 28, 1)


def gru_reset(wrong):
    model = chain((5, 3), layers.GRU(4, reset_after=not wrong, name="it"))
    return model, Net(lambda m, x: m.rnn(x)[0][:, -1], rnn=nn.GRU(3, 4, batch_first=True)), batch(5, 3)


def rnn_batch_axis(wrong):
    model = chain((5, 3), layers.LSTM(4, name="it"))
    return model, Net(lambda m, x: m.rnn(x)[0][:, -1], rnn=nn.LSTM(3, 4, batch_first=not wrong)), batch(5, 3)


def last_step_of_both_directions(wrong):
    def run(m, x):
        sequence, last = m.rnn(x)
        return m.head(sequence[:, -1] if wrong else torch.cat(list(last), 1))

    model = chain((5, 3), layers.Bidirectional(layers.GRU(2), name="it"), layers.Dense(2))
    rnn = nn.GRU(3, 2, batch_first=True, bidirectional=True)
    return model, Net(run, rnn=rnn, head=nn.Linear(4, 2)), batch(5, 3)


def padding_mask(wrong):
    model = chain((6,), layers.Embedding(20, 3, mask_zero=wrong), layers.LSTM(4, name="it"), dtype="int32")
    parts = {"embed": nn.Embedding(20, 3), "rnn": nn.LSTM(3, 4, batch_first=True)}
    return model, Net(lambda m, x: m.rnn(m.embed(x))[0][:, -1], **parts), tokens(6)


def stock_attention(heads=2, batch_first=True, **arguments):
    attention = nn.MultiheadAttention(8, heads, batch_first=batch_first)
    return Net(lambda m, x: m.attention(x, x, x, **arguments)[0], attention=attention)


def attention_heads(wrong):
    return keras_attention(), stock_attention(heads=4 if wrong else 2), batch(5, 8)


def attention_batch_axis(wrong):
    return keras_attention(), stock_attention(batch_first=not wrong), batch(5, 8)


def causal_mask(wrong):
    mask = None if wrong else nn.Transformer.generate_square_subsequent_mask(5)
    return keras_attention(use_causal_mask=True), stock_attention(attn_mask=mask), batch(5, 8)


def attention_scale(wrong):
    def run(m, x):
        return m.out(attend(*m.qkv(x).chunk(3, -1), scale=8**-0.5 if wrong else 0.5))

    return keras_attention(), Net(run, qkv=nn.Linear(8, 24), out=nn.Linear(8, 8)), batch(5, 8)


def concatenation_order(wrong):
    model = functional(lambda x: layers.Dense(2)(layers.Concatenate(name="it")([x, layers.Dense(3)(x)])), (4,))
    order = -1 if wrong else 1
    net = Net(lambda m, x: m.b(torch.cat([x, m.a(x)][::order], 1)), a=nn.Linear(4, 3), b=nn.Linear(7, 2))
    return model, net, batch(4)


def residual_connection(wrong):
    model = functional(lambda x: layers.Dense(2)(layers.Add(name="it")([x, layers.Dense(4)(x)])), (4,))
    net = Net(lambda m, x: m.b(m.a(x) if wrong else m.a(x) + x), a=nn.Linear(4, 4), b=nn.Linear(4, 2))
    return model, net, batch(4)


def activation_in_place_on_the_shortcut(wrong):
    parts = {"a": layers.Dense(4), "b": layers.Dense(4), "c": layers.Dense(2, name="it")}
    model = Subclassed(lambda m, x: m.c((h := m.a(x)) + m.b(ops.relu(h))), **parts)
    parts = {"a": nn.Linear(4, 4), "relu": nn.ReLU(inplace=wrong), "b": nn.Linear(4, 4), "c": nn.Linear(4, 2)}
    return model, Net(lambda m, x: m.c((h := m.a(x)) + m.b(m.relu(h))), **parts), batch(4)


def rescaling(wrong):
    model = chain((4, 4, 3), layers.Rescaling(1 / 127.5, -1, name="it"), layers.Conv2D(2, 3))
    net = Net(lambda m, x: m.conv(x if wrong else x / 127.5 - 1), conv=nn.Conv2d(3, 2, 3))
    return model, net, np.abs(batch(4, 4, 3)) * 100


def flattened_output(wrong):
    net = Net(lambda m, x: (m.conv(x) if wrong else m.conv(x).movedim(1, -1)).flatten(1), conv=nn.Conv2d(2, 3, 1))
    return chain((4, 4, 2), layers.Conv2D(3, 1), layers.Flatten(name="it")), net, batch(4, 4, 2)


def sampling_spread(wrong):
    def sample(m, x):
        return m.decoder(m.mean(x) + ops.exp(m.log_variance(x) / 2) * random.normal((3, 2)))

    def run(m, x):
        spread = (m.log_variance(x) * (1.0 if wrong else 0.5)).exp()
        return m.decoder(m.mean(x) + spread * torch.randn_like(spread))

    model = Subclassed(sample, mean=layers.Dense(2), log_variance=layers.Dense(2), decoder=layers.Dense(4, name="it"))
    return (
        model,
        Net(run, mean=nn.Linear(4, 2), log_variance=nn.Linear(4, 2), decoder=nn.Linear(2, 4)),
        batch(4),
    )


def missing_pooling(wrong):
    model = chain((4, 4, 2), layers.MaxPool2D(name="it"), layers.Conv2D(2, 1), layers.GlobalAvgPool2D())
    pool = nn.Identity() if wrong else nn.MaxPool2d(2)
    return model, port(pool, nn.Conv2d(2, 2, 1), nn.AdaptiveAvgPool2d(1)), batch(4, 4, 2)


def reflected_border(wrong):
    pad = layers.Lambda(lambda x: ops.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], "reflect"))
    conv = nn.Conv2d(2, 3, 3, padding=1, padding_mode="zeros" if wrong else "reflect")
    return chain((5, 5, 2), pad, layers.Conv2D(3, 3, name="it")), port(conv), batch(5, 5, 2)


def border_after_a_reshape_to_a_cube(wrong):
    ending = layers.Conv2D(2, 3, padding="same", name="it")
    model = chain((5,), layers.Dense(64), layers.Reshape((4, 4, 4)), layers.Conv2DTranspose(3, 4, 2, "same"), ending)
    conv = nn.Conv2d(3, 2, 3, padding=1, padding_mode="reflect" if wrong else "zeros")
    return model, port(nn.Linear(5, 64), nn.Unflatten(1, (4, 4, 4)), nn.ConvTranspose2d(4, 3, 4, 2, 1), conv), batch(5)


def standardised(wrong):
    mean, std = torch.tensor([0.5, 0.4, 0.3]).view(3, 1, 1), torch.tensor([0.2, 0.3, 0.4]).view(3, 1, 1)
    norm = layers.Normalization(mean=[0.5, 0.4, 0.3], variance=[0.04, 0.09, 0.16], name="it")
    net = Net(lambda m, x: m.conv(x if wrong else (x - mean) / std), conv=nn.Conv2d(3, 2, 3))
    return chain((4, 4, 3), norm, layers.Conv2D(2, 3)), net, batch(4, 4, 3)


def extra_pooling(wrong):
    model = chain((4, 4, 2), layers.Conv2D(2, 1, name="it"), layers.GlobalAvgPool2D())
    pool = nn.MaxPool2d(2) if wrong else nn.Identity()
    return model, port(pool, nn.Conv2d(2, 2, 1), nn.AdaptiveAvgPool2d(1)), batch(4, 4, 2)


def first_step_of_a_time_major_rnn(wrong):
    def run(m, x):
        return m.rnn(x.transpose(0, 1), torch.zeros(1, len(x), 4))[0][0 if wrong else -1]

    return chain((5, 2), layers.GRU(4, name="it")), Net(run, rnn=nn.GRU(2, 4)), batch(5, 2)


def swapped_directions(wrong):
    def run(m, x):
        last = m.rnn(x)[1][0]
        return m.head(torch.cat((last[-1], last[-2]) if wrong else (last[-2], last[-1]), 1))

    first = layers.Bidirectional(layers.LSTM(2, return_sequences=True))
    model = chain((5, 3), first, layers.Bidirectional(layers.LSTM(2), name="it"), layers.Dense(2))
    rnn = nn.LSTM(3, 2, 2, batch_first=True, bidirectional=True)
    return model, Net(run, rnn=rnn, head=nn.Linear(4, 2)), batch(5, 3)


FAULTS = {
    "reflected border": Fault(reflected_border, ("it", "0"), "padding_mode = 'reflect'"),
    "after a reshape to a cube": Fault(border_after_a_reshape_to_a_cube, ("it", "3"), "padding_mode = 'zeros'"),
    "standardised in Keras": Fault(standardised, ("it", "conv"), "Keras standardises"),
    "extra pooling": Fault(extra_pooling, ("it", "0"), "Keras does nothing"),
    "first step, time-major": Fault(first_step_of_a_time_major_rnn, ("it", "rnn"), "x[-1]"),
    "swapped directions": Fault(swapped_directions, ("it", "head"), "different order"),
    "'same' with a stride": one_step(
        (28, 28, 1),
        layer(layers.Conv2D, 2, 3, 2, "same"),
        layer(nn.Conv2d, 1, 2, 3, 2, 1),
        lambda: port(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(1, 2, 3, 2)),
        "F.pad(x, (0, 1, 0, 1))",
    ),
    "transposed convolution": one_step(
        (5, 5, 2),
        layer(layers.Conv2DTranspose, 2, 3, 2, "same"),
        layer(nn.ConvTranspose2d, 2, 2, 3, 2, 1, 1),
        lambda: port(nn.ConvTranspose2d(2, 2, 3, 2), nn.ZeroPad2d((0, -1, 0, -1))),
        "shifted by one pixel",
    ),
    "causal padding": one_step(
        (7, 2),
        layer(layers.Conv1D, 3, 3, padding="causal", dilation_rate=2),
        layer(nn.Conv1d, 2, 3, 3, padding="same", dilation=2),
        lambda: port(nn.ZeroPad1d((4, 0)), nn.Conv1d(2, 3, 3, dilation=2)),
        "F.pad(x, (4, 0))",
    ),
    "BatchNorm epsilon": one_step(
        (4,),
        layer(layers.BatchNormalization, momentum=0.9),
        layer(nn.BatchNorm1d, 4),
        layer(nn.BatchNorm1d, 4, 1e-3),
        "model[0].eps = 0.001",
    ),
    "LayerNorm epsilon": one_step(
        (4,),
        layer(layers.LayerNormalization, epsilon=1e-6),
        layer(nn.LayerNorm, 4),
        layer(nn.LayerNorm, 4, 1e-6),
        "eps = 1e-06",
    ),
    "groups": one_step(
        (3, 3, 4),
        layer(layers.GroupNormalization, 2, epsilon=1e-5),
        layer(nn.GroupNorm, 4, 4),
        layer(nn.GroupNorm, 2, 4),
        "num_groups = 2",
    ),
    "average pooling": one_step(
        (4, 4, 1),
        layer(layers.AveragePooling2D, 3, 1, "same"),
        layer(nn.AvgPool2d, 3, 1, 1),
        layer(nn.AvgPool2d, 3, 1, 1, count_include_pad=False),
        "count_include_pad = False",
    ),
    "max-pool rounding": one_step(
        (7, 7, 2),
        layer(layers.MaxPooling2D, 2, padding="same"),
        layer(nn.MaxPool2d, 2),
        layer(nn.MaxPool2d, 2, ceil_mode=True),
        "ceil_mode = True",
    ),
    "max against average": one_step(
        (4, 4, 2),
        layer(layers.AveragePooling2D, 2),
        layer(nn.MaxPool2d, 2),
        layer(nn.AvgPool2d, 2),
        "avg_pool2d",
    ),
    "align_corners": one_step(
        (4, 4, 1),
        layer(layers.UpSampling2D, interpolation="bilinear"),
        layer(nn.Upsample, scale_factor=2, mode="bilinear", align_corners=True),
        layer(nn.Upsample, scale_factor=2, mode="bilinear"),
        "align_corners = False",
    ),
    "LeakyReLU layer": one_step((4,), layers.LeakyReLU, nn.LeakyReLU, layer(nn.LeakyReLU, 0.3), "negative_slope = 0.3"),
    "leaky_relu function": between_dense(
        layer(layers.Activation, "leaky_relu"),
        F.leaky_relu,
        lambda x: F.leaky_relu(x, 0.2),
        "negative_slope=0.2",
    ),
    "a slope inside a Lambda": between_dense(
        layer(layers.Lambda, lambda x: ops.leaky_relu(x, 0.137)),
        F.leaky_relu,
        lambda x: F.leaky_relu(x, 0.137),
        "negative_slope=0.137",
    ),
    "GELU": between_dense(
        layer(layers.Lambda, ops.gelu), F.gelu, lambda x: F.gelu(x, approximate="tanh"), "approximate='tanh'"
    ),
    "ReLU6, seen only in saturation": between_dense(layer(layers.ReLU, 6), F.relu, F.relu6, "ReLU6"),
    "softmax axis": between_dense(layers.Softmax, lambda x: x.softmax(0), lambda x: x.softmax(1), "dim=1"),
    "softmax on one side": Fault(softmax_on_one_side, ("it", "2"), "Keras applies Softmax"),
    "sigmoid on one side": Fault(sigmoid_on_one_side, ("it", "1"), "PyTorch applies sigmoid"),
    "PReLU slopes": Fault(prelu_slopes, ("it", "1"), "shared_axes=[1, 2, 3]"),
    "reset_after": Fault(gru_reset, ("it", "rnn"), "reset_after=True"),
    "batch_first in an RNN": Fault(rnn_batch_axis, ("it", "rnn"), "batch_first = True"),
    "last step of both directions": Fault(last_step_of_both_directions, ("it", "head"), "backward direction"),
    "padding mask": Fault(padding_mask, ("it", "rnn"), "pack_padded_sequence"),
    "attention heads": Fault(attention_heads, ("attention", "attention"), "num_heads=2"),
    "batch_first in attention": Fault(attention_batch_axis, ("attention", "attention"), "batch_first = True"),
    "causal mask": Fault(causal_mask, ("attention", "attention"), "use_causal_mask"),
    "attention scale": Fault(attention_scale, ("attention", "out"), "other=0.5"),
    "concatenation order": Fault(concatenation_order, ("it", "b"), "different order"),
    "residual connection": Fault(residual_connection, ("it", "b"), "residual connection from the input of a"),
    "in-place activation": Fault(activation_in_place_on_the_shortcut, ("it", "relu"), "inplace = False"),
    "rescaling": Fault(rescaling, ("it", "conv"), "x * 0.007843"),
    "flattened output": Fault(flattened_output, ("it", "conv"), "permute(0, 2, 3, 1)"),
    "spread of a sample": Fault(sampling_spread, ("it", "decoder"), "other=0.5"),
    "missing pooling": Fault(missing_pooling, ("it", "1"), "MaxPooling2D"),
}
