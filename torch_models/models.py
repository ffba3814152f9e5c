"""The models: plain modules that take NCHW batches and know their objective."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from model_specs.context import Context, Trace
from model_specs.errors import InputError
from model_specs.layers import Convolution, Pool
from model_specs.model import ModelSpec
from model_specs.objective import LOG_VARIANCE_RANGE
from model_specs.preprocessing import Preprocessing
from model_specs.randomness import INPUT_NOISE, LATENT_NOISE
from model_specs.record import channels_first_shape
from model_specs.speedups import speed_up
from torch_models import layers, losses
from torch_models.build import build

Noise = Mapping[str, Tensor] | None


class Model(nn.Module):
    """What all kinds share. `create` and `load` make one, with its weights set."""

    def __init__(self, spec: ModelSpec, preprocessing: Preprocessing | None = None) -> None:
        super().__init__()
        self.spec, self.preprocessing = spec, preprocessing
        self.input_shape = channels_first_shape(spec.input_shape)
        self._slides, self._squashes = spec.has(Convolution, Pool), spec.squashes
        self.input_scaler = layers.Scaler(spec.input_scaling) if spec.input_scaling else None
        for name, part in spec.parts.items():
            self.add_module(name, layers.Chain(build(speed_up(part))))
        self.output_scaler = layers.Scaler(spec.output_scaling) if spec.output_scaling else None

    def trace(self, x: Tensor, context: Context) -> Trace[Tensor]:
        raise NotImplementedError

    def finish(self, logits: Tensor) -> Tensor:
        """From the last layer's output to the model's."""
        return self.output_scaler.undo(logits) if self.output_scaler else logits

    def loss(self, x: Tensor, y: Tensor | None = None, *, noise: Noise = None, step: int | None = None) -> Tensor:
        """The whole objective: the sum of `loss_terms`."""
        return torch.stack(list(self.loss_terms(x, y, noise=noise, step=step).values())).sum()

    def loss_terms(
        self, x: Tensor, y: Tensor | None = None, *, noise: Noise = None, step: int | None = None
    ) -> dict[str, Tensor]:
        """The objective's parts by name, each with its weight applied.

        `y` holds labels or targets; an autoencoder's target is `x` unless given. `noise` replaces random
        draws by name, and `step` drives the KL warm-up.
        """
        context = Context(self.training, noise or {}, step)
        return self.terms_of(self.trace(x, context), context, x, y)

    def terms_of(self, trace: Trace[Tensor], context: Context, x: Tensor, y: Tensor | None) -> dict[str, Tensor]:
        spec = self.spec
        terms = {spec.main_term: self._main_term(_widened(trace.logits), self._truth(x, y))}
        if trace.code is not None and trace.log_variance is not None:
            terms["kl"] = losses.kl(spec.objective, trace.code, trace.log_variance, context)
        if trace.code is not None and spec.objective.sparsity_weight:
            terms["sparsity"] = losses.sparsity(spec.objective, _widened(trace.code), context)
        return terms | losses.kernel_penalties(spec.objective, self._kernels())

    def _truth(self, x: Tensor, y: Tensor | None) -> Tensor:
        if y is None:
            raise InputError(f"The loss of a {self.spec.kind} needs y: call loss(x, y).")
        return y

    def _main_term(self, logits: Tensor, truth: Tensor) -> Tensor:
        if self.spec.kind == "classifier":
            return losses.class_loss(self.spec, logits, truth)
        target = truth.reshape(logits.shape).to(logits.dtype)
        return losses.error(self.spec, logits, self.output_scaler(target) if self.output_scaler else target)

    def _kernels(self) -> list[Tensor]:
        if not (self.spec.objective.l1 or self.spec.objective.l2):
            return []
        return [weight for weight in self.parameters() if weight.ndim > 1]

    def _prepare(self, x: Tensor, context: Context) -> Tensor:
        if not torch.jit.is_tracing() and (x.shape[1:] != self.input_shape or not x.is_floating_point()):
            self.spec.require_input(tuple(x.shape[1:]), self.input_shape, x.is_floating_point())
            x = x.reshape(-1, *self.input_shape)
        if self.input_scaler:
            x = self.input_scaler(x)
        deviation = self.spec.objective.input_noise
        if deviation and (noise := _noise(INPUT_NOISE, x, context)) is not None:
            x = x + deviation * noise
        # Convolutions and pools are faster with channels last in memory, and pass that layout on.
        return x.to(memory_format=torch.channels_last) if self._slides and x.ndim == 4 else x


class Supervised(Model):
    """A classifier, whose call gives logits, or a regressor."""

    layers: layers.Chain

    def trace(self, x: Tensor, context: Context) -> Trace[Tensor]:
        return Trace(self.layers(self._prepare(x, context), context))

    def forward(self, x: Tensor, noise: Noise = None) -> Tensor:
        context = Context(self.training, noise or {})
        return self.finish(self.layers(self._prepare(x, context), context))


class Autoencoder(Model):
    """Its call gives the reconstruction, in the input's shape."""

    encoder: layers.Chain
    decoder: layers.Chain

    def trace(self, x: Tensor, context: Context) -> Trace[Tensor]:
        code = self.encoder(self._prepare(x, context), context)
        return Trace(self.decoder(code, context), code)

    def forward(self, x: Tensor, noise: Noise = None) -> Tensor:
        output = self.finish(self.trace(x, Context(self.training, noise or {})).logits)
        return output if output.ndim == x.ndim else output.reshape_as(x)

    def encode(self, x: Tensor) -> Tensor:
        return self.encoder(self._prepare(x, Context())).contiguous()

    def decode(self, code: Tensor) -> Tensor:
        return self.finish(self.decode_logits(code))

    def decode_logits(self, code: Tensor) -> Tensor:
        """The decoder's output before the sigmoid and in the model's own units."""
        return self.decoder(code)

    def finish(self, logits: Tensor) -> Tensor:
        return super().finish(logits.sigmoid() if self._squashes else logits).contiguous()

    def _truth(self, x: Tensor, y: Tensor | None) -> Tensor:
        if y is not None:
            self.spec.require_target(tuple(y.shape[1:]), self.input_shape)
        return x if y is None else y


class VAE(Autoencoder):
    """Decodes a draw from the posterior in training, and its mean otherwise. `encode` gives the mean."""

    def trace(self, x: Tensor, context: Context) -> Trace[Tensor]:
        mean, log_variance = self._posterior(x, context)
        noise = _noise(LATENT_NOISE, mean, context)
        code = mean if noise is None else mean + (log_variance / 2).exp() * noise
        return Trace(self.decoder(code, context), mean, log_variance)

    def encode(self, x: Tensor) -> Tensor:
        return self.posterior(x)[0].contiguous()

    def posterior(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the log-variance."""
        return self._posterior(x, Context())

    def _posterior(self, x: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        mean, log_variance = _widened(self.encoder(self._prepare(x, context), context)).chunk(2, dim=1)
        return mean, log_variance.clamp(*LOG_VARIANCE_RANGE)


KINDS: dict[str, Any] = {
    "classifier": Supervised,
    "regressor": Supervised,
    "autoencoder": Autoencoder,
    "vae": VAE,
}


def _noise(name: str, like: Tensor, context: Context) -> Tensor | None:
    if name in context.noise:
        return context.noise[name]
    return torch.randn_like(like) if context.training else None


def _widened(x: Tensor) -> Tensor:
    """Losses are computed in float32 at least, also under autocast."""
    return x.float() if x.element_size() < 4 and torch.is_autocast_enabled(x.device.type) else x
