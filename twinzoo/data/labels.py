"""Labels as class numbers or as regression targets."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from model_specs.errors import InputError
from twinzoo.data.cells import MISSING, tidy, to_number
from twinzoo.data.contents import Part
from twinzoo.data.naming import natural_order
from twinzoo.data.request import Request, option
from twinzoo.data.wording import dimensions, listing

PUBLISHED_CLASSES = {
    "fashion-mnist": (
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ),
    "kmnist": ("o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"),
    "cifar10": ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"),
}
MAX_CLASSES = 100_000

ClassNames = tuple[str, ...]


def encode_labels(
    parts: Sequence[Part], request: Request, published: ClassNames | None
) -> tuple[list[np.ndarray | None], ClassNames | None]:
    """Each part's `y`, and the names of the classes if the labels are classes. The first part trains."""
    known = request.like.class_names if request.like else None
    labelled = [(part, _checked(part, part.labels, request)) for part in parts if part.labels is not None]
    if not labelled:
        return [None] * len(parts), known

    if request.task == "regressor" or not (
        request.task == "classifier" or (known and request.task is None) or _look_like_classes(labelled[0][1])
    ):
        names = None
        encoded = (_targets(part, labels) for part, labels in labelled)
    else:
        names = _class_names(labelled, request, published)
        encoded = (_class_numbers(part, labels, names) for part, labels in labelled)
    return [None if part.labels is None else next(encoded) for part in parts], names


def _look_like_classes(labels: np.ndarray) -> bool:
    """Text, or whole numbers that repeat."""
    if labels.dtype.kind not in "iuf":
        return True
    distinct = np.unique(labels)
    few = len(distinct) <= max(20, min(len(labels) // 2, 1_000))
    return labels.ndim == 1 and few and bool(np.all(distinct == np.round(distinct)))


def _checked(part: Part, labels: np.ndarray, request: Request) -> np.ndarray:
    """(rows,) labels or (rows, targets) numbers, none of them missing."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim > 2 or labels.size == 0 or labels.dtype.kind not in "biufUSO":
        raise InputError(f"{part.source}: {dimensions(labels.shape)} values of {labels.dtype} are no labels.")
    if labels.dtype.kind in "USO":
        labels = np.reshape([_text(label) for label in labels.flat], labels.shape)
        missing = np.isin(np.strings.lower(labels), MISSING)
    else:
        missing = ~np.isfinite(labels)
    if missing.any():
        raise part.fault(np.argwhere(missing)[0, 0], "the label is missing. Fill it in or remove the row.")

    if labels.ndim == 1 or request.task == "regressor":
        return labels
    if labels.dtype.kind != "U" and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        return labels.argmax(axis=1)
    if request.task == "classifier" or labels.dtype.kind == "U":
        raise InputError(f"{part.source} has {labels.shape[1]} labels a row, and they are not one-hot.")
    return labels


def _text(label: object) -> str:
    if isinstance(label, bytes):
        label = label.decode(errors="replace")
    return "" if label is None else tidy(str(label))


def _targets(part: Part, labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind == "U":
        for (row, *_), label in np.ndenumerate(labels):
            if to_number(label) is None:
                raise part.fault(row, f"a regressor's target must be a number, not {str(label)!r}.")
        labels = np.vectorize(to_number)(labels)
    return labels.astype(np.float64).reshape(len(labels), -1)


def _class_names(labelled: list[tuple[Part, np.ndarray]], request: Request, published: ClassNames | None) -> ClassNames:
    known = request.like.class_names if request.like else published
    # An autoencoder only colours its pictures by class, and new classes are what it is asked to spot.
    if known and request.task != "autoencoder":
        return known
    if request.task == "classifier":
        labelled = labelled[:1]
    found = {_name(label) for _, labels in labelled for label in np.unique(labels)}
    if known and found <= _numbering(known).keys():
        return known

    if request.task == "classifier":
        _check_classes(*labelled[0], found)
    numbers = {name: number for name in found if (number := to_number(name)) is not None}
    if len(numbers) < len(found):
        return tuple(sorted(found, key=natural_order))
    if request.like and all(name.isdecimal() and int(name) < MAX_CLASSES for name in found):
        # The model has no names for its classes, so label 7 means its output 7, whichever others occur.
        return tuple(map(str, range(max(map(int, found)) + 1)))
    return tuple(sorted(found, key=lambda name: (numbers[name], name)))


def _check_classes(part: Part, labels: np.ndarray, names: set[str]) -> None:
    if labels.dtype.kind == "f" and (fractional := np.flatnonzero(labels % 1)).size:
        raise part.fault(
            fractional[0],
            f"the label {labels[fractional[0]]:g} is a measurement, not a class. "
            f"Train a regressor, or name the column of classes with {option('label')}.",
        )
    # The letters a and A may be two classes; dog and Dog are a slip.
    spellings: dict[str, str] = {}
    for name in sorted(name for name in names if len(name) > 1):
        other = spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if other != name:
            row = np.flatnonzero(labels == other)[0]
            raise part.fault(row, f"the label {other!r} is written {name!r} elsewhere. Use one spelling.")


def _class_numbers(part: Part, labels: np.ndarray, names: ClassNames) -> np.ndarray:
    numbering = _numbering(names)
    distinct, which = np.unique(labels, return_inverse=True)
    numbers = [numbering.get(name, numbering.get(_spelling(name), -1)) for name in map(_name, distinct)]
    y = np.array(numbers, np.int64)[which]
    if (unknown := np.flatnonzero(y < 0)).size:
        label = _name(labels[unknown[0]])
        raise part.fault(unknown[0], f"the label {label!r} is not among the training classes: {listing(names)}.")
    return y


def _numbering(names: ClassNames) -> dict[str, int]:
    """The number of each class, under every way of writing it."""
    numbering = {_spelling(name): number for number, name in enumerate(names)}
    if names in PUBLISHED_CLASSES.values():
        numbering |= {str(number): number for number in range(len(names))}
    return numbering | {name: number for number, name in enumerate(names)}


def _name(label: np.generic) -> str:
    value = label.item()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _spelling(name: str) -> str:
    """One spelling for 7, 07 and 7.0, and for True, TRUE and 1."""
    number = to_number(name)
    return name if number is None else _name(np.float64(number))
