"""What the names of files, folders and archive keys say: which split, and inputs or labels."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

from model_specs.errors import InputError
from twinzoo.data.contents import SplitName
from twinzoo.data.wording import listing

SPLIT_WORDS: dict[str, SplitName] = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "t10k"], "test"),
}
SPLITS: tuple[SplitName, ...] = get_args(SplitName)
INPUT_WORDS = {"x", "image", "images", "img", "imgs", "data", "features", "inputs"}
LABEL_WORDS = {"y", "label", "labels", "target", "targets"}

SURE_LABEL_COLUMNS = {"label", "labels", "target"}
LABEL_COLUMNS = {*SURE_LABEL_COLUMNS, "y", "class", "category", "digit", "species", "outcome", "diagnosis"}
ID_COLUMNS = {
    *("", "unnamed 0", "index level 0", "index", "idx", "key", "no", "nr"),
    *("row", "row number", "rowid", "rownames", "file", "file name", "filename", "path"),
}

Role = Literal["inputs", "labels"]


class Pair(NamedTuple):
    inputs: str
    labels: str | None


def words(name: str) -> list[str]:
    """The lower-case words of `X_train`, `trainX` or `t10k-images.idx3`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|^([xXyY])(?=train|test|val)", r"\1 ", name)
    return re.findall(r"[^\W_]+", spaced.lower())


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts `img2` before `img10`."""
    pieces = re.split(r"(\d+)", name.casefold())
    return [int(piece) if piece.isdecimal() else piece for piece in pieces], name


def split_of(name: str) -> SplitName | None:
    return next((SPLIT_WORDS[word] for word in reversed(words(name)) if word in SPLIT_WORDS), None)


def role_of(name: str) -> Role | None:
    if LABEL_WORDS.intersection(words(name)):
        return "labels"
    return "inputs" if INPUT_WORDS.intersection(words(name.removesuffix(".data"))) else None


def names_ids(column: str) -> bool:
    """Whether a column is called `id`, `PassengerId`, `index` or the like, or has no name."""
    name = words(column)
    return " ".join(name) in ID_COLUMNS or name[0] == "id" or name[-1] in ("id", "uuid")


def pair_up(names: Iterable[str], source: object) -> dict[SplitName, Pair]:
    """Each split's inputs and labels. Names that say nothing are passed over, unless there is no other."""
    names = list(names)
    unsplit = [name for name in names if role_of(name) and not {"name", "names"} & set(words(name))]
    telling = [name for name in names if split_of(name)] or unsplit
    if all(role_of(name) == "labels" for name in telling):
        telling += [name for name in names if name not in telling]

    pairs: dict[SplitName, Pair] = {}
    for split in SPLITS:
        members = [name for name in telling if (split_of(name) or "train") == split]
        labels = [name for name in members if role_of(name) == "labels"]
        inputs = [name for name in members if role_of(name) == "inputs"]
        inputs = inputs or [name for name in members if name not in labels]
        if len(inputs) == 1 and len(labels) <= 1:
            pairs[split] = Pair(inputs[0], labels[0] if labels else None)
        elif members:
            raise InputError(
                f"{source}: cannot tell the inputs and their labels among {listing(members)}. "
                "Keep one of each to a split, named like x_train, y_train, x_test and y_test."
            )
    if not pairs:
        raise InputError(f"{source} holds no data.")
    return pairs
