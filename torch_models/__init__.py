"""The PyTorch side: plain `nn.Module`s that take NCHW batches. It never imports Keras or TensorFlow."""

from torch_models.checkpoints import create, load, save
from torch_models.models import VAE, Autoencoder, Model, Supervised

__all__ = ["VAE", "Autoencoder", "Model", "Supervised", "create", "load", "save"]
