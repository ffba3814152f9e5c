"""The Keras side: plain `keras.Model`s that take NHWC batches, on any back end. It never imports PyTorch."""

from keras_models.checkpoints import create, load, save
from keras_models.models import VAE, Autoencoder, Model, Supervised

__all__ = ["VAE", "Autoencoder", "Model", "Supervised", "create", "load", "save"]
