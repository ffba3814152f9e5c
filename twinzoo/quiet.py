"""Keeping the frameworks' start-up noise off the terminal. Only the command line and its workers do this."""

import logging
import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# TensorFlow's C++ code prints these before it reads its log level, or logs the lack of a GPU as an error.
_NOISE = re.compile(
    rb"WARNING: All log messages before absl::InitializeLog|[IW]\d{4} \d\d:\d\d:|To enable the following instructions"
    rb"|E\d{4} .*(cuInit|Unable to register cu)|=== Source Location Trace|external/\S+:\d+$|$"
)


@contextmanager
def quiet_frameworks() -> Iterator[None]:
    """Filter known noise out of what native code writes to standard error. All else, errors too, gets through."""
    logging.getLogger("tensorflow").addFilter(lambda record: record.levelno >= logging.ERROR)
    logging.getLogger("absl").setLevel(logging.ERROR)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    encoding = sys.stderr.encoding
    if sys.stderr is not sys.__stderr__:  # the caller captures it
        yield
        return

    original, (reading, writing) = sys.stderr, os.pipe()
    # Python keeps the terminal itself, so that progress bars still know that it is one.
    terminal = os.fdopen(os.dup(2), "w", 1, encoding, "backslashreplace")

    def relay() -> None:
        with os.fdopen(reading, "rb") as lines:
            for line in lines:
                if not _NOISE.match(line):
                    os.write(terminal.fileno(), line)

    relaying = threading.Thread(target=relay, daemon=True)
    relaying.start()
    os.dup2(writing, 2)
    os.close(writing)
    sys.stderr = terminal
    try:
        yield
    finally:
        sys.stderr = original
        terminal.flush()
        os.dup2(terminal.fileno(), 2)
        relaying.join(timeout=1)


def terminal() -> int | None:
    """The descriptor behind `sys.stderr`, for a child process that filters its own noise."""
    try:
        return sys.stderr.fileno()
    except OSError:
        return None
