"""One self-contained HTML page about a model."""

from twinzoo.reporting.page import Report, report

__all__ = ["Report", "report"]
