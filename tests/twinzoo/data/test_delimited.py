import gzip
from pathlib import Path

import pytest

from model_specs.errors import InputError
from twinzoo.data import load_data

CLEAN = "length,width,label\n1.5,20,big cat\n2.25,-3,dog\n1000.5,4,dog\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SAVED_AS = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", " | "),
    "spaces": CLEAN.replace(",", "  ").replace("big cat", '"big cat"'),
    "decimal commas": SEMICOLONS,
    "grouped thousands": SEMICOLONS.replace("1000", "1.000"),
    "quoted thousands": CLEAN.replace("1000.5", '"1,000.5"'),
    "quoted": "\n".join('"' + line.replace(",", '", "') + '"' for line in CLEAN.splitlines()),
    "title": "Pets, measured\n\n" + CLEAN,
    "padded title": "Pets;;\nExported today;;\n;;\n" + SEMICOLONS,
    "separator hint": "sep=;\n" + SEMICOLONS,
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,\n \n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "by numpy": "# " + CLEAN,
    "by pandas": ",length,width,label\n0,1.5,20,big cat\n1,2.25,-3,dog\n2,1000.5,4,dog\n",
    "by R": 'length width label\n1 1.5 20 "big cat"\n2 2.25 -3 dog\n3 1000.5 4 dog\n',
}


def read(text, **options):
    Path("pets.csv").write_bytes(text.encode(options.get("encoding", "utf-8")))
    return load_data("pets.csv", **options)


def assert_pets(data, columns=("length", "width")):
    assert data.train.x.tolist() == [[1.5, 20], [2.25, -3], [1000.5, 4]]
    assert data.train.y.tolist() == [0, 1, 1]
    assert data.preprocessing.class_names == ("big cat", "dog")
    assert data.preprocessing.columns == columns


@pytest.mark.parametrize("way", SAVED_AS)
def test_ways_of_saving(way):
    assert_pets(read(SAVED_AS[way]))


@pytest.mark.parametrize("text", [CLEAN, SEMICOLONS])
@pytest.mark.parametrize("title", ["", "Pets\n"])
def test_no_header(text, title):
    assert_pets(read(title + text.partition("\n")[2]), columns=None)


def test_a_class_called_target_makes_no_header():
    assert read("1.5,2,target\n3,4,other\n5,6,target\n").train.y.tolist() == [1, 0, 1]


def test_gzipped():
    Path("pets.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert_pets(load_data("pets.csv.gz"))


def test_another_encoding_is_asked_for():
    assert_pets(read(CLEAN, encoding="utf-16"))
    with pytest.raises(InputError, match=r"pets\.csv is not utf-8 text.*--encoding"):
        load_data("pets.csv")


def test_values_that_outgrow_the_first_rows_stay_exact():
    x = read("a,b\n" + "1,2\n" * 100 + "300,3000000000\n-1,0.1\n").train.x
    assert x[-2:].tolist() == [[300, 3e9], [-1, 0.1]]


def test_a_comma_that_could_mean_either_is_asked_about():
    text = "a;b\n1,500;2\n2,250;3\n"
    with pytest.raises(InputError, match=r"line 2: the comma in 1,500.*--decimal"):
        read(text)
    assert read(text, decimal=",").train.x[:, 0].tolist() == [1.5, 2.25]
    assert read(text, decimal=".").train.x[:, 0].tolist() == [1500, 2250]


def test_a_first_row_that_could_be_either_is_asked_about():
    text = "0,1,2\n5,3,4\n"
    with pytest.raises(InputError, match="--header or --no-header"):
        read(text)
    assert (len(read(text, header=True).train), len(read(text, header=False).train)) == (1, 2)


@pytest.mark.parametrize("rows_above", [0, 100])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,dog", "the row has 2 values, but the table has 3 columns"),
        ("1,2,dog,4", "the row has 4 values"),
        ("1,,dog", "column 'width': the value is missing"),
        ("NA,2,dog", "column 'length': the value is missing"),
        ("1,2o,dog", "column 'width': '2o' is not a number"),
        ("1,2,", "the label is missing"),
    ],
)
def test_a_bad_row_is_placed(row, message, rows_above):
    good = "1,2,cat\n"
    with pytest.raises(InputError, match=rf"pets\.csv, .*line {rows_above + 3}\b.*{message}"):
        read("length,width,label\n\n" + good * rows_above + row + "\n" + good * 3)


@pytest.mark.parametrize("text", ["1,2\n3,4,5\n6,7,8\n9,1,2\n", "cat,1\ndog,4,5\ncat,7,8\n", "3,x,5\n6,7,8\n9,1,2\n"])
def test_a_damaged_first_row_is_not_dropped(text):
    with pytest.raises(InputError, match=r"line [12]"):
        read(text)


@pytest.mark.parametrize("text", ["", "\n\n", "a,b,label\n", "a,a\n1,2\n", 'a,b\n1,"2\n3,4\n'])
def test_files_with_no_table(text):
    with pytest.raises(InputError, match=r"pets\.csv"):
        read(text)
