"""Why a Keras model and its PyTorch port disagree, and copying weights between them."""

from parity.porting.api import compare, transfer
from parity.porting.report import Finding, Report
from parity.porting.sources import compare_sources

__all__ = ["Finding", "Report", "compare", "compare_sources", "transfer"]
