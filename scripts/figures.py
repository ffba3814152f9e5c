"""Rebuild the README's picture: python scripts/figures.py [MNIST]"""

import sys
from pathlib import Path

import twinzoo

if __name__ == "__main__":
    data = twinzoo.load_data(sys.argv[1] if sys.argv[1:] else "mnist")
    figure = twinzoo.plots.latent_map("conv_vae:mnist", data)
    figure.savefig(Path(__file__).parent.parent / "docs" / "latent_map.png", dpi=90)
