"""The one description of a model from which both sides are built."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Literal, Self

from pydantic import Field, model_validator

from model_specs import layers as L
from model_specs.errors import InputError
from model_specs.objective import Loss, Objective
from model_specs.plan import MAX_VALUES, Chain, Node, Planner, end_shape, walk
from model_specs.recipe import Recipe
from model_specs.record import Count, Record, Shape, Sizes, show_shape

Kind = Literal["classifier", "regressor", "autoencoder", "vae"]

_AUTOENCODERS = ("autoencoder", "vae")
_OWNERS = {
    "layers": ("classifier", "regressor"),
    "encoder": _AUTOENCODERS,
    "decoder": _AUTOENCODERS,
    "classes": ("classifier",),
    "targets": ("regressor",),
    "latent_dim": _AUTOENCODERS,
    "output_activation": _AUTOENCODERS,
    "target_scaling": ("regressor",),
    "label_smoothing": ("classifier",),
    "sparsity_weight": ("autoencoder",),
    "beta": ("vae",),
    "kl_warmup_steps": ("vae",),
}
"""Settings that only some kinds of model use. On another kind they are refused, not ignored."""


class Scaling(Record):
    """(value − offset) / spread, for each column."""

    offset: tuple[float, ...]
    spread: tuple[float, ...]


class ModelSpec(Record):
    """A classifier or regressor has `layers`; an autoencoder or VAE has an `encoder` and a `decoder`.

    Each part ends in logits. Its last dense or convolutional layer may leave its size out, and then gets the
    size that `classes`, `targets`, `latent_dim` or the input's shape calls for.
    """

    name: str = Field(default="custom", max_length=200)
    kind: Kind
    input_shape: Sizes = (28, 28, 1)
    classes: int | None = Field(default=None, ge=2)
    targets: Count | None = None
    latent_dim: Count | None = None
    initializer: L.Initializer = "glorot_uniform"
    output_activation: Literal["sigmoid", "linear"] = "sigmoid"
    """What turns the decoder's output into the reconstruction."""
    layers: tuple[L.Layer, ...] = ()
    encoder: tuple[L.Layer, ...] = ()
    decoder: tuple[L.Layer, ...] = ()
    objective: Objective = Field(default_factory=Objective)
    recipe: Recipe = Field(default_factory=Recipe)
    classic_recipe: Recipe | None = None
    input_scaling: Scaling | None = None
    """Fitted to a table by training. The model applies it itself, and undoes it on a reconstruction."""
    target_scaling: Scaling | None = None

    @property
    def reconstructs(self) -> bool:
        return self.kind in _AUTOENCODERS

    @property
    def loss(self) -> Loss:
        if self.kind == "classifier":
            return self.objective.loss or "cross_entropy"
        return self.objective.loss or ("bce" if self.squashes else "squared_error")

    @property
    def squashes(self) -> bool:
        """Whether squared and absolute error are taken after a sigmoid."""
        return self.kind == "classifier" or (self.reconstructs and self.output_activation == "sigmoid")

    @property
    def output_scaling(self) -> Scaling | None:
        return self.input_scaling if self.reconstructs else self.target_scaling

    @property
    def main_term(self) -> str:
        return "reconstruction" if self.reconstructs else self.loss

    @property
    def term_names(self) -> tuple[str, ...]:
        goal = self.objective
        extras = {"kl": self.kind == "vae", "sparsity": goal.sparsity_weight, "l1": goal.l1, "l2": goal.l2}
        return (self.main_term, *(name for name, used in extras.items() if used))

    @cached_property
    def parts(self) -> dict[str, Chain]:
        planner = Planner(self.input_shape)
        if not self.reconstructs:
            return {"layers": planner.first_part(self.layers, self._wanted_output())}
        encoder = planner.first_part(self.encoder, self._wanted_code())
        code = end_shape(encoder, self.input_shape)
        latent = (max(code[0] // 2, 1),) if self.kind == "vae" else code
        return {"encoder": encoder, "decoder": planner.decoder(self.decoder, latent)}

    @property
    def nodes(self) -> Iterator[Node[L.LayerSpec]]:
        return walk(node for part in self.parts.values() for node in part)

    @property
    def output_shape(self) -> Shape:
        return self.parts["decoder" if self.reconstructs else "layers"][-1].output_shape

    @property
    def latent_shape(self) -> Shape:
        return self.parts["decoder"][0].input_shape

    @property
    def class_count(self) -> int:
        """Two classes may share one logit."""
        return max(self.output_shape[0], 2)

    @property
    def parameter_count(self) -> int:
        return sum(node.parameter_count for node in self.nodes)

    @property
    def multiply_adds(self) -> int:
        return sum(node.multiply_adds for node in self.nodes)

    @property
    def largest_tensor(self) -> int:
        """The values in one sample's input or largest layer output."""
        return max(map(math.prod, (self.input_shape, *(node.output_shape for node in self.nodes))))

    @property
    def weight_shapes(self) -> dict[str, Shape]:
        """Every tensor of a checkpoint, by its name there."""
        return {f"{node.name}.{role}": shape for node in self.nodes for role, shape in node.weight_shapes.items()}

    @property
    def sigmoid_code(self) -> bool:
        return self.reconstructs and _is_sigmoid(self.parts["encoder"][-1])

    def has(self, *layer_types: type[L.LayerSpec]) -> bool:
        return any(isinstance(node.layer, layer_types) for node in self.nodes)

    def fits(self, given: Shape, native: Shape) -> bool:
        """Whether samples are in the `native` layout. A grey image may also come flat, or without its channel."""
        pixels = self.input_shape[:2]
        return given == native or (self.input_shape[2:] == (1,) and given in (pixels, (math.prod(pixels),)))

    def require_input(self, given: Shape, native: Shape, floats: bool) -> None:
        if not self.fits(given, native):
            raise InputError(
                f"{self.name} takes batches of shape (batch, {', '.join(map(str, native))}), and its samples "
                f"came as {given}. Reshape them, or create the model with another input_shape."
            )
        if len(native) == 3 and not floats:
            raise InputError(f"{self.name} takes images as floats in 0..1, and got integers. Divide by 255.")

    def require_target(self, given: Shape, native: Shape) -> None:
        if not self.fits(given, native):
            raise InputError(
                f"{self.name} learns to reconstruct its input, and y has samples of shape {given}. "
                "Leave y out, or pass the clean inputs."
            )

    def _wanted_output(self) -> Shape | None:
        if self.kind == "regressor":
            return (self.targets,) if self.targets else None
        if self.classes is None:
            return None
        return (1,) if self.classes == 2 and self.loss != "cross_entropy" else (self.classes,)

    def _wanted_code(self) -> Shape | None:
        return (self.latent_dim * (2 if self.kind == "vae" else 1),) if self.latent_dim else None

    @model_validator(mode="before")
    @classmethod
    def _size_an_open_head(cls, fields: object) -> object:
        """A head without a size starts with ten classes or one target; training fits it to the data."""
        if not isinstance(fields, dict) or not isinstance(layers := fields.get("layers"), list | tuple):
            return fields
        settings = [dict(layer) for layer in layers if isinstance(layer, dict | L.LayerSpec)]
        heads = [layer for layer in settings if layer.get("type") in ("dense", "conv", "conv_transpose")]
        if not heads or heads[-1].get("units") or heads[-1].get("filters"):
            return fields
        return ({"classes": 10} if fields.get("kind") == "classifier" else {"targets": 1}) | fields

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_settings()
        self._check_shapes()
        self._check_objective()
        if self.parameter_count > MAX_VALUES:
            raise InputError(f"{self.parameter_count:,} parameters are past the limit of {MAX_VALUES:,}.")
        if not self.parameter_count:
            raise InputError("The model has nothing to learn. Add a dense or convolutional layer.")
        return self

    def _check_settings(self) -> None:
        if len(self.input_shape) not in (1, 3):
            raise InputError(
                f"input_shape is (features,) or (height, width, channels), not {self.input_shape}. "
                "Grey images have 1 channel."
            )
        for part in ("encoder", "decoder") if self.reconstructs else ("layers",):
            if not getattr(self, part):
                raise InputError(f"A model of kind {self.kind!r} needs {part!r}: a list of layers.")
        for setting, kinds in _OWNERS.items():
            holder = self.objective if setting in Objective.model_fields else self
            if self.kind not in kinds and getattr(holder, setting) != type(holder).model_fields[setting].default:
                raise InputError(f"{setting!r} is for a model of kind {' or '.join(kinds)}, not {self.kind}.")

    def _check_shapes(self) -> None:
        if not self.reconstructs:
            self._require("layers", self._wanted_output(), f"{self.classes or self.targets} outputs", flat=True)
        else:
            self._require("encoder", self._wanted_code(), f"latent_dim {self.latent_dim}", self.kind == "vae")
            if self.kind == "vae" and self.parts["encoder"][-1].output_shape[0] % 2:
                raise InputError(
                    f"Layer {self.parts['encoder'][-1].name} must give a mean and a log-variance for each latent "
                    "unit, so an even number of values. Set latent_dim, and leave the layer's size out."
                )
            self._require("decoder", self.input_shape, "the input", flat=False)
        for scaling, shape in (
            (self.input_scaling, self.input_shape),
            (self.target_scaling, self.output_shape),
        ):
            if scaling and not ((len(scaling.offset),) == (len(scaling.spread),) == shape and all(scaling.spread)):
                raise InputError(f"A scaling needs an offset and a spread other than 0 for {shape} columns.")

    def _require(self, part: str, wanted: Shape | None, reason: str, flat: bool) -> None:
        last = self.parts[part][-1]
        gives = f"Layer {last.name} ends {part!r} with {show_shape(last.output_shape)} values"
        if flat and len(last.output_shape) != 1:
            raise InputError(f"{gives}, and a vector is needed. End with flatten and dense.")
        if wanted and last.output_shape != wanted:
            raise InputError(
                f"{gives}, and {show_shape(wanted)} are needed for {reason}. Leave out the last layer's size "
                "to have it fitted, or change the layers before it; `show MODEL --set input_shape=... --toml` "
                "prints a catalog model for another input."
            )

    def _check_objective(self) -> None:
        last = self.parts["decoder" if self.reconstructs else "layers"][-1]
        if self.squashes and _is_sigmoid(last):
            raise InputError(f"Layer {last.name} would be a second sigmoid: a model ends in logits. Remove it.")
        if self.loss == "cross_entropy" and (self.kind != "classifier" or self.output_shape == (1,)):
            raise InputError("cross_entropy needs a classifier with a logit for each class. Set another loss.")
        if self.loss == "bce" and not self.squashes:
            raise InputError("bce needs a classifier or a sigmoid output. Set loss to squared_error.")
        if self.objective.sparsity_weight and not self.sigmoid_code:
            raise InputError(
                "The sparsity term needs an encoder that ends in a sigmoid. Use one, or set sparsity_weight to 0."
            )


def _is_sigmoid(node: Node[L.LayerSpec]) -> bool:
    return isinstance(node.layer, L.Activation) and node.layer.function == "sigmoid"
