"""`keras.applications` against `torchvision.models`, with random weights."""

import re

import keras
import numpy as np
import pytest
import torch
import torchvision

from parity.porting import compare, transfer

pytestmark = pytest.mark.slow
IMAGE = np.random.default_rng(0).random((1, 224, 224, 3), np.float32)


def modules_with(report, words):
    return {finding.torch_module for finding in report.findings if words in finding.cause}


def modules_of(net, kind, chosen=lambda module: True):
    return {name for name, module in net.named_modules() if isinstance(module, kind) and chosen(module)}


def in_architecture(report):
    return [finding for finding in report.findings if finding.kind == "architecture"]


def test_vgg16s_convolutions_transfer_and_agree():
    model, net = (
        keras.applications.VGG16(weights=None, include_top=False),
        torchvision.models.vgg16().features,
    )
    transfer(model, net, IMAGE).assert_ok()
    expected = np.asarray(model(IMAGE))
    actual = net(torch.tensor(IMAGE).movedim(-1, 1)).movedim(1, -1).detach()
    np.testing.assert_allclose(actual, expected, atol=1e-4 * expected.max())


def test_resnet50_differs_in_its_biases_strides_and_softmax():
    net = torchvision.models.resnet50().eval()
    report = compare(keras.applications.ResNet50(weights=None), net, IMAGE)
    assert modules_with(report, "has a bias") == modules_of(net, torch.nn.Conv2d)
    assert modules_with(report, "stride") == {f"layer{i}.0.conv{j}" for i in (2, 3, 4) for j in (1, 2)}
    assert modules_with(report, "Softmax") == {"fc"}
    assert len(in_architecture(report)) == 53 + 6 + 1
    assert modules_with(report, "momentum") == modules_of(net, torch.nn.BatchNorm2d)
    for layer, module in report.pairs:
        if block := re.fullmatch(r"conv(\d)_block(\d)_([123])_(conv|bn)", layer):
            assert module == f"layer{int(block[1]) - 1}.{int(block[2]) - 1}.{block[4]}{block[3]}"


def test_mobilenet_v2_differs_in_its_padding_epsilon_and_softmax():
    net = torchvision.models.mobilenet_v2().eval()
    report = compare(keras.applications.MobileNetV2(weights=None), net, IMAGE)
    assert modules_with(report, "asymmetric") == modules_of(net, torch.nn.Conv2d, lambda m: m.stride == (2, 2))
    assert modules_with(report, "epsilon") == modules_of(net, torch.nn.BatchNorm2d)
    assert modules_with(report, "Softmax") == {"classifier.1"}
    assert len(in_architecture(report)) == 5 + 52 + 1
    assert modules_with(report, "dropout") == {"classifier.0"}
