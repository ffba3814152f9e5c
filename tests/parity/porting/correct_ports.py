"""Pairs that are right. Each gives the two models and an example."""

import keras
import numpy as np
import torch
from keras import layers, ops
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence

from tests.parity.porting.pairs import Net, Subclassed, batch, chain, functional, port, tokens


def batch_norm(kind, size):
    return kind(size, eps=1e-3, momentum=0.01)


def cnn_with_functional_calls():
    model = chain(
        (10, 10, 3),
        layers.Conv2D(4, 3, padding="same", activation="relu"),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.BatchNormalization(),
        layers.Dropout(0.3),
        layers.Dense(5, activation="softmax"),
    )

    def run(m, x):
        x = F.max_pool2d(m.conv(x), 2).relu_()
        x = F.dropout(m.norm(x.view(x.size(0), -1)), 0.3, m.training)
        return m.head(x).softmax(1)

    parts = {
        "head": nn.Linear(100, 5),
        "norm": batch_norm(nn.BatchNorm1d, 100),
        "conv": nn.Conv2d(3, 4, 3, padding=1),
    }
    return model, Net(run, **parts), batch(10, 10, 3)


def port_that_flattens_as_keras_does():
    model = chain((6, 6, 2), layers.Conv2D(4, 3), layers.Flatten(), layers.Dense(3))
    net = Net(lambda m, x: m.b(m.a(x).permute(0, 2, 3, 1).flatten(1)), a=nn.Conv2d(2, 4, 3), b=nn.Linear(64, 3))
    return model, net, batch(6, 6, 2)


def generator():
    model = chain(
        (5,),
        layers.Dense(36),
        layers.BatchNormalization(),
        layers.LeakyReLU(0.2),
        layers.Reshape((3, 3, 4)),
        layers.Conv2DTranspose(4, 4, 2, "same"),
        layers.Conv2DTranspose(2, 3, 2, "same", activation="tanh"),
    )
    net = Net(
        lambda m, z: m.last(m.up(m.stem(z).view(-1, 4, 3, 3)))[..., :-1, :-1].tanh(),
        stem=port(nn.Linear(5, 36), batch_norm(nn.BatchNorm1d, 36), nn.LeakyReLU(0.2, inplace=True)),
        up=nn.ConvTranspose2d(4, 4, 4, 2, 1),
        last=nn.ConvTranspose2d(4, 2, 3, 2),
    )
    return model, net, batch(5)


def convolutions_of_every_kind():
    model = chain(
        (9, 9, 4),
        layers.ZeroPadding2D(1),
        layers.Conv2D(4, 3, 2, groups=2),
        layers.GroupNormalization(2),
        layers.DepthwiseConv2D(3, depth_multiplier=2, padding="same"),
        layers.PReLU(shared_axes=[1, 2]),
        layers.SeparableConv2D(6, 3, dilation_rate=2, padding="same"),
        layers.Dense(3),
    )
    net = port(
        nn.Conv2d(4, 4, 3, 2, 1, groups=2),
        nn.GroupNorm(2, 4, eps=1e-3),
        nn.Conv2d(4, 8, 3, padding=1, groups=4),
        nn.PReLU(8),
        nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=8, bias=False),
        nn.Conv2d(8, 6, 1),
        nn.Conv2d(6, 3, 1),
    )
    return model, net, batch(9, 9, 4)


def causal_1d_with_as_many_steps_as_channels():
    model = chain((4, 4), layers.Conv1D(4, 2, padding="causal"), layers.Conv1DTranspose(3, 2, 2))
    net = Net(lambda m, x: m.b(m.a(x)[..., :-1]), a=nn.Conv1d(4, 4, 2, padding=1), b=nn.ConvTranspose1d(4, 3, 2, 2))
    return model, net, batch(4, 4)


def volumes():
    model = chain(
        (4, 5, 6, 2),
        layers.Conv3D(3, 2),
        layers.LayerNormalization(axis=(1, 2, 3, 4)),
        layers.Conv3DTranspose(2, 2),
        layers.Flatten(),
        layers.Dense(2),
    )
    net = port(
        nn.Conv3d(2, 3, 2),
        nn.LayerNorm((3, 3, 4, 5), eps=1e-3),
        nn.ConvTranspose3d(3, 2, 2),
        nn.Flatten(),
        nn.Linear(240, 2),
    )
    return model, net, batch(4, 5, 6, 2)


