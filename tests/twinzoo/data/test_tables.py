import io
from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from model_specs.errors import InputError
from twinzoo.data import load_data


@pytest.fixture
def flowers():
    rng = np.random.default_rng(0)
    sizes = {name: rng.normal(50, 9, 30).round(1) for name in ["petal", "sepal"]}
    return pd.DataFrame(sizes | {"kind": np.tile(["rose", "iris", "lily"], 10)})


def as_csv(frame, name="a.csv", **settings):
    frame.to_csv(name, **{"index": False} | settings)
    return name


def as_parquet(frame):
    duckdb.from_df(frame).write_parquet("a[1].parquet")
    return "a[1].parquet"


def assert_flowers(data, flowers):
    assert np.array_equal(data.train.x, flowers[["petal", "sepal"]])
    assert data.train.y.tolist() == [2, 0, 1] * 10
    assert data.needs_scaling


@pytest.mark.parametrize(
    "store", [as_csv, as_parquet, pd.DataFrame.copy, lambda f: f.to_records(column_dtypes={"kind": "U4"})]
)
def test_forms_of_a_table(store, flowers):
    assert_flowers(load_data(store(flowers)), flowers)


@pytest.mark.parametrize("header", [True, False, "numbers"])
@pytest.mark.parametrize("label_at", [0, 784, None])
def test_rows_of_pixels(header, label_at, digits, mnist_model, assert_digits):
    frame = pd.DataFrame(digits[0].reshape(-1, 784)).add_prefix("pixel")
    if label_at is not None:
        frame.insert(label_at, "truth", digits[1])
    as_csv(pd.DataFrame(frame.to_numpy()) if header == "numbers" else frame, header=bool(header))
    for like in (None, mnist_model):
        assert_digits(load_data("a.csv", like=like).train, labelled=label_at is not None)


def test_a_later_file_of_zeros_has_its_label_where_the_first_had(digits):
    rows = np.column_stack([digits[0].reshape(-1, 784), digits[1]])
    np.savetxt("all.csv", rows, delimiter=",")
    np.savetxt("zeros.csv", rows[digits[1] == 0], delimiter=",")
    with pytest.raises(InputError, match="--label"):
        load_data("zeros.csv")
    later = load_data("zeros.csv", like=load_data("all.csv").preprocessing)
    assert np.array_equal(later.train.x[..., 0], digits[0][digits[1] == 0])


@pytest.mark.parametrize("cell", ["bytes", "struct", "list"])
def test_parquet_with_an_image_in_each_cell(cell, digits, assert_digits):
    def encode(pixels):
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "PNG")
        cells = {"bytes": file.getvalue(), "list": pixels.ravel().tolist()}
        return cells.get(cell, {"bytes": file.getvalue(), "path": "a.png"})

    frame = pd.DataFrame({"image": [encode(pixels) for pixels in digits[0]], "label": digits[1]})
    assert_digits(load_data(as_parquet(frame)).train)


def test_a_gap_in_parquet_is_placed(flowers):
    flowers.loc[4, "sepal"] = None
    with pytest.raises(InputError, match="row 5, column 'sepal': the value is missing"):
        load_data(as_parquet(flowers))


def test_damaged_parquet():
    Path("a.parquet").write_text("PAR1 and nothing more")
    with pytest.raises(InputError, match=r"a\.parquet cannot be read as Parquet"):
        load_data("a.parquet")


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("PlantId", [f"{7 * row:03}" for row in range(30)]),
        ("sample", [str(row) for row in range(101, 131)]),
        ("nickname", [f"plant {row}" for row in range(30)]),
    ],
)
def test_ids_name_the_rows_and_are_no_feature(name, ids, flowers):
    flowers.insert(0, name, ids)
    data = load_data(as_csv(flowers), task="classifier")
    assert_flowers(data, flowers)
    assert data.train.ids == ids
    assert load_data(as_csv(flowers[:1]), like=data.preprocessing).train.ids == ids[:1]


def test_ids_without_a_header(flowers):
    like = load_data(as_csv(flowers, index=True, header=False)).preprocessing
    later = load_data(as_csv(flowers[3:5][["petal", "sepal"]], index=True, header=False), like=like)
    assert np.array_equal(later.train.x, flowers[3:5][["petal", "sepal"]])
    assert later.train.ids == ["3", "4"]

    flowers.index = np.random.default_rng(0).choice(10**6, 30)
    with pytest.raises(InputError, match="--id-column 1"):
        load_data(as_csv(flowers, index=True, header=False))
    assert_flowers(load_data("a.csv", id_column=1), flowers)


