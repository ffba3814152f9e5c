"""The program that `launch` starts for each local worker."""

import os
import sys
import threading
from pathlib import Path

import joblib

from model_specs.errors import InputError, WorkerLostError
from model_specs.files import staged
from twinzoo.quiet import quiet_frameworks
from twinzoo.training import train
from twinzoo.training.launch import JOB_FILE, error_file


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main(private: Path, rank: int) -> int:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        with quiet_frameworks():
            # Mapped arrays are shared by all workers.
            train(**joblib.load(private / JOB_FILE, mmap_mode="r"))
    except (InputError, OSError) as error:
        with staged(error_file(private, rank)) as draft:
            joblib.dump(error, draft)
        return 2
    except (KeyboardInterrupt, WorkerLostError):
        return 3
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2])))
