"""The models: plain `keras.Model`s that take NHWC batches and know their objective."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_models import layers, losses
from keras_models.build import build, stream_seed
from keras_models.layers import Tensor
from model_specs.context import Context, Trace
from model_specs.errors import InputError
from model_specs.initial import initial_weights
from model_specs.layers import Flatten
from model_specs.model import ModelSpec
from model_specs.objective import LOG_VARIANCE_RANGE
from model_specs.preprocessing import Preprocessing
from model_specs.randomness import INPUT_NOISE, LATENT_NOISE
from model_specs.speedups import speed_up

Noise = Mapping[str, Tensor] | None

_ACCURACIES = ("accuracy", "acc", "binary_accuracy")
_LOGIT_LOSSES = {
    "sparse_categorical_crossentropy": keras.losses.SparseCategoricalCrossentropy,
    "categorical_crossentropy": keras.losses.CategoricalCrossentropy,
    "binary_crossentropy": keras.losses.BinaryCrossentropy,
}


@dataclass
class _Scratch:
    """What a model keeps out of Keras's sight, so that it is neither tracked nor saved."""

    last_trace: Trace[Tensor] | None = None
    """From `call` to `compute_loss`, which would otherwise run the model a second time."""
    compiled: dict[tuple[str, int], keras.Model] = field(default_factory=dict)
    uses: Counter[tuple[str, int]] = field(default_factory=Counter)
    """Both by method and batch size, for `inference`."""
    device: str | None = None


