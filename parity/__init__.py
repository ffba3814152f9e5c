"""Comparing the two sides: the zoo's own checks, and diagnosis and weight transfer for users' pairs."""

from parity.porting import Finding, Report, compare, compare_sources, transfer
from parity.results import CheckReport, Measurement
from parity.suite import check

__all__ = [
    "CheckReport",
    "Finding",
    "Measurement",
    "Report",
    "check",
    "compare",
    "compare_sources",
    "transfer",
]
