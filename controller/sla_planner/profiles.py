"""Reads the measurements that Dynamo's profiler writes, as JSON or as NumPy archives."""

import json
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sla_planner.errors import InputError
from sla_planner.planning import DecodePoint, PrefillPoint, Profile

_MAX_BYTES = 1024 * 1024  # of one file, unpacked; real ones are a few kilobytes
_FILES = ("selected_{}_interpolation/raw_data.npz", "{}_raw_data.json")


def load_profile(folder: Path) -> Profile:
    """The profile in `folder`, in either of Dynamo's layouts."""
    lengths, prefill_ms = _read_columns(_find(folder, "prefill"), "prefill_isl", "prefill_ttft")
    decode_file = _find(folder, "decode")
    kv_usage, contexts, itl_ms = _read_columns(decode_file, "x_kv_usage", "y_context_length", "z_itl")
    capacity = float(_read_columns(decode_file, "max_kv_tokens")[0][0])
    if np.median(kv_usage) > 1:  # percentages; a few points past a full cache are only never reached
        raise InputError(f"{decode_file}: x_kv_usage reaches {kv_usage.max():g}; give it as a share, from 0 to 1")
    batches = kv_usage * capacity / contexts
    return Profile(
        prefill=tuple(PrefillPoint(*row) for row in np.c_[lengths, prefill_ms / 1000].tolist()),
        decode=tuple(DecodePoint(*row) for row in np.c_[batches, contexts, itl_ms / 1000].tolist()),
        kv_capacity_tokens=capacity,
    )


def _find(folder: Path, phase: str) -> Path:
    names = [pattern.format(phase) for pattern in _FILES]
    try:
        return next(folder / name for name in names if (folder / name).is_file())
    except (StopIteration, OSError):
        raise InputError(
            f"no {phase} profile in {folder}; give the folder of Dynamo's profiler that holds {' or '.join(names)}"
        ) from None


def _read_columns(path: Path, *names: str) -> list[NDArray[np.float64]]:
    """Columns of equal length, each holding positive numbers."""
    try:
        fields = _read_fields(path, names)
    except (OSError, ValueError, EOFError, RuntimeError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a Dynamo profile: {error}; copy it again from the profiler") from error
    columns = []
    for name in names:
        if name not in fields:
            raise InputError(f"{path} has no {name}; copy it again from the profiler")
        column = np.empty(0)
        with suppress(TypeError, ValueError, OverflowError):
            column = np.array(fields[name], dtype=float, ndmin=1)
        if column.ndim != 1 or not column.size or not np.all(np.isfinite(column) & (column > 0)):
            raise InputError(f"{path}: {name} must hold positive numbers only; remove the measurements that failed")
        columns.append(column)
    if len({len(column) for column in columns}) > 1:
        raise InputError(f"{path}: {', '.join(names)} differ in length; each needs one value for each measurement")
    return columns


def _read_fields(path: Path, names: tuple[str, ...]) -> dict[str, object]:
    if path.suffix == ".npz":
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) <= _MAX_BYTES:
                with np.load(path, allow_pickle=False) as arrays:
                    return {name: arrays[name] for name in names if name in arrays}
    elif path.stat().st_size <= _MAX_BYTES:
        return fields if isinstance(fields := json.loads(path.read_bytes()), dict) else {}
    raise ValueError(f"it holds more than {_MAX_BYTES >> 20} MiB")
