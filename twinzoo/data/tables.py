"""From a table's columns to an array of features, with its labels and ids."""

from dataclasses import replace
from typing import Any

import numpy as np

from model_specs.errors import InputError
from twinzoo.data.arrays import as_array
from twinzoo.data.cells import is_text, to_number, to_numbers
from twinzoo.data.contents import Part, Pictures, Table
from twinzoo.data.frames import record_table
from twinzoo.data.naming import natural_order
from twinzoo.data.pixels import square_image
from twinzoo.data.request import Kind, Request, option
from twinzoo.data.roles import Roles
from twinzoo.data.wording import listing

SUMMARY_WORDS = {"total", "totals", "grand total", "sum", "mean", "average"}


def take_apart(part: Part, table: Table, request: Request, notes: list[str]) -> Part:
    """The part with its features as `x`, or with its images if a column holds them."""
    _check_form(part, table)
    roles = Roles(table, part.source, request, part.labels)
    if not roles.features:
        raise InputError(f"{part.source} has no column left to use as a feature. Check {option('label')}.")
    notes += _notes(table, roles, request)
    kind = _kind(table, roles.features)
    if kind == "image":
        # Some tools sort columns by name, which puts pixel10 before pixel2.
        roles.features.sort(key=lambda at: natural_order(table.name(at)))

    if roles.ids:
        part = replace(part, ids=_ids(table, roles.ids), id_column=table.name(roles.ids[0]))
    if part.labels is None and any(map(table.has_values, roles.labels)):
        part = replace(
            part,
            labels=np.column_stack([_labels(table.columns[at]) for at in roles.labels]),
            label_column=",".join(map(table.name, roles.labels)) if table.names else None,
            label_position=sum(at < roles.labels[0] for at in roles.features),
        )
    if nested := [at for at in roles.features if at in table.nested]:
        return _unnest(part, table, nested)
    return replace(
        part,
        x=_features(part, table, roles.features),
        kind=kind,
        columns=tuple(map(table.name, roles.features)) if table.has_real_names else None,
    )


def as_table(part: Part, request: Request) -> Table | None:
    """The part's columns, if they may have other roles than that of a feature."""
    x = part.x
    if not isinstance(x, np.ndarray):
        return x if isinstance(x, Table) else None
    if x.dtype.names:
        return record_table(x)
    if x.ndim != 2 or x.dtype.kind not in "biuf":
        return None
    names_columns = request.label not in (None, "none") or request.id_column or request.ignore
    is_image_and_label = x.shape[1] > 256 and square_image(x.shape[1] - 1) and part.labels is None
    if names_columns or is_image_and_label or (part.columns and request.like):
        return Table(list(x.T), part.columns, x)
    return None


def label_values(part: Part, table: Table) -> np.ndarray:
    """The contents of a file that holds labels alone."""
    _check_form(part, table)
    # pandas writes its index first, under no name.
    columns = [column for at, column in enumerate(table.columns) if table.name(at)]
    if len(columns) > 1 and (table.has_real_names or any(map(is_text, columns))):
        raise InputError(f"{part.source} must have one column, with the labels in the order of the rows.")
    return np.column_stack([_labels(column) for column in columns])


def _check_form(part: Part, table: Table) -> None:
    if not table.columns or not len(table.columns[0]):
        raise InputError(f"{part.source} has no rows.")
    names = [name for name in table.names or () if name]
    if len(set(names)) < len(names):
        repeated = max(names, key=names.count)
        raise InputError(f"{part.source} has several columns named {repeated!r}. Rename or remove all but one.")
    column = table.columns[0]
    if str(column[-1]).lower().rstrip(":") in SUMMARY_WORDS and column[-1] not in column[:-1]:
        raise part.fault(len(column) - 1, f"{column[-1]} sums up the table and is no sample. Remove the row.")


