"""Which rows, noise and learning rate each step gets. Both sides are fed from here."""

import math
from collections.abc import Iterator

import numpy as np

from model_specs import layers as L
from model_specs.block import Block
from model_specs.errors import InputError
from model_specs.model import ModelSpec
from model_specs.randomness import draw_noise, generator, noise_shapes
from twinzoo.data.memory import gather
from twinzoo.training.fitting import Rows

# A block is small enough to keep memory low and the progress bar moving, and large enough to hide its overhead.
# Noise is drawn a block at a time, so other limits would give a seed another run.
_BLOCK_VALUES = 2**23
_BLOCK_MULTIPLY_ADDS = 2**35
_BLOCK_STEPS = 1000


class Schedule:
    def __init__(self, spec: ModelSpec, training: Rows, seed: int) -> None:
        self.spec, self.training, self.seed = spec, training, seed
        recipe, count = spec.recipe, len(training)
        self.batch_size = count if recipe.batch_size == "full" else min(recipe.batch_size, count)
        normalises = spec.has(L.BatchNorm)
        if normalises and self.batch_size == 1:
            raise InputError("Batch normalisation needs batches of two rows or more. Raise --batch-size.")
        if (recipe.shift or recipe.flip) and len(spec.input_shape) != 3:
            raise InputError("shift and flip are for images, and this data is a table. Leave them out.")
        # One row has no variance. It is another row in each epoch that sits out.
        self.epoch_rows = count - (normalises and count % self.batch_size == 1)
        self.epoch_steps = math.ceil(self.epoch_rows / self.batch_size)
        self.epochs = recipe.epoch_count(self.epoch_steps)
        self.steps = self.epochs * self.epoch_steps

        values = sum(map(math.prod, (spec.input_shape, *noise_shapes(spec).values())))
        rows = min(_BLOCK_VALUES // values, _BLOCK_MULTIPLY_ADDS // max(spec.multiply_adds, 1))
        self._block_steps = min(max(rows // self.batch_size, 1), _BLOCK_STEPS)

    def blocks(self, first_step: int) -> Iterator[Block]:
        """From `first_step`, where an earlier block ended, to the end of the run. No block spans two epochs."""
        step = first_step
        for epoch in range(first_step // self.epoch_steps, self.epochs):
            order = generator(self.seed, "order", epoch).permutation(self.training.numbers)[: self.epoch_rows]
            left = order[step % self.epoch_steps * self.batch_size :]
            while len(left):
                size = min(self.batch_size, len(left))
                steps = min(len(left) // size, self._block_steps)
                yield self._block(left[: steps * size].reshape(steps, size), step)
                left, step = left[steps * size :], step + steps

    def _block(self, rows: np.ndarray, step: int) -> Block:
        split, recipe = self.training.split, self.spec.recipe
        x, y = split.x, None if self.spec.reconstructs else split.y
        if recipe.shift or recipe.flip or isinstance(x, np.memmap):
            x, y = self._augmented(gather(x, rows.ravel()), step), None if y is None else y[rows.ravel()]
            rows = np.arange(rows.size).reshape(rows.shape)
        drawn = draw_noise(self.spec, rows.size, self.seed, step)
        noise = {name: values.reshape(*rows.shape, *values.shape[1:]) for name, values in drawn.items()}
        rates = np.array([recipe.rate(number, self.steps) for number in range(step, step + len(rows))])
        return Block(x, y, rows, noise, rates, step, split.pixel_max)

    def _augmented(self, images: np.ndarray, step: int) -> np.ndarray:
        recipe, source = self.spec.recipe, generator(self.seed, "augmentation", step)
        if recipe.flip:
            mirrored = source.random(len(images)) < 0.5
            images[mirrored] = images[mirrored, :, ::-1]
        if reach := recipe.shift:
            padded = np.pad(images, ((0, 0), (reach, reach), (reach, reach), (0, 0)), mode="edge")
            views = np.lib.stride_tricks.sliding_window_view(padded, images.shape[1:], axis=(1, 2, 3))
            down, across = source.integers(2 * reach + 1, size=(2, len(images)))
            images = views[np.arange(len(images)), down, across, 0]
        return images
