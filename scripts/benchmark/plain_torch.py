"""What a PyTorch user would write instead: stock modules in a `Sequential`, and the usual loop."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from model_specs import ModelSpec
from model_specs.plan import Chain, Node
from model_specs.record import channels_first_shape
from torch_models.layout import channels_first, channels_last


def _conv(kind: Any) -> Callable[[Node[Any]], nn.Module]:
    def make(node: Node[Any]) -> nn.Module:
        conv = node.layer
        padding = [size // 2 for size in conv.kernel] if conv.padding == "same" else 0
        return kind(node.input_shape[-1], conv.width, conv.kernel, conv.stride, padding, bias=conv.bias)

    return make


STOCK: dict[str, Callable[[Node[Any]], nn.Module]] = {
    "dense": lambda node: nn.Linear(node.input_shape[0], node.layer.width),
    "conv": _conv(nn.Conv2d),
    "conv_transpose": _conv(nn.ConvTranspose2d),
    "max_pool": lambda node: nn.MaxPool2d(node.layer.size),
    "global_avg_pool": lambda node: nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
    "upsample": lambda node: nn.Upsample(scale_factor=node.layer.factor, mode=node.layer.mode),
    "flatten": lambda node: nn.Flatten(),
    "reshape": lambda node: nn.Unflatten(1, channels_first_shape(node.output_shape)),
    "batch_norm": lambda node: nn.BatchNorm2d(node.input_shape[-1]),
    "dropout": lambda node: nn.Dropout(node.layer.rate),
    "activation": lambda node: {"relu": nn.ReLU, "elu": nn.ELU, "sigmoid": nn.Sigmoid}[node.layer.function](),
}


def _stock(chain: Chain) -> nn.Sequential:
    return nn.Sequential(*(STOCK[node.layer.type](node) for node in chain))


class Net(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.goal, self.kind, self.loss_name = spec.objective, spec.kind, spec.loss
        self.front = _stock(spec.parts["encoder" if spec.reconstructs else "layers"])
        self.back = _stock(spec.parts["decoder"]).append(nn.Sigmoid()) if spec.reconstructs else None

    def forward(self, x: Tensor) -> Tensor:
        code = self.front(x)
        return self.back(code.chunk(2, 1)[0] if self.kind == "vae" else code) if self.back else code

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        code, goal, extra = self.front(x), self.goal, []
        if self.loss_name == "cross_entropy":
            return F.cross_entropy(code, y)
        if not self.back:
            return F.binary_cross_entropy_with_logits(code[:, 0], y.float())
        if self.kind == "vae":
            mean, log_variance = code.chunk(2, 1)
            extra.append((log_variance.exp() + mean**2 - 1 - log_variance).sum() / (2 * len(x)))
            code = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        if goal.sparsity_weight:
            on, mean = goal.sparsity_target, code.mean(0).clamp(1e-6, 1 - 1e-6)
            extra.append(
                goal.sparsity_weight * (on * (on / mean).log() + (1 - on) * ((1 - on) / (1 - mean)).log()).sum()
            )
        if goal.l2:
            extra.append(goal.l2 / 2 * sum(weight.square().sum() for weight in self.parameters() if weight.ndim > 1))
        measure = F.binary_cross_entropy if self.loss_name == "bce" else F.mse_loss
        return sum(extra, measure(self.back(code), x, reduction="sum") / len(x))


class Plain:
    def __init__(self, stack: str, spec: ModelSpec, device: str = "cpu") -> None:
        torch.manual_seed(0)
        self.stack, self.spec, self.device, self.model = stack, spec, device, Net(spec).to(device)
        compiled, recipe = stack == "torch-compile", spec.recipe
        self.loss = torch.compile(self.model.loss) if compiled else self.model.loss
        kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}[recipe.optimizer]
        self.optimizer = kind(
            self.model.parameters(),
            recipe.learning_rate,
            weight_decay=recipe.weight_decay,
            fused=compiled or None,
        )

    def inputs(self, x: np.ndarray) -> Tensor:
        return channels_first(torch.from_numpy(x)).clone(memory_format=torch.contiguous_format)

    def fit(self, x: Tensor, y: np.ndarray | None, epochs: int = 1) -> None:
        labels, size = torch.zeros(len(x)) if y is None else torch.from_numpy(y), self.spec.recipe.batch_size
        if self.stack != "torch-loader":
            x, labels = x.to(self.device), labels.to(self.device)
        for _ in range(epochs):
            if self.stack == "torch-loader":
                batches: Any = DataLoader(TensorDataset(x, labels), size, shuffle=True)
            else:
                batches = ((x[rows], labels[rows]) for rows in torch.randperm(len(x), device=self.device).split(size))
            for inputs, truth in batches:
                self.optimizer.zero_grad()
                loss = self.loss(inputs.to(self.device), truth.to(self.device))
                loss.backward()
                self.optimizer.step()
        loss.item()  # waits for a GPU

    @torch.inference_mode()
    def predict(self, x: Tensor, batch_size: int) -> np.ndarray:
        return channels_last(torch.cat([self.model.eval()(batch) for batch in x.split(batch_size)])).numpy()

    def weights(self) -> list[np.ndarray]:
        """In the checkpoint's order and layout, which flattens an image with its channels last."""
        found, nodes = iter(self.model.parameters()), list(self.spec.nodes)
        weights = []
        for number, node in enumerate(nodes):
            if not node.weight_shapes:
                continue
            kernel, bias = next(found).detach(), next(found).detach()
            before, after = (
                nodes[max(number - 1, 0)],
                [n for n in nodes[number + 1 : number + 3] if n.layer.type == "reshape"],
            )
            if before.layer.type == "flatten":
                kernel = channels_last(kernel.view(-1, *channels_first_shape(before.input_shape))).flatten(1)
            if after:
                order = (
                    torch.arange(len(bias)).view(channels_first_shape(after[0].output_shape)).permute(1, 2, 0).flatten()
                )
                kernel, bias = kernel[order], bias[order]
            weights += [(kernel.T if kernel.ndim == 2 else kernel.permute(2, 3, 1, 0)).numpy(), bias.numpy()]
        return weights
