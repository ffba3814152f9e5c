import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from model_specs.errors import InputError
from twinzoo.data import load_data


def save(pixels, name, **settings):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(name, **settings)


def save_turned(pixels, name):
    exif = Image.Exif()
    exif[0x0112] = 6  # To be shown a quarter turn clockwise.
    save(np.rot90(pixels), name, exif=exif)


def ink(pixels, shade):
    return np.dstack([np.full_like(pixels, shade)] * 3 + [pixels])


WAYS_TO_SAVE = [
    save,
    save,
    save_turned,
    lambda pixels, name: save(np.dstack([pixels] * 3), name),
    lambda pixels, name: save(Image.fromarray(pixels).convert("P"), name),
    lambda pixels, name: save(pixels.astype(np.uint16) * 257, name),
    lambda pixels, name: save(pixels.repeat(3, 0).repeat(2, 1), name),
    lambda pixels, name: save(ink(pixels, 255), name),
]


def test_mixed_sizes_and_modes_give_the_same_pixels(digits, assert_digits):
    for row, pixels in enumerate(digits[0]):
        WAYS_TO_SAVE[row % len(WAYS_TO_SAVE)](pixels, f"scans/{row}.png")
    for stray in [".DS_Store", "._1.png", "Thumbs.db", "README.txt"]:
        Path("scans", stray).write_text("not an image")
    train = load_data("scans").train
    assert_digits(train, labelled=False)
    assert train.ids[:3] == ["0.png", "1.png", "2.png"]


@pytest.mark.parametrize("root", ["set", "set/unpacked"])
def test_a_folder_a_split_and_a_class(root, digits):
    for row, name in enumerate(["train/cat", "train/dog", "Test/dog", "val/cat", "train/.checkpoints"]):
        save(digits[0][row], f"{root}/{name}/a.PNG")
    data = load_data("set", task="classifier")
    assert data.preprocessing.class_names == ("cat", "dog")
    assert [split.y.tolist() for split in data.splits.values()] == [[0, 1], [0], [1]]
    assert np.array_equal(data.test.x[0, :, :, 0], digits[0][2])


def test_a_class_may_be_called_train(digits):
    for name in ["car", "train"]:
        save(digits[0][0], f"set/{name}/a.png")
    assert load_data("set").preprocessing.class_names == ("car", "train")


def test_one_colour_image_makes_the_set_colour(digits):
    save(digits[0][0], "set/a.png")
    save(np.dstack(digits[0][:3]), "set/b.png")
    x = load_data("set").train.x
    assert np.array_equal(x, [np.dstack([digits[0][0]] * 3), np.dstack(digits[0][:3])])


def test_scans_take_the_size_and_polarity_of_the_model(digits, mnist_model, assert_digits):
    for row, pixels in enumerate(digits[0]):
        large = pixels.repeat(5, 0).repeat(5, 1)
        save([pixels, 255 - large, ink(large, 0)][row % 3], f"scans/{row}.png")
    for source in ["scans", load_data("scans"), [f"scans/{row}.png" for row in range(40)]]:
        data = load_data(source, like=mnist_model)
        assert_digits(data.train, labelled=False)
        assert "Inverted 26 images" in str(data)
    assert load_data("scans/1.png", like=mnist_model, polarity="keep").train.x[0, 0, 0] == 255


def test_grey_paper_becomes_a_black_ground(digits, mnist_model):
    save((120 - digits[0][0] * 0.4).astype(np.uint8), "dim.png")
    inputs = load_data("dim.png", like=mnist_model).train.inputs()
    np.testing.assert_allclose(inputs[0, :, :, 0], digits[0][0] / 255, atol=0.2)
    assert inputs[0, 0, 0] == 0


def test_arrays_are_inverted_for_a_classifier_only(digits, mnist_model, assert_digits):
    negatives = 255 - digits[0]
    assert_digits(load_data(negatives, task="classifier", like=mnist_model).train, labelled=False)
    assert np.array_equal(load_data(negatives, task="autoencoder", like=mnist_model).train.x[..., 0], negatives)


def test_a_model_of_light_paper_inverts_the_other_way(digits):
    like = load_data(255 - digits[0]).preprocessing
    save(digits[0][0], "a.png")
    assert np.array_equal(load_data("a.png", like=like).train.x[0, :, :, 0], 255 - digits[0][0])


def test_twelve_bits_stored_in_sixteen_need_their_range(digits):
    save(digits[0][0].astype(np.uint16) * 16, "a.png")
    with pytest.raises(InputError, match="--pixel-max"):
        load_data("a.png")
    assert np.array_equal(load_data("a.png", pixel_max=4_080).train.x[0, :, :, 0], digits[0][0])


@pytest.mark.parametrize("kept", [0, 20, 120])
def test_an_unreadable_image_is_named(kept, digits):
    for name in "ab":
        save(digits[0][0], f"set/{name}.png")
    Path("set/b.png").write_bytes(Path("set/b.png").read_bytes()[:kept])
    with pytest.raises(InputError, match=r"b\.png"):
        load_data("set")


@pytest.mark.parametrize("side", [9_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side, digits):
    save(digits[0][0], "a.png")
    content = bytearray(Path("a.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    Path("a.png").write_bytes(content)
    with pytest.raises(InputError, match="limit of 80,000,000 pixels"):
        load_data("a.png")


def test_an_image_beside_the_classes_is_named(digits):
    save(digits[0][0], "set/7/a.png")
    save(digits[0][0], "set/loose.png")
    with pytest.raises(InputError, match=r"loose\.png lies beside"):
        load_data("set")
