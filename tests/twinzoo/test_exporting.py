import json
import zipfile

import numpy as np
import pytest

import model_specs as specs
import twinzoo
from model_specs.catalog import MAIN_MODELS
from model_specs.checkpoint import Checkpoint
from model_specs.difference import difference
from model_specs.errors import MismatchError
from parity.cases import random_weights
from tests.support import EVERYTHING, images, python
from twinzoo.exporting import FORMATS

# Runs where twinzoo cannot be imported. It saves each file's answers at batch 1, 2 and 7, and what it says of itself.
STRANGER = """
import json, pathlib, sys, zipfile
sys.modules.update(dict.fromkeys(["twinzoo", "model_specs", "keras_models", "torch_models"]))
import keras, numpy as np, onnxruntime, tensorflow as tf, torch

def savedmodel(path):
    loaded = tf.saved_model.load(str(path))
    about = (path / "assets.extra/twinzoo.json").read_text()
    call = lambda name: lambda x: (loaded, loaded.signatures[name](inputs=x))[1]["outputs"].numpy()
    return about, {name.replace("serving_default", "call"): call(name) for name in loaded.signatures}

def keras_file(path):
    model = keras.saving.load_model(path)
    parts = {layer.name[:-1]: layer for layer in model.layers if layer.name in ("encoder", "decoder")}
    return zipfile.ZipFile(path).read("twinzoo.json"), {"call": model} | parts

def nchw(function):
    def call(x):
        x = torch.tensor(x)
        y = torch.as_tensor(function(x.permute(0, 3, 1, 2).contiguous() if x.ndim == 4 else x)).detach()
        return (y.permute(0, 2, 3, 1) if y.ndim == 4 else y).numpy()
    return call

def torchscript(path):
    extra = {"twinzoo.json": ""}
    module = torch.jit.load(path, _extra_files=extra)
    parts = {name: nchw(getattr(module, name)) for name in ("encode", "decode") if hasattr(module, name)}
    return extra["twinzoo.json"], {"call": nchw(module)} | parts

def pt2(path):
    extra = {"twinzoo.json": ""}
    program = torch.export.load(path, extra_files=extra)
    return extra["twinzoo.json"], {"call": nchw(program.module())}

def onnx(path):
    session = onnxruntime.InferenceSession(path.read_bytes())
    about = session.get_modelmeta().custom_metadata_map["twinzoo.json"]
    return about, {"call": nchw(lambda x: session.run(["outputs"], {"inputs": x.numpy()})[0])}

for path in list(pathlib.Path(sys.argv[1]).glob("*/model.*")):
    about, functions = globals()[path.suffix[1:].replace("keras", "keras_file")](path)
    given = np.load(path.with_name("inputs.npz"))
    answers = {name: np.concatenate([f(x) for x in np.split(given[name], [1, 3])]) for name, f in functions.items()}
    np.savez(path.with_name(path.suffix[1:]), about=json.dumps(json.loads(about)), **answers)
"""


def assert_exports_match(models, folder):
    """Each model in each format, in one fresh process. Gives what the files say of themselves."""
    expected, descriptions = {}, {}
    for name, (ref, x) in models.items():
        model = twinzoo.Predictor(ref, "torch")
        inputs, expected[name] = {"call": x}, {"call": model.outputs(x)}
        if model.spec.reconstructs:
            inputs |= {"encode": x, "decode": model.encode(x).astype(np.float32)}
            expected[name] |= {"encode": inputs["decode"], "decode": expected[name]["call"]}
        for format in FORMATS:
            twinzoo.export(ref, format, folder / name / f"model.{format}")
        np.savez(folder / name / "inputs.npz", **inputs)
    python(STRANGER, folder)
    for name, answers in expected.items():
        for format in FORMATS:
            found = dict(np.load(folder / name / f"{format}.npz"))
            descriptions[name, format] = json.loads(found.pop("about").item())
            assert found.keys() == ({"call"} if format in ("pt2", "onnx") else answers.keys())
            assert all(difference(found[method], answers[method]) < 1e-5 for method in found), (name, format)
    return descriptions


