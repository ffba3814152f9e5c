"""Comparing the two sides: the zoo's own checks, and diagnosis and weight transfer for users' pairs."""

from parity.results import CheckReport, Measurement
from parity.suite import check

__all__ = ["CheckReport", "Measurement", "check"]
