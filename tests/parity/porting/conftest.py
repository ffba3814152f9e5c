import keras
import pytest
import torch


@pytest.fixture(autouse=True)
def same_initial_weights():
    keras.utils.set_random_seed(0)
    torch.manual_seed(0)