def randomised(model):
    spec = specs.get_spec(model)
    return Checkpoint(spec, random_weights(spec, 0)), images(10, spec.input_shape)


def test_every_format_runs_without_twinzoo(tmp_path):
    table = (images(60, (3,)) * [1, 1000, 0.01] + [0, 5000, 2]).astype(np.float32)
    pets = np.array(["cat", "dog", "émeu"])[np.arange(60) % 3]
    quick = {"epochs": 2, "progress": False}
    models = {name: randomised(name) for name in MAIN_MODELS} | {
        "everything": randomised(EVERYTHING),
        "pets": (twinzoo.train("mlp", (table, pets), framework="keras", **quick), table[:10]),
        "prices": (
            twinzoo.train("mlp_regressor", (table, table[:, 1] * 3), framework="torch", **quick),
            table[:10],
        ),
        "sensors": (
            twinzoo.train("shallow_ae", table, framework="torch", precision="float64", **quick),
            table[:10],
        ),
    }
    about = assert_exports_match(models, tmp_path)
    for format, side in FORMATS.items():
        assert about["pets", format]["class_names"] == ["cat", "dog", "émeu"]
        assert about["cnn", format]["range"] == [0, 1]
        takes = about["cnn", format]["functions"]["call"]["input"]
        assert (takes["layout"], takes["shape"]) == {
            "keras": ("NHWC", [None, 28, 28, 1]),
            "torch": ("NCHW", [None, 1, 28, 28]),
        }[side]


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["keras", "torch"])
def test_every_catalog_model_from_either_side(framework, tmp_path):
    models = {}
    for name in specs.CATALOG:
        data = {(2,): "spirals", (32,): "norm"}.get(specs.get_spec(name).input_shape, "mnist-sample")
        run = twinzoo.train(name, data, framework=framework, epochs=1, max_rows=1000, progress=False)
        models[name] = run, twinzoo.load_data(data).test.inputs(slice(10))
    assert len(assert_exports_match(models, tmp_path)) == len(FORMATS) * len(specs.CATALOG)


def test_a_decoder_alone(tmp_path):
    import onnxruntime

    checkpoint, codes = randomised("conv_vae")[0], images(3, (2,))
    session = onnxruntime.InferenceSession(twinzoo.export(checkpoint, "onnx", tmp_path / "d.onnx", part="decoder").path)
    found = session.run(None, {"inputs": codes})[0]
    assert difference(found.reshape(3, 28, 28, 1), twinzoo.Predictor(checkpoint).decode(codes)) < 1e-5


def test_a_wrong_file_is_caught_and_the_earlier_one_stays(tmp_path, monkeypatch):
    checkpoint, path = randomised("xor_mlp")[0], tmp_path / "net.pt"
    twinzoo.export(checkpoint, "torchscript", path)
    before = path.read_bytes()
    with pytest.raises(twinzoo.InputError, match="already exists"):
        twinzoo.export(checkpoint, "torchscript", path)
    monkeypatch.setattr("torch_models.export._Served.forward", lambda self, x: self.model(x) * 1.001)
    with pytest.raises(MismatchError, match="Nothing was written"):
        twinzoo.export(checkpoint, "torchscript", path, overwrite=True)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])
    assert zipfile.is_zipfile(path)


def test_a_pytorch_without_torchscript_points_to_its_successor(tmp_path, monkeypatch):
    monkeypatch.delattr("torch.jit.trace_module")
    with pytest.raises(twinzoo.InputError, match=r"has no TorchScript.*pt2"):
        twinzoo.export(randomised("xor_mlp")[0], "torchscript", tmp_path / "net.pt")
    assert not list(tmp_path.iterdir())


def test_overwrite_replaces_an_export_but_no_other_folder(tmp_path):
    checkpoint = randomised("xor_mlp")[0]
    for _ in range(2):
        twinzoo.export(checkpoint, "savedmodel", tmp_path / "served", overwrite=True)
    with pytest.raises(twinzoo.InputError, match="other things"):
        twinzoo.export(checkpoint, "savedmodel", tmp_path, overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["served"]