def _notes(table: Table, roles: Roles, request: Request) -> list[str]:
    def named(columns: list[int]) -> str:
        return listing(repr(table.name(at)) if table.names and table.name(at) else at + 1 for at in columns)

    notes = []
    if roles.labels and request.label is None and not table.names:
        notes.append(f"Column {named(roles.labels)} was taken for the label; else pass --label.")
    if roles.ids and request.id_column is None:
        notes.append(f"Column {named(roles.ids)} was taken for ids; else pass --id-column none.")
    if roles.copies:
        notes.append(f"Column {named(roles.copies)} repeats the label and was left out.")
    if request.like and request.like.kind == "table" and request.like.columns and not table.names:
        notes.append(f"With no header, the columns were taken for {listing(request.like.columns)}.")
    return notes


def _ids(table: Table, candidates: list[int]) -> list[str]:
    column = max((table.columns[at] for at in candidates), key=lambda ids: len(np.unique(ids)))
    suffix = ".0" if column.dtype.kind == "f" else ""
    return [str(cell).removesuffix(suffix) for cell in column.tolist()]


def _labels(column: np.ndarray) -> np.ndarray:
    numbers = to_numbers(column)
    are_truth_values = column.dtype.kind == "U" and column[0].lower() in ("true", "false")
    return column if numbers is None or are_truth_values else numbers


def _features(part: Part, table: Table, features: list[int]) -> np.ndarray:
    columns = [_numbers(part, table, at) for at in features]
    start, stop = features[0], features[-1] + 1
    is_unchanged = all(column is table.columns[at] for column, at in zip(columns, features, strict=True))
    if table.matrix is not None and is_unchanged and features == list(range(start, stop)):
        return table.matrix[:, start:stop]
    return np.column_stack(columns)


def _numbers(part: Part, table: Table, at: int) -> np.ndarray:
    column = table.columns[at]
    if (numbers := to_numbers(column)) is not None:
        return numbers
    row, cell = next((row, cell) for row, cell in enumerate(column.tolist()) if to_number(cell) is None)
    name = table.name(at) or str(at + 1)
    way_out = "Mend the cell."
    if is_text(column):
        way_out = f"Code the column as numbers, leave it out with {option('ignore', name)}, or pass --label."
    raise part.fault(row, f"{cell!r} is not a number. {way_out}", repr(name) if table.names else name)


def _kind(table: Table, features: list[int]) -> Kind | None:
    """What the names of the features say. Numbered names, like none, leave it to the values."""
    if not table.are_alike(features):
        return "table"
    are_pixels = table.name(features[0]).lower().startswith(("pixel", "px"))
    return "image" if are_pixels and square_image(len(features)) else None


def _unnest(part: Part, table: Table, nested: list[int]) -> Part:
    """The part with the one column that holds a whole sample in each cell as its `x`."""
    if len(nested) > 1:
        names = listing(map(table.name, nested))
        raise InputError(f"{part.source} has samples in each of {names}. Leave one, with {option('ignore')}.")
    name, cells = repr(table.name(nested[0])), table.columns[nested[0]].tolist()
    if not isinstance(cells[0], list | np.ndarray):
        return _encoded_images(part, cells, name)
    for row, cell in enumerate(cells):
        if not isinstance(cell, list | np.ndarray) or len(cell) != len(cells[0]) or np.ma.is_masked(cell):
            raise part.fault(row, f"the cell lacks the {len(cells[0])} values of the first row.", name)
    # A list of lists arrives as an array of arrays, which NumPy stacks only once it is a list again.
    samples = [list(cell) if np.asarray(cell).dtype == object else cell for cell in cells]
    return replace(part, x=as_array(samples, part.source))


def _encoded_images(part: Part, cells: list[Any], column: str) -> Part:
    # Hugging Face's data sets keep each image as {"bytes": ..., "path": ...}.
    entries: list[dict[str, Any]] = [cell if isinstance(cell, dict) else {"bytes": cell} for cell in cells]
    for row, entry in enumerate(entries):
        if not isinstance(entry.get("bytes"), bytes | bytearray):
            raise part.fault(row, "the cell holds no image.", column)
    paths = [entry["path"] for entry in entries if entry.get("path")]
    ids = part.ids or (paths if len(paths) == len(entries) else None)
    return replace(part, x=Pictures([entry["bytes"] for entry in entries]), ids=ids)
