"""Finding a table's label column where the user named none. Weak evidence ends in a question."""

import numpy as np

from model_specs.errors import InputError
from model_specs.preprocessing import Preprocessing
from twinzoo.data.cells import has_fractions, is_text, to_numbers
from twinzoo.data.contents import Table
from twinzoo.data.naming import LABEL_COLUMNS, SURE_LABEL_COLUMNS, words
from twinzoo.data.request import Request, option
from twinzoo.data.wording import listing

FEW_CLASSES = 20


def named_label(table: Table, free: list[int], source: str, request: Request) -> list[int]:
    """The column that is called `label`, `class` or the like."""
    names = {at: " ".join(words(table.name(at))).removesuffix(" id").removesuffix(" name") for at in free}
    found = [at for at in free if names[at] in SURE_LABEL_COLUMNS]
    found = found or [at for at in free if names[at] in LABEL_COLUMNS - {"y"}]
    if request.task == "regressor":
        # In a table of prices, `category` or `class` describes the goods.
        found = [at for at in found if names[at] in {*SURE_LABEL_COLUMNS, "outcome"}]
    if not found:
        found = [at for at in free if names[at] == "y" and not _is_coordinate(table, at, names, request)]

    if not all(_pair_off(table.columns[found[0]], table.columns[at]) for at in found[1:]):
        raise _question(source, f"the label could be any of {listing(map(table.name, found))}")
    return sorted(found, key=lambda at: not is_text(table.columns[at]))[:1]


def copies_of_label(table: Table, free: list[int], labels: list[int]) -> list[int]:
    """Columns such as `species_code` beside `species`, which would give the answer away."""
    return [
        at
        for label in labels
        for at in free
        if {*LABEL_COLUMNS, *words(table.name(label))}.intersection(words(table.name(at)))
        and at not in table.nested
        and _pair_off(table.columns[label], table.columns[at])
        and _holds_classes(table.columns[at])
    ]


def pixel_row_label(table: Table, free: list[int], source: str, like: Preprocessing | None) -> int:
    """The end of a row of pixels that is not a corner of the image."""
    first, last = free[0], free[-1]
    odd = [at for at in (first, last) if is_text(table.columns[at]) or not table.are_alike([at, free[1]])]
    if len(odd) == 1:
        return odd[0]
    at_first, at_last = _variety(table.columns[first]), _variety(table.columns[last])
    if max(at_first, at_last) > 3 * min(at_first, at_last):
        return first if at_first > at_last else last
    if like and like.label_position is not None:
        return first if like.label_position == 0 else last
    raise _question(source, "each row has one value more than an image, which could be the first or the last")


def edge_label(table: Table, free: list[int], source: str, request: Request) -> list[int]:
    """The first or the last column of an ordinary table, if it alone looks like the label."""
    like, first, last = request.like, free[0], free[-1]
    if request.task != "regressor":
        if is_text(table.columns[last]):
            return [last]
        if is_text(table.columns[first]) and (like or not _holds_classes(table.columns[last])):
            return [first]
    if like and like.label_position is not None:
        return [free[like.label_position]]

    if request.task != "regressor" and (request.needs_labels or not table.has_real_names):
        classes = [at for at in free if _holds_classes(table.columns[at])]
        if classes in ([first], [last]):
            return classes
    if request.needs_labels or like:
        raise _question(source, f"cannot tell the label among the columns {listing(map(table.name, free))}")
    return []


def _question(source: str, doubt: str) -> InputError:
    return InputError(f"{source}: {doubt}. Give {option('label')} a name, a number, first, last or none.")


def _is_coordinate(table: Table, at: int, names: dict[int, str], request: Request) -> bool:
    """Whether `y` is the partner of `x`, as in x, y, z or x, y, colour."""
    if "x" not in names.values():
        return False
    if request.task == "regressor":
        return len(names) > 2
    return not _holds_classes(table.columns[at]) or at != max(names)


def _holds_classes(column: np.ndarray) -> bool:
    numbers = to_numbers(column)
    if numbers is None:
        return is_text(column)
    distinct = np.unique(numbers[np.isfinite(numbers)])
    return 2 <= len(distinct) <= min(FEW_CLASSES, len(column) / 2) and not np.any(distinct % 1)


def _pair_off(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two columns say the same in different words."""
    codes = [np.unique(column, return_inverse=True)[1] for column in (a, b)]
    return len(np.unique(codes, axis=1).T) == codes[0].max() + 1 == codes[1].max() + 1


def _variety(column: np.ndarray) -> float:
    """How much a column is like labels rather than a corner pixel, which is blank or takes any value."""
    numbers = to_numbers(column)
    if numbers is None or has_fractions(numbers) or np.nanmax(numbers) > 127:
        return 0
    return float(np.mean(numbers != 0))
