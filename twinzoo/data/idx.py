"""IDX, the format of MNIST: two zero bytes, a type, a rank, the sizes, then the values, all big-endian."""

import math
import struct
from pathlib import Path

import numpy as np

from model_specs.errors import InputError
from twinzoo.data.gzipped import open_unpacked
from twinzoo.data.memory import BLOCK_BYTES, require_room
from twinzoo.data.wording import dimensions

DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: Path) -> np.ndarray:
    with open_unpacked(path, "IDX", struct.error) as stream:
        zeros, code, rank = struct.unpack(">HBB", stream.read(4))
        if zeros or code not in DTYPES or not 1 <= rank <= 4:
            raise InputError(f"{path} is not an IDX file: it does not begin as one.")
        shape = struct.unpack(f">{rank}I", stream.read(4 * rank))
        size = math.prod(shape) * np.dtype(DTYPES[code]).itemsize
        require_room(path, size)

        # Growing in place, the buffer takes only what the file really holds, and only once.
        values = bytearray()
        while len(values) <= size and (block := stream.read(BLOCK_BYTES)):
            values += block
        if len(values) != size:
            problem = "is cut short" if len(values) < size else "is too long"
            raise InputError(f"{path} {problem} for the {dimensions(shape)} values that its header declares.")
        return np.frombuffer(values, DTYPES[code]).reshape(shape)
