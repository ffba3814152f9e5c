"""The PyTorch side against plain hand-written models. Parity then carries these results over to Keras."""

import copy

import pytest
import torch
from torch import distributions, nn
from torch.nn import functional as F

import model_specs as specs
import torch_models
from model_specs.checkpoint import Checkpoint
from parity.cases import random_weights
from tests.support import EVERYTHING, python
from torch_models.checkpoints import from_checkpoint


def randomised(model, **options):
    spec = specs.get_spec(model, **options)
    return from_checkpoint(Checkpoint(spec, random_weights(spec, 0)), "float64")


def pixels(*shape):
    return torch.rand(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def conv(x, layer):
    return F.conv2d(x, layer.weight, layer.bias, padding=1).relu()


def dense(x, layer):
    return (x.permute(0, 2, 3, 1) if x.ndim == 4 else x).flatten(1) @ layer.weight.T + layer.bias


def assert_same(a, b):
    torch.testing.assert_close(a, b, rtol=1e-11, atol=1e-11)


def test_cnn():
    net, x, y = randomised("cnn"), pixels(3, 1, 28, 28), torch.tensor([1, 5, 9])
    own = net.layers
    pooled = F.max_pool2d(conv(F.max_pool2d(conv(x, own.conv_1), 2), own.conv_2), 2)
    logits = dense(dense(pooled, own.dense_1).relu(), own.dense_2)
    assert_same(net(x), logits)
    assert_same(net.loss(x, y), -logits.log_softmax(1)[range(3), y].mean())


def test_conv_vae():
    net, x, noise = randomised("conv_vae"), pixels(3, 1, 28, 28), pixels(3, 2)
    encoder, decoder = net.encoder, net.decoder
    h = F.max_pool2d(conv(x, encoder.conv_1), 2)
    h = F.max_pool2d(conv(conv(h, encoder.conv_2), encoder.conv_3), 2)
    h = F.max_pool2d(conv(conv(h, encoder.conv_4), encoder.conv_5), 2)
    mean, log_variance = dense(h, encoder.dense_1).chunk(2, 1)

    def grow(h, layer, padding):
        return F.conv_transpose2d(
            F.interpolate(h, scale_factor=2, mode="bilinear"), layer.weight, layer.bias, 1, padding
        )

    def decode(z):
        h = dense(z, decoder.dense_2).relu().view(-1, 3, 3, 128).permute(0, 3, 1, 2)
        h = grow(grow(h, decoder.conv_transpose_1, 1).relu(), decoder.conv_transpose_2, 0).relu()
        return grow(h, decoder.conv_transpose_3, 1).sigmoid()

    posterior = distributions.Normal(mean, (log_variance / 2).exp())
    expected = {
        "reconstruction": F.binary_cross_entropy(decode(mean + posterior.scale * noise), x, reduction="sum") / 3,
        "kl": distributions.kl_divergence(posterior, distributions.Normal(0, 1)).sum(1).mean(),
    }
    assert_same(net(x), decode(mean))
    assert_same(net.encode(x), mean)
    terms = net.train().loss_terms(x, noise={"latent": noise})
    assert_same(terms, expected)
    assert_same(*(torch.autograd.grad(sum(found.values()), list(net.parameters())) for found in (terms, expected)))


def test_sparse_ae():
    net, x = randomised("sparse_ae"), pixels(5, 784)
    first, second = net.encoder.dense_1, net.decoder.dense_2
    code = dense(x, first).sigmoid()
    target = distributions.Bernoulli(torch.tensor(0.01, dtype=torch.float64))
    expected = {
        "reconstruction": (dense(code, second).sigmoid() - x).square().sum() / 5,
        "sparsity": 3 * distributions.kl_divergence(target, distributions.Bernoulli(code.mean(0))).sum(),
        "l2": 1e-3 / 2 * (first.weight.square().sum() + second.weight.square().sum()),
    }
    assert_same(net.loss_terms(x), expected)
    assert net(x).shape == x.shape


def test_kl_warm_up():
    net, x = randomised("conv_vae", input_shape=(8, 8, 1), kl_warmup_steps=10, beta=2.0), pixels(2, 1, 8, 8)
    full = net.loss_terms(x)["kl"]
    assert_same([net.loss_terms(x, step=step)["kl"] for step in (0, 4, 50)], [full / 10, full / 2, full])


def test_a_large_float32_product_and_its_gradient():
    layer, x = torch_models.create("mlp").layers.dense_1, pixels(64, 784).float().requires_grad_()
    outputs = layer(x), F.linear(x, layer.weight, layer.bias)
    torch.testing.assert_close(*outputs)
    gradients = (torch.autograd.grad(output.square().mean(), [x, layer.weight, layer.bias]) for output in outputs)
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("name", specs.CATALOG)
def test_the_usual_loop(name):
    net = torch_models.create(name)
    x = pixels(8, *net.input_shape).float() / 4
    y = {"classifier": torch.arange(8) % 2, "regressor": x.sum(-1)}.get(net.spec.kind)
    before, optimizer = net.eval().loss(x, y).item(), torch.optim.Adam(net.train().parameters(), 1e-3)
    for _ in range(10):
        optimizer.zero_grad()
        net.loss(x, y).backward()
        optimizer.step()
    assert net.eval().loss(x, y) < before
    assert sum(weight.numel() for weight in net.parameters()) == net.spec.parameter_count


def test_it_is_a_plain_module(tmp_path):
    net, x = torch_models.create(EVERYTHING).eval(), pixels(3, 2, 7, 6).float()
    other = torch_models.create(EVERYTHING, seed=1).eval()
    assert not torch.equal(other(x), net(x))
    other.load_state_dict(net.state_dict())
    torch_models.save(net, tmp_path / "net.safetensors")
    loaded = torch_models.load(tmp_path / "net.safetensors")
    assert not loaded.training
    for same in (other, loaded, copy.deepcopy(net)):
        assert torch.equal(same(x), net(x))
    torch.testing.assert_close(copy.deepcopy(net).to(torch.float64)(x.double()).float(), net(x))
    torch.testing.assert_close(torch.compile(net, backend="aot_eager", fullgraph=True)(x), net(x))
    assert nn.utils.parameters_to_vector(net.parameters()).shape == (EVERYTHING.parameter_count,)
    assert net(x).is_contiguous()


def test_creating_leaves_the_random_state_alone():
    before = torch.get_rng_state()
    torch_models.create("cnn")
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (torch.zeros(2, 28, 28, 1), r"\(batch, 1, 28, 28\)"),
        (torch.zeros(2, 1, 28, 28).byte(), "Divide by 255"),
    ],
)
def test_wrong_inputs_are_named(x, message):
    with pytest.raises(specs.InputError, match=message):
        torch_models.create("shallow_ae")(x)


def test_a_changed_architecture_is_not_saved_under_the_old_spec(tmp_path):
    net = torch_models.create("mlp")
    net.layers.dense_2 = nn.Linear(512, 3)
    with pytest.raises(specs.InputError, match="no longer fits its spec"):
        torch_models.save(net, tmp_path / "net.safetensors")


def test_it_imports_no_keras():
    code = "import sys, torch_models; torch_models.create('cnn'); print({'keras', 'tensorflow'} & set(sys.modules))"
    assert python(code) == "set()"
