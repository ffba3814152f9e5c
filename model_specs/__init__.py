"""Everything about a model that needs no framework: specs, the catalog, initial weights and checkpoints."""

from model_specs.catalog import CATALOG
from model_specs.errors import InputError
from model_specs.layers import (
    Activation,
    AvgPool,
    BatchNorm,
    Conv,
    ConvTranspose,
    Crop,
    Dense,
    Dropout,
    Flatten,
    GlobalAvgPool,
    LayerNorm,
    MaxPool,
    Reshape,
    Residual,
    Scale,
    Upsample,
)
from model_specs.model import ModelSpec
from model_specs.objective import Objective
from model_specs.options import get_spec
from model_specs.recipe import Recipe
from model_specs.spec_file import read_spec, to_toml

__all__ = [
    "CATALOG",
    "Activation",
    "AvgPool",
    "BatchNorm",
    "Conv",
    "ConvTranspose",
    "Crop",
    "Dense",
    "Dropout",
    "Flatten",
    "GlobalAvgPool",
    "InputError",
    "LayerNorm",
    "MaxPool",
    "ModelSpec",
    "Objective",
    "Recipe",
    "Reshape",
    "Residual",
    "Scale",
    "Upsample",
    "get_spec",
    "read_spec",
    "to_toml",
]