def equal_branches_called_in_another_order():
    def connect(x):
        left, right = (layers.Dense(4)(layers.Dense(4, activation="tanh")(x)) for _ in range(2))
        hidden = layers.Dense(4)(layers.Concatenate()([left, right])) + x
        return layers.Dense(2)(hidden), layers.Dense(2)(hidden)

    def run(m, x):
        right = m.d(m.c(x).tanh())
        hidden = m.mix(torch.cat([m.b(m.a(x).tanh()), right], 1))
        hidden += x
        spread = m.spread(hidden)
        return m.mean(hidden), spread

    parts = {name: nn.Linear(4, 4) for name in "dcba"}
    net = Net(run, spread=nn.Linear(4, 2), mean=nn.Linear(4, 2), mix=nn.Linear(8, 4), **parts)
    return functional(connect, (4,)), net, batch(4)


def shared_tower_with_side_features():
    tower = keras.Sequential([layers.Conv2D(2, 3), layers.Flatten()])
    model = functional(
        lambda a, b, extra: layers.Dense(1)(layers.Concatenate()([tower(a), extra, tower(b)])),
        *[(5, 5, 2), (5, 5, 2), (3,)],
    )
    net = Net(
        lambda m, a, b, extra: m.head(torch.cat([m.tower(a), extra, m.tower(b)], 1)),
        head=nn.Linear(39, 1),
        tower=port(nn.Conv2d(2, 2, 3), nn.Flatten()),
    )
    return model, net, [batch(5, 5, 2), batch(5, 5, 2)[::-1], batch(3)]


def stacked_bidirectional_lstm():
    model = chain(
        (5,),
        layers.Embedding(20, 4),
        layers.Bidirectional(layers.LSTM(3, return_sequences=True)),
        layers.Bidirectional(layers.LSTM(3)),
        dtype="int32",
    )

    def run(m, ids):
        _, (last, _) = m.rnn(m.embed(ids))
        return torch.cat([last[-2], last[-1]], 1)

    rnn = nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True)
    return model, Net(run, rnn=rnn, embed=nn.Embedding(20, 4)), tokens(5)


def masked_gru_against_packed_sequences():
    model = chain((6,), layers.Embedding(20, 4, mask_zero=True), layers.GRU(3), layers.Dense(2), dtype="int32")

    def run(m, ids):
        packed = pack_padded_sequence(m.embed(ids), (ids != 0).sum(1), batch_first=True, enforce_sorted=False)
        return m.head(m.rnn(packed)[1][0])

    return model, Net(run, embed=nn.Embedding(20, 4), rnn=nn.GRU(4, 3), head=nn.Linear(3, 2)), tokens(6)


def frames_into_a_time_major_rnn():
    model = chain(
        (4, 5, 5, 2),
        layers.TimeDistributed(layers.Conv2D(2, 3)),
        layers.TimeDistributed(layers.Flatten()),
        layers.SimpleRNN(3),
    )

    def run(m, x):
        frames = m.conv(x.transpose(1, 2).flatten(0, 1))
        return m.rnn(frames.reshape(len(x), 4, -1).transpose(0, 1))[0][-1]

    return model, Net(run, conv=nn.Conv2d(2, 2, 3), rnn=nn.RNN(18, 3)), batch(4, 5, 5, 2)


def keras_encoder_block():
    def run(m, x):
        x = m.first(x + m.attention(x, x))
        return m.second(x + m.down(m.up(x)))

    return Subclassed(
        run,
        second=layers.LayerNormalization(epsilon=1e-5),
        first=layers.LayerNormalization(epsilon=1e-5),
        down=layers.Dense(8),
        up=layers.Dense(16, activation="relu"),
        attention=layers.MultiHeadAttention(2, 4),
    )


def stock_transformer_layer():
    return (
        keras_encoder_block(),
        nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True).eval(),
        batch(5, 8),
    )


def attend(q, k, v, scale=0.5):
    q, k, v = (t.unflatten(-1, (2, 4)).transpose(1, 2) for t in (q, k, v))
    return ((q @ k.mT * scale).softmax(-1) @ v).transpose(1, 2).flatten(2)


def keras_attention(**arguments):
    return functional(lambda x: layers.MultiHeadAttention(2, 4, name="attention")(x, x, **arguments), (5, 8))


def attention_written_out():
    parts = {name: nn.Linear(8, 8) for name in ("out", "q", "k", "v")}
    return (
        keras_attention(),
        Net(lambda m, x: m.out(attend(v=m.v(x), q=m.q(x), k=m.k(x))), **parts),
        batch(5, 8),
    )


