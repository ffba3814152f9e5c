"""Reading data as people have it. `load_data` is the way in.

A reader turns a source into `Contents`, as they were stored; `interpret` makes of them the `Dataset` that a
task or a trained model needs.
"""

from twinzoo.data.dataset import Dataset, Split
from twinzoo.data.generated import linear_coefficients
from twinzoo.data.load import load_data
from twinzoo.data.named import DATASET_NAMES
from twinzoo.data.request import Task

__all__ = ["DATASET_NAMES", "Dataset", "Split", "Task", "linear_coefficients", "load_data"]
