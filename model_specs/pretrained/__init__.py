"""The weights that ship in the package, as `MODEL.DATASET.safetensors`."""

from pathlib import Path

FOLDER = Path(__file__).parent


def pretrained_files() -> dict[str, Path]:
    """Each file by its `name:dataset`."""
    return {file.stem.replace(".", ":"): file for file in sorted(FOLDER.glob("*.safetensors"))}
