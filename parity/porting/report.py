"""What a comparison found, and its forms: a table, HTML, JSON and an assertion."""

import io
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

Kind = Literal["architecture", "weights", "mode", "training", "loss", "gradient", "optimizer"]
UNKNOWN_CAUSE = "No change that was tried removes this difference."
TEXT_WIDTH = 120
NAMES_IN_A_ROW = 3


@dataclass(frozen=True)
class Finding:
    """One difference between the two sides.

    `difference` is relative to the larger side, and infinite where shapes differ. `fix` is the change that
    mends it. A finding that is not `confirmed` names no cause, and gives both sides' `settings` instead.
    """

    kind: Kind
    keras_layer: str | None
    torch_module: str | None
    difference: float
    cause: str = UNKNOWN_CAUSE
    fix: str | None = None
    settings: dict[str, str] = field(default_factory=dict)

    @property
    def confirmed(self) -> bool:
        return self.cause != UNKNOWN_CAUSE


Placed = tuple[int, Finding]  # With the index of a PyTorch call, by which findings are put in order.


@dataclass(frozen=True, repr=False)
class Report:
    """The answer of `compare` and `transfer`.

    `same_architecture` is None where it could not be decided, and `unchecked` then says why. `same_outputs`
    and `difference` are about the models as they stand, on the example. `pairs` holds the layers that were
    paired, and `losses` the loss before each training step, both as (Keras, PyTorch).
    """

    same_architecture: bool | None
    same_outputs: bool
    difference: float
    findings: Sequence[Finding]
    notes: Sequence[Finding]
    unchecked: Sequence[str]
    pairs: Sequence[tuple[str, str]]
    torch_input_shapes: Sequence[tuple[int, ...]]
    losses: Sequence[tuple[float, float]] = ()

    @property
    def ok(self) -> bool:
        """Whether everything that was asked for could be checked, and agrees."""
        return bool(self.same_architecture) and self.same_outputs and not (self.findings or self.unchecked)

    def assert_ok(self) -> None:
        """Fail a test with the whole table unless the models agree."""
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(f"\n{self}")

    def to_dict(self) -> dict[str, Any]:
        """The report as plain data. JSON has no infinity, so a difference without a size is None."""
        data = {"ok": self.ok, **asdict(self)}
        for name in ("findings", "notes"):
            data[name] = [{**asdict(item), "confirmed": item.confirmed} for item in getattr(self, name)]
        return json.loads(json.dumps(data), parse_constant=lambda _: None)

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    def __bool__(self) -> bool:
        return self.ok

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        verdict = "agree" if self.ok else "differ" if self.findings else "could not be fully compared"
        architecture = {True: "same", False: "different", None: "not decided"}[self.same_architecture]
        outputs = "same" if self.same_outputs else "different"
        yield Text(f"The models {verdict}.", style="bold green" if self.ok else "bold red")
        yield Text(
            f"Architecture: {architecture}. Outputs as they stand: {outputs} ({_size(self.difference)}). "
            f"Layers paired: {len(self.pairs)}."
        )
        for title, rows in (("Findings", self.findings), ("Notes", self.notes)):
            if rows:
                yield _table(title, rows)
        for reason in self.unchecked:
            yield Text(f"Not checked: {reason}", style="yellow")

    def _printed(self) -> Console:
        console = Console(file=io.StringIO(), width=TEXT_WIDTH, record=True, force_jupyter=False)
        console.print(self)
        return console

    def __repr__(self) -> str:
        return self._printed().export_text().rstrip()

    def _repr_html_(self) -> str:
        return self._printed().export_html(inline_styles=True, code_format="<pre>{code}</pre>")


def _size(difference: float) -> str:
    return f"{difference:.1e}" if math.isfinite(difference) else "no size"


def _names(names: Sequence[str | None]) -> str:
    known = list(dict.fromkeys(name for name in names if name))
    more = [f"and {len(known) - NAMES_IN_A_ROW} more"] if len(known) > NAMES_IN_A_ROW else []
    return "\n".join(known[:NAMES_IN_A_ROW] + more) or "-"


def _table(title: str, findings: Sequence[Finding]) -> Table:
    """One row a cause: a wrong default repeats in every layer of its type."""
    groups: dict[object, list[Finding]] = {}
    for index, finding in enumerate(findings):
        groups.setdefault(finding.cause if finding.confirmed else index, []).append(finding)
    table = Table(title=title, title_justify="left", show_lines=True)
    for header in ("Keras layer", "PyTorch module", "Difference", "Cause and fix"):
        table.add_column(header, overflow="fold")
    for group in groups.values():
        first = group[0]
        text = Text("\n".join([first.cause, *(f"{side}: {value}" for side, value in first.settings.items())]))
        if first.fix:
            text.append(f"\n{first.fix}", style="cyan")
        table.add_row(
            Text(_names([finding.keras_layer for finding in group])),
            Text(_names([finding.torch_module for finding in group])),
            _size(max(finding.difference for finding in group)),
            text,
        )
    return table
