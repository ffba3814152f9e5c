"""Which columns of a table are features, which the label, and which only name the rows."""

import math
from collections.abc import Sequence

import numpy as np

from model_specs.errors import InputError, suggest
from twinzoo.data.cells import has_fractions, is_text, to_numbers
from twinzoo.data.contents import Table
from twinzoo.data.label_guess import copies_of_label, edge_label, named_label, pixel_row_label
from twinzoo.data.naming import names_ids
from twinzoo.data.pixels import square_image
from twinzoo.data.request import ColumnNames, Request, option
from twinzoo.data.wording import count, listing

ROWS_TO_TELL_IDS = 20
"""In fewer rows, a measurement may well count up by chance."""


class Roles:
    """Columns by their numbers. All start as features, and each step takes some of them away."""

    def __init__(self, table: Table, source: str, request: Request, given_labels: np.ndarray | None) -> None:
        self.table, self.source, self.request = table, source, request
        self.has_labels = given_labels is not None
        self.features = [at for at in range(len(table.columns)) if table.is_used(at)]
        self.labels: list[int] = []
        self.ids: list[int] = []
        self.copies: list[int] = []

        self._take(self._find(request.ignore, "ignore"))
        self.ids += self._take(self._find(request.id_column, "id_column"))
        self.labels += self._take(self._find(request.label, "label"))
        if given_labels is not None and request.like is None:
            self.copies += self._take([at for at in self.features if np.array_equal(table.columns[at], given_labels)])
        if (columns := self._model_columns()) is not None:
            self._take(columns)
            self._assign_by_name()
            self.features = columns
        else:
            self._assign_by_name()
            if not table.nested:
                self._assign_by_content()

    @property
    def _seeks_label(self) -> bool:
        return not (self.labels or self.has_labels) and self.request.label is None

    @property
    def _wanted_width(self) -> int | None:
        shape = self.request.like.shape if self.request.like else self.request.shape
        return math.prod(shape) if shape else None

    def _take(self, columns: Sequence[int]) -> list[int]:
        taken = set(columns)
        self.features = [at for at in self.features if at not in taken]
        return list(columns)

    def _find(self, asked: ColumnNames | None, name: str) -> list[int]:
        """The columns that a reading option names."""
        if asked is None or asked == "none":
            return []
        if isinstance(asked, str) and self.table.find(asked) is None:
            asked = [word.strip() for word in asked.split(",")]
        numbered = {str(at + 1): at for at in range(len(self.table.columns))}
        numbered |= {"first": 0, "last": len(self.table.columns) - 1}
        like, found = self.request.like, []
        if like and len(self.features) == self._wanted_width:
            return []  # A file to predict for has only the features.
        for word in map(str, [asked] if isinstance(asked, str | int) else asked):
            if (at := self.table.find(word)) is not None or (at := numbered.get(word)) is not None:
                found.append(at)
            elif not like or (name == "label" and word not in (like.label_column or "").split(",")):
                hint = suggest(word, self.table.names[:30]) if self.table.names else "It has no header."
                raise InputError(f"{self.source} has no column {word!r} for {option(name)}. {hint}")
        return found

    def _model_columns(self) -> list[int] | None:
        """The model's input columns in its order, or None where they go by position."""
        like = self.request.like
        if not (like and like.columns and self.table.names) or self.table.nested:
            return None
        found = [self.table.find(name) for name in like.columns]
        missing = [repr(name) for name, at in zip(like.columns, found, strict=True) if at is None]
        if not missing:
            return [at for at in found if at is not None]
        if like.kind == "image" or not self.table.has_real_names:
            return None
        raise InputError(
            f"{self.source} lacks {count(len(missing), 'column')} that the model was trained on: "
            f"{listing(missing)}. It has {listing(self.table.names)}."
        )

    def _assign_by_name(self) -> None:
        like, names = self.request.like, self.table.names
        if names is None:
            return
        if self._seeks_label and like and like.label_column and self.table.has_real_names:
            trained = [self.table.find(name) for name in like.label_column.split(",")]
            self.labels = self._take([at for at in trained if at is not None and at in self.features])
        # Another label column than the one that a model learned would be scored against the wrong thing.
        # Where the labels came apart, a label column is still looked for, to keep it from the features.
        is_open = not self.labels and self.request.label is None
        if is_open and not (like and like.label_column and like.kind == "table"):
            self.labels = self._take(named_label(self.table, self.features, self.source, self.request))
        self.copies += self._take(copies_of_label(self.table, self.features, self.labels))
        if self.request.id_column != "none":
            trained_id = like.id_column if like else None
            named = [at for at in self.features if names_ids(names[at]) or names[at] == trained_id]
            self.ids += self._take([at for at in named if not has_fractions(self.table.columns[at])])

    def _assign_by_content(self) -> None:
        wanted = self._wanted_width
        if len(self.features) in (0, 1, wanted) or (wanted is None and self._are_pixels(self.features)):
            return
        if self.request.id_column is None:
            self.ids += self._take([at for at in self.features if self._holds_ids(at)])
        if not self._seeks_label or len(self.features) < 2 or wanted not in (None, len(self.features) - 1):
            return
        if self._are_pixels(self.features[1:]) or self._are_pixels(self.features[:-1]):
            found = [pixel_row_label(self.table, self.features, self.source, self.request.like)]
        else:
            found = edge_label(self.table, self.features, self.source, self.request)
        self.labels = self._take(found)

    def _are_pixels(self, columns: list[int]) -> bool:
        if self.request.kind == "table" or not self.table.are_alike(columns):
            return False
        if self.request.like:
            return self.request.like.kind == "image"
        middle = to_numbers(self.table.columns[columns[len(columns) // 2]])
        is_square = square_image(len(columns)) is not None and middle is not None and not np.any(middle < 0)
        return is_square or self.request.shape is not None

    def _holds_ids(self, at: int) -> bool:
        column, like = self.table.columns[at], self.request.like
        is_first, rows = at == self.features[0] and not self.ids, len(column)
        if not (is_first or at == self.features[-1] or column.dtype.kind == "U"):
            return False
        if len(np.unique(column)) < rows or has_fractions(column):
            return False
        if is_first and len(self.features) - self._seeks_label - 1 == self._wanted_width:
            return True  # The model leaves room for nothing else.

        was_there = bool(is_first and like and like.id_column)
        is_telling = rows >= (2 if was_there else ROWS_TO_TELL_IDS)
        numbers = to_numbers(column)
        if numbers is None:
            return is_text(column) and (is_telling or was_there)
        if len(self.features) <= 1 + (self._seeks_label and self.request.needs_labels):
            return False
        if is_telling and np.ptp(numbers.astype(float)) == rows - 1:
            return True
        if was_there or (is_first and is_telling and not like and not self.table.has_real_names):
            raise InputError(
                f"{self.source}: no value repeats in column {at + 1}, which could be an id or a feature. "
                f"Pass {option('id_column', at + 1)}, or --id-column none."
            )
        return False
