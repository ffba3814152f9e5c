from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import model_specs as specs
from model_specs import InputError, get_spec, read_spec, to_toml
from tests.support import EVERYTHING

HEAD = 'kind = "classifier"\n'


def written(folder, text):
    path = folder / "net.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.mark.parametrize("spec", [*map(get_spec, specs.CATALOG), EVERYTHING], ids=lambda spec: spec.name)
def test_a_printed_spec_reads_back_the_same(spec, tmp_path):
    assert read_spec(written(tmp_path, to_toml(spec))).model_dump() == spec.model_dump()


def test_a_short_file_as_windows_saves_it(tmp_path):
    text = HEAD + 'layers = [{ type = "dense", units = 8, activation = "relu" }, { type = "dense" }]\n'
    spec = get_spec(written(tmp_path, b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()), classes=3)
    assert (spec.name, spec.parameter_count) == ("net", 785 * 8 + 9 * 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('layers = [{type = "dense", unit = 3}]', r"layer 1 of 'layers' \(dense\), key 'unit'.*'units'\?"),
        ('layers = [{type = "flatten"}, {type = "dens"}]', r"layer 2 of 'layers'.*Did you mean 'dense'"),
        (
            'layers = [{type = "residual", layers = [{type = "conv", strid = 2}]}]',
            r"\(residual\).*\(conv\).*'stride'",
        ),
        ("layers = [{units = 3}]", "'type' is missing"),
        ('layers = [{type = "dense", activation = "softmax"}]', "ends in logits"),
        ('layers = [{type = "dense", activation = "sigmoid"}]', "second sigmoid"),
        ('layers = [{type = "dense"}, {type = "dense"}]', "dense_1 is impossible: it needs 'units'"),
        ('layers = [{type = "conv", filters = 2}, {type = "dense"}]', "dense_1.*flatten"),
        (
            'layers = [{type = "conv", filters = 2, stride = 2, dilation = 2}]',
            "conv_1.*stride with a dilation",
        ),
        ('layers = [{type = "residual", layers = [{type = "conv", filters = 2}]}]', "residual_1.*shortcut"),
        ('layers = [{type = "dense"}]\nepochs = 3', r"belongs under \[recipe\]"),
        ('layers = [{type = "dense"}]\n[recipe]\nepoch = 3', "Did you mean 'epochs'"),
        ('classes = 3\nlayers = [{type = "dense", units = 10}]', "dense_1 ends 'layers' with 10"),
        ("", "needs 'layers'"),
        ("layers = [", "not a TOML file"),
        pytest.param("layers = [" + '{type = "scale"},' * 1001 + "]", "1,000 layers", id="long"),
        pytest.param(
            "layers = " + '[{type = "residual", layers = ' * 10 + '[{type = "scale"}]' + "}]" * 10,
            "8 deep",
            id="nested",
        ),
        pytest.param("layers = " + "[" * 100_000, "not a TOML file", id="deep"),
        pytest.param("#" * 1_000_001, "past the limit", id="large"),
        ('layers = [{type = "upsample", factor = 1000}]', "upsample_1.*past the limit"),
    ],
)
def test_a_mistake_gets_its_place_and_a_way_out(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_spec(written(tmp_path, HEAD + text))


@given(st.data())
def test_a_damaged_file_is_read_or_refused(tmp_path, data):
    text = to_toml(data.draw(st.sampled_from([EVERYTHING, get_spec("cnn")]))).encode()
    start = data.draw(st.integers(0, len(text)))
    patch = data.draw(st.binary(max_size=3) | st.sampled_from([b"0", b"-1", b"9" * 30, b"[]", b"{}", b"nan"]))
    with suppress(InputError):
        spec = read_spec(written(tmp_path, text[:start] + patch + text[start + data.draw(st.integers(0, 12)) :]))
        assert spec.parameter_count > 0
