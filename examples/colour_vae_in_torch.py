"""Train a VAE on colour images in a PyTorch loop of your own, and serve its decoder as a SavedModel."""

import sys
from pathlib import Path

import tensorflow as tf
import torch

import torch_models
import twinzoo


def coloured_digits() -> torch.Tensor:
    """Stands in for your own images: NCHW floats in 0..1."""
    grey = torch.from_numpy(twinzoo.load_data("mnist-sample").train.inputs(slice(0, None, 3))).permute(0, 3, 1, 2)
    return grey * torch.rand(len(grey), 3, 1, 1)


def main(out: Path) -> dict[str, float]:
    torch.manual_seed(0)
    images = coloured_digits()
    vae = torch_models.create("conv_vae", input_shape=(28, 28, 3), latent_dim=8, data=images)
    optimizer = torch.optim.Adam(vae.parameters(), 2e-3)
    losses = []
    for _ in range(3):
        for batch in torch.utils.data.DataLoader(images, batch_size=32, shuffle=True):
            optimizer.zero_grad()
            loss = vae.loss(batch)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        print({name: round(term.item(), 1) for name, term in vae.loss_terms(images[:256]).items()})
    twinzoo.export(vae, "savedmodel", out / "decoder" / "1", part="decoder")

    # The server needs only TensorFlow. Its images are NHWC.
    codes, served = torch.randn(5, 8), tf.saved_model.load(out / "decoder" / "1")
    drawn = served.signatures["serving_default"](inputs=codes.numpy())["outputs"].numpy()
    difference = (vae.eval().decode(codes).permute(0, 2, 3, 1) - torch.from_numpy(drawn)).abs().max().item()
    print(f"The served decoder is within {difference:.0e} of the trained one.")
    return {"first_loss": losses[0], "last_loss": losses[-1], "served_difference": difference}


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "runs/colour-vae"))