@pytest.mark.parametrize("name", ["kind_code", "target"])
def test_a_copy_of_the_label_is_no_feature(name, flowers):
    flowers.insert(1, name, [7, 8, 9] * 10)
    assert_flowers(load_data(flowers, label="kind"), flowers)


def test_labels_given_apart_do_not_stay_among_the_features(flowers):
    flowers["kind"] = [2, 0, 1] * 10
    assert_flowers(load_data(flowers, flowers["kind"]), flowers)


def test_a_later_file_takes_the_order_and_numbering_of_the_model(flowers):
    like = load_data(flowers).preprocessing
    roses = flowers[::3].assign(remark="tall")[["kind", "remark", "sepal", "petal"]].rename(columns=str.title)
    for source in (as_csv(roses), load_data(roses.drop(columns="Remark"))):
        later = load_data(source, like=like)
        assert np.array_equal(later.train.x, flowers[::3][["petal", "sepal"]])
        assert later.train.y.tolist() == [2] * 10
    assert load_data(as_csv(flowers.assign(kind="")), like=like).train.y is None
    with pytest.raises(InputError, match=r"lacks 1 column .* 'sepal'"):
        load_data(flowers.drop(columns="sepal"), like=like)
    with pytest.raises(InputError, match=r"row 1 \(line 2\): the label 'tulip'"):
        load_data(as_csv(flowers.assign(kind="tulip")), like=like)


def test_a_changed_dataset_still_takes_the_order_of_the_model(flowers):
    changed = replace(load_data(flowers[["sepal", "petal", "kind"]]), name="changed")
    assert_flowers(load_data(changed, like=load_data(flowers).preprocessing), flowers)


def test_pixels_sorted_by_name_are_put_back(digits, assert_digits):
    frame = pd.DataFrame(digits[0].reshape(-1, 784)).add_prefix("pixel").assign(label=digits[1])
    assert_digits(load_data(frame.sort_index(axis=1)).train)


def test_labels_that_look_the_same_are_one_class():
    assert load_data(np.eye(2), ["café noir", "cafe\u0301\xa0noir "]).train.y.tolist() == [0, 0]
    with pytest.raises(InputError, match="row 2: the label 'Dog' is written 'dog' elsewhere"):
        load_data(np.eye(2), ["dog", "Dog"], task="classifier")


def test_a_row_of_totals_is_no_sample():
    Path("a.csv").write_text("id,area,target\n1,50,3.5\n2,70,4\nTotal,120,7.5\n")
    with pytest.raises(InputError, match=r"line 4.*Total sums up"):
        load_data("a.csv", task="regressor")


def test_a_regressor_is_told_its_target(flowers):
    table = flowers.drop(columns="kind")
    assert load_data(table, task="autoencoder").preprocessing.columns == ("petal", "sepal")
    with pytest.raises(InputError, match="--label"):
        load_data(table, task="regressor")
    for label in ("sepal", "last", 2):
        assert np.array_equal(load_data(table, task="regressor", label=label).train.y, table[["sepal"]])
    with pytest.raises(InputError, match="a measurement, not a class"):
        load_data(table, task="classifier", label="sepal")
    with pytest.raises(InputError, match="Did you mean 'sepal'"):
        load_data(table, label="sepl")


def test_several_targets(flowers):
    data = load_data(flowers.assign(kind=1.5), task="regressor", label="sepal,petal")
    assert np.array_equal(data.train.y, flowers[["sepal", "petal"]])
    assert load_data(flowers.assign(kind=1.5), task="regressor", like=data.preprocessing).train.y.shape == (
        30,
        2,
    )


def test_y_beside_x_is_a_coordinate(flowers):
    points = flowers.set_axis(["x", "y", "colour"], axis=1)
    assert load_data(points, task="classifier").preprocessing.columns == ("x", "y")


def test_two_columns_that_could_be_the_label_are_asked_about(flowers):
    table = flowers.assign(kind=[0, 1, 2] * 10, sold=[0, 1] * 15)
    with pytest.raises(InputError, match="--label"):
        load_data(table, task="classifier")


def test_a_text_feature_is_named(flowers):
    flowers.insert(1, "soil", ["clay", "sand"] * 15)
    with pytest.raises(InputError, match=r"column 'soil'.*--ignore soil"):
        load_data(flowers)
    assert_flowers(load_data(flowers, ignore="soil"), flowers)


def test_a_folder_of_a_file_a_split(flowers):
    Path("set").mkdir()
    as_csv(flowers, "set/train.csv")
    as_csv(flowers[["sepal", "petal"]], "set/test.csv")
    as_csv(flowers[["kind"]], "set/sample_submission.csv")
    data = load_data("set", task="classifier", label="kind")
    assert_flowers(data, flowers)
    assert np.array_equal(data.test.x, data.train.x)
