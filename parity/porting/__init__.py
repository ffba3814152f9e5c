"""Why a Keras model and its PyTorch port disagree, and copying weights between them.

`api` goes through these steps:

1. `sides`, `keras_trace` and `torch_trace` record a pass of each model. PyTorch's can be replayed in parts.
2. `pairing` finds each layer's partner, and `links` says how their weights and tensors correspond.
3. `architecture` walks the pairs in `lockstep`. At a difference, `search` tries the changes in `edits`.
4. `structure`, `weight_faults`, `standing` and `training_settings` compare the models as they are.
5. `training` compares `losses`, `gradients` and `optimizers`, if it is asked to.
"""

from parity.porting.api import compare, transfer
from parity.porting.report import Finding, Report
from parity.porting.sources import compare_sources

__all__ = ["Finding", "Report", "compare", "compare_sources", "transfer"]
