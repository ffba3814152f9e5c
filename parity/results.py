"""What the zoo's checks measured, and how it is shown."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self

from rich.console import Console
from rich.table import Table
from rich.text import Text

Status = Literal["pass", "FAIL", "unstable", "not run"]

_STYLES = {"pass": "green", "FAIL": "bold red", "unstable": "yellow", "not run": "dim"}


@dataclass(frozen=True)
class Measurement:
    """One check at one place: a layer, a weight, a loss term or a step."""

    check: str
    place: str
    status: Status
    difference: float | None = None
    tolerance: float | None = None
    note: str = ""
    step: int | None = None

    @classmethod
    def of(cls, check: str, place: str, difference: float, tolerance: float, step: int | None = None) -> Self:
        return cls(check, place, "pass" if difference <= tolerance else "FAIL", difference, tolerance, step=step)

    @classmethod
    def that(cls, check: str, place: str, holds: bool, note: str) -> Self:
        return cls(check, place, "pass" if holds else "FAIL", note=note)

    def unless_rounding(self, own_difference: float, note: str, lag: float = 10) -> Self:
        """This failure, or "unstable" where rounding error moves one side on its own nearly as far."""
        explained = self.difference is not None and self.difference <= lag * own_difference < math.inf
        return replace(self, status="unstable", note=note) if explained else self

    @property
    def where(self) -> str:
        return self.place if self.step is None else f"step {self.step}, {self.place}"


@dataclass(frozen=True)
class CheckReport:
    """The measurements of one model, in the order of the checks and, within one, of the data flow."""

    model: str
    devices: dict[str, str]
    """Where each side's weights really were."""
    measurements: tuple[Measurement, ...]

    @property
    def ok(self) -> bool:
        """No difference was found. `complete` says whether every check could run."""
        return self.first_failure is None

    @property
    def complete(self) -> bool:
        return all(found.status in ("pass", "FAIL") for found in self.measurements)

    @property
    def first_failure(self) -> Measurement | None:
        return next((found for found in self.measurements if found.status == "FAIL"), None)

    def summary(self) -> dict[str, Measurement]:
        """For each check: the first place that does not pass, or else the largest difference."""
        checks: dict[str, list[Measurement]] = {}
        for found in self.measurements:
            checks.setdefault(found.check, []).append(found)
        return {
            check: next((one for one in found if one.status == "FAIL"), None)
            or next((one for one in found if one.status != "pass"), None)
            or max(reversed(found), key=lambda one: one.difference or 0)
            for check, found in checks.items()
        }

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON types. An infinite difference is null."""

        def plain(found: Measurement) -> dict[str, Any]:
            return asdict(found) | ({"difference": None} if found.difference == math.inf else {})

        return {
            "model": self.model,
            "ok": self.ok,
            "complete": self.complete,
            "devices": self.devices,
            "first_failure": self.first_failure and plain(self.first_failure),
            "checks": [plain(found) for found in self.summary().values()],
        }

    def __rich__(self) -> Table:
        sides = ", ".join(f"{side} on {device}" for side, device in self.devices.items())
        failure = self.first_failure
        verdict = f"First difference: {failure.check}, at {failure.where}." if failure else "No difference found."
        table = Table("check", "difference", "limit", "result", "where", title=Text(f"{self.model}: {sides}"))
        table.caption = Text(verdict)
        for found in self.summary().values():
            figures = (_figure(found.difference), _figure(found.tolerance, ".0e"))
            where = ": ".join(filter(None, (found.where, found.note)))
            table.add_row(found.check, *figures, Text(found.status, _STYLES[found.status]), Text(where))
        return table

    def __repr__(self) -> str:
        console = Console(width=110, color_system=None, force_jupyter=False)
        with console.capture() as captured:
            console.print(self)
        return captured.get()


def overview(reports: Iterable[CheckReport]) -> Table:
    """Several models side by side, each check in one cell."""
    summaries = {report.model: report.summary() for report in reports}
    table = Table("check", "limit", *summaries, title="Parity: the largest difference between Keras and PyTorch")
    for check, any_model in {key: one for summary in summaries.values() for key, one in summary.items()}.items():
        cells = [summary.get(check) for summary in summaries.values()]
        texts = [Text(_figure(one.difference) or one.status, _STYLES[one.status]) if one else "" for one in cells]
        table.add_row(check, _figure(any_model.tolerance, ".0e"), *texts)
    return table


def _figure(value: float | None, style: str = ".1e") -> str:
    return "" if value is None else format(value, style) if value else "0"
