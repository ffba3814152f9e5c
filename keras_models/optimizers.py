"""A recipe's optimizer: PyTorch's update rules, on TensorFlow's fused kernels where one computes the same.

Keras's own optimizers put ε elsewhere, fold the rate into the momentum, and round their settings to float32.
"""

import tensorflow as tf

from model_specs.recipe import Recipe


class Optimizer:
    def __init__(self, recipe: Recipe, weights: dict[str, tf.Variable]) -> None:
        self.recipe, self._weights = recipe, weights
        self.slots = {
            slot: {name: tf.Variable(tf.zeros_like(w), trainable=False) for name, w in weights.items()}
            for slot in recipe.slots
        }

    def apply(self, gradients: list[tf.Tensor], rate: tf.Tensor, step: tf.Tensor) -> None:
        """Take step number `step`, counted from 0. `rate` and `step` are float64."""
        recipe, dtype = self.recipe, gradients[0].dtype
        if recipe.clip_norm:
            shrink = tf.minimum(recipe.clip_norm / (tf.linalg.global_norm(gradients) + 1e-6), 1)
            gradients = [gradient * shrink for gradient in gradients]

        beta1, beta2, eps = (tf.constant(value, tf.float64) for value in (*recipe.betas, recipe.eps))
        kept = tf.cast(1 - rate * recipe.weight_decay, dtype)
        if recipe.optimizer in ("adam", "adamw"):
            # The kernel adds ε before the bias correction. With the correction folded into both, it is after.
            correction = tf.sqrt(1 - beta2 ** (step + 1))
            rate, eps = rate * correction / (1 - beta1 ** (step + 1)), eps * correction
        rate, eps, beta1, beta2 = (tf.cast(value, dtype) for value in (rate, eps, beta1, beta2))
        zero, momentum, decay = (tf.constant(value, dtype) for value in (0, recipe.momentum, recipe.square_decay))

        for (name, weight), gradient in zip(self._weights.items(), gradients, strict=True):
            if recipe.weight_decay and recipe.optimizer == "adamw":
                weight.assign(weight * kept, read_value=False)
            elif recipe.weight_decay:
                gradient += recipe.weight_decay * weight
            slots = [slot[name] for slot in self.slots.values()]
            shared = {"var": weight.handle, "lr": rate, "grad": gradient}
            match recipe.optimizer:
                case "sgd" if slots:
                    tf.raw_ops.ResourceApplyMomentum(accum=slots[0].handle, momentum=momentum, **shared)
                case "sgd":
                    weight.assign_sub(rate * gradient, read_value=False)
                case "adam" | "adamw":
                    shared |= {"beta1": beta1, "beta2": beta2, "beta1_power": zero, "beta2_power": zero}
                    tf.raw_ops.ResourceApplyAdam(m=slots[0].handle, v=slots[1].handle, epsilon=eps, **shared)
                case "rmsprop":
                    square = slots[0].assign(decay * slots[0] + (1 - decay) * tf.square(gradient))
                    weight.assign_sub(rate * gradient / (tf.sqrt(square) + eps), read_value=False)
                case "adagrad":
                    tf.raw_ops.ResourceApplyAdagradV2(accum=slots[0].handle, epsilon=eps, **shared)