def attention_with_a_fused_projection():
    net = Net(lambda m, x: m.out(attend(*m.qkv(x).chunk(3, -1))), qkv=nn.Linear(8, 24), out=nn.Linear(8, 8))
    return keras_attention(), net, batch(5, 8)


def cross_attention():
    model = functional(lambda x, memory: layers.MultiHeadAttention(2, 4)(x, memory), (5, 8), (4, 6))
    attention = nn.MultiheadAttention(8, 2, kdim=6, vdim=6, batch_first=True)
    return (
        model,
        Net(lambda m, x, y: m.attention(x, y, y)[0], attention=attention),
        [batch(5, 8), batch(4, 6)],
    )


class Affine(layers.Layer):
    def build(self, shape):
        self.shift = self.add_weight((4,))
        self.gain = self.add_weight((4,))
        self.matrix = self.add_weight((4, 4))

    def call(self, x):
        return ops.matmul(x, self.matrix) * self.gain + self.shift


def custom_weights():
    shapes = {"gain": (1, 4), "shift": (4,), "matrix": (4, 4)}
    parts = {name: nn.Parameter(torch.ones(shape)) for name, shape in shapes.items()}
    net = Net(lambda m, x: m.head(x @ m.matrix.T * m.gain + m.shift), head=nn.Linear(4, 2), **parts)
    return chain((4,), Affine(), layers.Dense(2)), net, batch(4)


def bytes_with_preprocessing():
    model = chain(
        (4, 4, 3),
        layers.Rescaling(1 / 255),
        layers.Normalization(mean=0.5, variance=0.04),
        layers.Conv2D(2, 1),
    )
    net = Net(lambda m, x: m.conv((x / 255 - 0.5) / 0.2), conv=nn.Conv2d(3, 2, 1))
    return model, net, np.random.default_rng(0).integers(256, size=(1, 4, 4, 3), dtype=np.uint8)


def columns_of_an_image_into_an_rnn():
    model = chain((4, 3, 1), layers.Conv2D(2, 1), layers.Permute((2, 1, 3)), layers.Reshape((3, 8)), layers.GRU(2))
    parts = {"conv": nn.Conv2d(1, 2, 1), "rnn": nn.GRU(8, 2, batch_first=True)}
    return model, Net(lambda m, x: m.rnn(m.conv(x).flatten(1, 2).mT)[1][0], **parts), batch(4, 3, 1)


def text_convolution_written_in_2d():
    model = chain((6,), layers.Embedding(20, 4), layers.Conv1D(3, 2), layers.GlobalMaxPool1D(), dtype="int32")
    parts = {"embed": nn.Embedding(20, 4), "conv": nn.Conv2d(1, 3, (2, 4))}
    return model, Net(lambda m, ids: m.conv(m.embed(ids)[:, None]).amax((2, 3)), **parts), tokens(6)


def writing_through_a_view():
    def run(m, x):
        hidden = m.first(x)
        hidden[:, :2].mul_(2)
        return m.second(hidden)

    model = chain((4,), layers.Dense(4), layers.Rescaling([2, 2, 1, 1]), layers.Dense(2))
    return model, Net(run, first=nn.Linear(4, 4), second=nn.Linear(4, 2)), batch(4)


def many_equal_branches():
    model = functional(lambda x: layers.Concatenate()([layers.Dense(3)(x) for _ in range(6)]), (4,))
    branches = nn.ModuleList(nn.Linear(4, 3) for _ in range(6))
    return (
        model,
        Net(lambda m, x: torch.cat([f(x) for f in m.branches][::-1], 1), branches=branches),
        batch(4),
    )


CORRECT_PORTS = [
    many_equal_branches,
    cnn_with_functional_calls,
    port_that_flattens_as_keras_does,
    generator,
    convolutions_of_every_kind,
    causal_1d_with_as_many_steps_as_channels,
    volumes,
    equal_branches_called_in_another_order,
    shared_tower_with_side_features,
    stacked_bidirectional_lstm,
    masked_gru_against_packed_sequences,
    frames_into_a_time_major_rnn,
    stock_transformer_layer,
    attention_written_out,
    attention_with_a_fused_projection,
    cross_attention,
    custom_weights,
    bytes_with_preprocessing,
    columns_of_an_image_into_an_rnn,
    text_convolution_written_in_2d,
    writing_through_a_view,
]