class Model(keras.Model):
    """What all kinds share. `create` and `load` make one, with its weights set.

    `compile(optimizer=...)` and `fit` train it on its whole objective. A `loss` given to `compile` takes the
    place of the main term.
    """

    def __init__(
        self, spec: ModelSpec, preprocessing: Preprocessing | None = None, seed: int = 0, **common: Any
    ) -> None:
        # TensorFlow takes few characters in a name, and a spec file's may hold any.
        name = "_".join(re.findall("[A-Za-z0-9]+", spec.name)) or "model"
        super().__init__(**{"name": name, "autocast": False} | common)
        self.spec, self.preprocessing, self.seed = spec, preprocessing, seed
        self.parts = {name: build(speed_up(part), self.dtype_policy, seed) for name, part in spec.parts.items()}
        if spec.kind == "vae" or spec.objective.input_noise:
            self.noise_source = keras.random.SeedGenerator(stream_seed(seed, "noise"))
        self.term_means = {name: keras.metrics.Mean(name) for name in spec.term_names}
        self.scratch = _Scratch()
        self.build((None, *spec.input_shape))

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        """The layers are built as they are made, from the plan's shapes."""

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        return (None, *self.spec.input_shape)

    @property
    def output_shape(self) -> tuple[int | None, ...]:
        return (None, *self.spec.output_shape)

    def get_config(self) -> dict[str, Any]:
        preprocessing = self.preprocessing and self.preprocessing.model_dump_json()
        own = {"spec": self.spec.model_dump_json(), "preprocessing": preprocessing, "seed": self.seed}
        return (
            own
            | {"name": self.name, "trainable": self.trainable, "dtype": self.dtype_policy.name}
            | {"frozen": [layer.name for layer in layers.flattened(self.layers) if not layer.trainable]}
        )

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        common = dict(config)
        spec, preprocessing, frozen = (common.pop(key) for key in ("spec", "preprocessing", "frozen"))
        model = cls(
            ModelSpec.model_validate_json(spec),
            preprocessing and Preprocessing.model_validate_json(preprocessing),
            **common,
        )
        # `clone_model` loads no weights after this, so the model starts as `create` would start it.
        start = initial_weights(model.spec, model.seed)
        for layer in layers.flattened(model.layers):
            layer.trainable = layer.name not in frozen
            for weight in layer.weights:
                if (name := f"{layer.name}.{weight.name}") in start:
                    weight.assign(start[name].astype(weight.dtype))
        return model

    def trace(self, x: Tensor, context: Context) -> Trace[Tensor]:
        raise NotImplementedError

    def finish(self, logits: Tensor) -> Tensor:
        """From the last layer's output to the model's."""
        return layers.unscale(logits, self.spec.output_scaling)

    def call(self, x: Tensor, training: bool = False, noise: Noise = None) -> Tensor:
        trace = self.scratch.last_trace = self.trace(x, Context(bool(training), noise or {}))
        return self.finish(trace.logits)

    def loss_terms(
        self,
        x: Tensor,
        y: Tensor = None,
        *,
        training: bool = False,
        noise: Noise = None,
        step: int | None = None,
    ) -> dict[str, Tensor]:
        """The objective's parts by name, each with its weight applied.

        `y` holds labels or targets; an autoencoder's target is `x` unless given. `noise` replaces random
        draws by name, and `step` drives the KL warm-up.
        """
        context = Context(training, noise or {}, step)
        return self.terms_of(self.trace(x, context), context, x, y)

    def terms_of(self, trace: Trace[Tensor], context: Context, x: Tensor, y: Tensor) -> dict[str, Tensor]:
        main = ops.mean(self._main_term(trace.logits, self._truth(x, y)))
        return {self.spec.main_term: main} | self._other_terms(trace, context)

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        trace, self.scratch.last_trace = self.scratch.last_trace, None
        if trace is None or y_pred is None:
            trace = self.trace(x, Context(training))
        truth, added = self._truth(x, y), 0
        if getattr(self, "loss", None):
            main = super().compute_loss(x, truth, y_pred, sample_weight, training)
        else:
            each = self._main_term(trace.logits, truth)
            if sample_weight is not None:
                each = each * ops.reshape(ops.cast(sample_weight, each.dtype), (-1,))
            main, added = ops.mean(each), sum(self.losses)
        optimizer = getattr(self, "optimizer", None) if training else None
        others = self._other_terms(trace, Context(training, step=optimizer and optimizer.iterations))
        terms = {self.spec.main_term: ops.cast(main, trace.logits.dtype)} | others
        for name, value in terms.items():
            self.term_means[name].update_state(value, sample_weight=ops.shape(x)[0])
        return sum(terms.values()) + added

    def compute_metrics(self, x: Tensor, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Any:
        return super().compute_metrics(x, self._truth(x, y), y_pred, sample_weight)

    def _truth(self, x: Tensor, y: Tensor) -> Tensor:
        if y is None:
            raise InputError(f"The loss of a {self.spec.kind} needs y: call fit(x, y).")
        return ops.convert_to_tensor(y)

    def _main_term(self, logits: Tensor, truth: Tensor) -> Tensor:
        if self.spec.kind == "classifier":
            return losses.class_loss(self.spec, logits, truth)
        target = ops.reshape(ops.cast(truth, logits.dtype), (-1, *self.spec.output_shape))
        return losses.error(self.spec, logits, layers.scale(target, self.spec.output_scaling))

    def _other_terms(self, trace: Trace[Tensor], context: Context) -> dict[str, Tensor]:
        goal, terms = self.spec.objective, {}
        if trace.log_variance is not None:
            terms["kl"] = losses.kl(goal, trace.code, trace.log_variance, context)
        if goal.sparsity_weight:
            terms["sparsity"] = losses.sparsity(goal, trace.code, context)
        return terms | losses.kernel_penalties(goal, [w for w in self.weights if w.name == "kernel"])

    def _run(self, part: str, x: Tensor, context: Context) -> Tensor:
        return layers.widened(layers.run(self.parts[part], layers.cast(x, self.variable_dtype), context))

    def _prepare(self, x: Tensor, context: Context) -> Tensor:
        spec, shape = self.spec, self.spec.input_shape
        x = x if ops.is_tensor(x) or keras.backend.is_keras_tensor(x) else ops.convert_to_tensor(x)
        spec.require_input(tuple(x.shape[1:]), shape, keras.backend.is_float_dtype(x.dtype))
        deviation = spec.objective.input_noise
        # A model that flattens its images first needs no detour for flat ones.
        if tuple(x.shape[1:]) != shape and (deviation or not isinstance(next(spec.nodes).layer, Flatten)):
            x = ops.reshape(x, (-1, *shape))
        x = layers.scale(layers.cast(x, self.variable_dtype), spec.input_scaling)
        if deviation and (noise := self._noise(INPUT_NOISE, x, context)) is not None:
            x = x + deviation * noise
        return x

    def _noise(self, name: str, like: Tensor, context: Context) -> Tensor | None:
        if name in context.noise:
            return ops.cast(context.noise[name], like.dtype)
        if not context.training:
            return None
        return keras.random.normal(ops.shape(like), dtype=self.variable_dtype, seed=self.noise_source)


@keras.saving.register_keras_serializable("twinzoo")
class Supervised(Model):
    """A classifier, whose call gives logits, or a regressor."""

    def compile(self, optimizer: Any = "rmsprop", loss: Any = None, *others: Any, **settings: Any) -> None:
        """Keras's losses and metrics take outputs for probabilities. Those given by name are told of the logits."""
        if self.spec.kind == "classifier":
            loss = _LOGIT_LOSSES[loss](from_logits=True) if isinstance(loss, str) and loss in _LOGIT_LOSSES else loss
            if getattr(loss, "from_logits", True) is False:
                raise InputError(
                    f"{self.spec.name} gives logits. Make the loss with from_logits=True, or leave it out."
                )
            if self.spec.output_shape == (1,) and isinstance(metrics := settings.get("metrics"), list | tuple):
                settings["metrics"] = [
                    keras.metrics.BinaryAccuracy(one, threshold=0.0) if one in _ACCURACIES else one for one in metrics
                ]
        super().compile(optimizer, loss, *others, **settings)

    def fit(self, x: Any = None, y: Any = None, *others: Any, **settings: Any) -> keras.callbacks.History:
        classes = self.spec.class_count
        if self.spec.kind == "classifier" and hasattr(y, "__array__") and not 0 <= np.min(y) <= np.max(y) < classes:
            raise InputError(
                f"{self.spec.name} has classes 0 to {classes - 1}, and y runs from {np.min(y)} to {np.max(y)}. "
                "Number the labels from 0, or create the model with more classes."
            )
        return super().fit(x, y, *others, **settings)

    def trace(self, x: Tensor, context: Context) -> Trace[Tensor]:
        return Trace(self._run("layers", self._prepare(x, context), context))


@keras.saving.register_keras_serializable("twinzoo")
class Autoencoder(Model):
    """Its call gives the reconstruction, in the input's shape."""

    def trace(self, x: Tensor, context: Context) -> Trace[Tensor]:
        code = self._run("encoder", self._prepare(x, context), context)
        return Trace(self._run("decoder", code, context), code)

    def call(self, x: Tensor, training: bool = False, noise: Noise = None) -> Tensor:
        output = super().call(x, training, noise)
        return output if len(x.shape) == len(output.shape) else ops.reshape(output, (-1, *x.shape[1:]))

    def encode(self, x: Tensor) -> Tensor:
        return self._run("encoder", self._prepare(x, Context()), Context())

    def decode(self, code: Tensor) -> Tensor:
        return self.finish(self.decode_logits(code))

    def decode_logits(self, code: Tensor) -> Tensor:
        """The decoder's output before the sigmoid and in the model's own units."""
        return self._run("decoder", ops.cast(code, self.variable_dtype), Context())

    def finish(self, logits: Tensor) -> Tensor:
        return super().finish(ops.sigmoid(logits) if self.spec.squashes else logits)

    def _truth(self, x: Tensor, y: Tensor) -> Tensor:
        if y is not None:
            self.spec.require_target(tuple(y.shape[1:]), self.spec.input_shape)
        return x if y is None else y


@keras.saving.register_keras_serializable("twinzoo")
class VAE(Autoencoder):
    """Decodes a draw from the posterior in training, and its mean otherwise. `encode` gives the mean."""

    def trace(self, x: Tensor, context: Context) -> Trace[Tensor]:
        mean, log_variance = self._posterior(x, context)
        noise = self._noise(LATENT_NOISE, mean, context)
        code = mean if noise is None else mean + ops.exp(log_variance / 2) * noise
        return Trace(self._run("decoder", code, context), mean, log_variance)

    def encode(self, x: Tensor) -> Tensor:
        return self.posterior(x)[0]

    def posterior(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the log-variance."""
        return self._posterior(x, Context())

    def _posterior(self, x: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        mean, log_variance = ops.split(self._run("encoder", self._prepare(x, context), context), 2, axis=1)
        return mean, losses.clip(log_variance, *LOG_VARIANCE_RANGE)


KINDS = {"classifier": Supervised, "regressor": Supervised, "autoencoder": Autoencoder, "vae": VAE}
