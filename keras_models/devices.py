"""Where Keras runs, on whichever back end it has."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import keras

from model_specs.devices import cpu_has_bfloat16, missing_device, parse_device
from model_specs.errors import InputError


def on_tensorflow() -> bool:
    return bool(keras.backend.backend() == "tensorflow")


def require_tensorflow(task: str) -> None:
    if not on_tensorflow():
        raise InputError(
            f"{task} needs TensorFlow, and Keras runs on {keras.backend.backend()}. "
            "Set KERAS_BACKEND=tensorflow, or use the PyTorch side."
        )


def find_device(name: str = "auto", local_rank: int = 0) -> str:
    """Keras's name of the device. "auto" takes a GPU where there is one."""
    kind, number = parse_device(name)
    found = 0 if kind == "cpu" else _gpu_count(apple=kind == "mps")
    if kind == "cpu" or (kind == "auto" and not found):
        return "cpu:0"
    if (number or 0) >= found:
        raise missing_device(f"Keras on {keras.backend.backend()}", name, found)
    return f"gpu:{local_rank % found if number is None else number}"


def _gpu_count(apple: bool) -> int:
    if not on_tensorflow():
        try:
            return 0 if apple else len(keras.distribution.list_devices("gpu"))
        except RuntimeError:  # JAX's answer where there is none
            return 0
    import tensorflow as tf

    cards = tf.config.list_physical_devices("GPU")
    for card in cards:
        # TensorFlow would take the whole card and leave PyTorch nothing. Once it has started, it is too late.
        with suppress(RuntimeError, ValueError):
            tf.config.experimental.set_memory_growth(card, True)
    return sum(
        apple == (tf.config.experimental.get_device_details(card).get("device_name") == "METAL") for card in cards
    )


def has_bfloat16(device: str) -> bool:
    if device.startswith("cpu"):
        return cpu_has_bfloat16()
    import tensorflow as tf

    card = tf.config.list_physical_devices("GPU")[int(device.partition(":")[2])]
    return bool(tf.config.experimental.get_device_details(card).get("compute_capability", (0, 0)) >= (8, 0))


@contextmanager
def exact_float32() -> Iterator[None]:
    """Switch off TF32, which rounds the inputs of products to 10 bits on recent NVIDIA cards."""
    if keras.backend.backend() == "jax":
        import jax

        with jax.default_matmul_precision("highest"):
            yield
    elif on_tensorflow():
        from tensorflow import config

        before = config.experimental.tensor_float_32_execution_enabled()
        config.experimental.enable_tensor_float_32_execution(False)
        try:
            yield
        finally:
            config.experimental.enable_tensor_float_32_execution(before)
    else:
        yield
