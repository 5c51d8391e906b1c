import json
import pickle
import zipfile

import numpy as np
import pytest

from sla_planner.errors import InputError
from sla_planner.planning import DecodePoint, PrefillPoint
from sla_planner.profiles import load_profile

PREFILL = {"prefill_isl": [100, 1000], "prefill_ttft": [20, 80]}
DECODE = {"x_kv_usage": [0.01, 0.5], "y_context_length": [1000, 1000], "z_itl": [5, 25], "max_kv_tokens": 100_000}


def as_json(folder, prefill=PREFILL, decode=DECODE, encoding="utf-8"):
    for phase, fields in (("prefill", prefill), ("decode", decode)):
        (folder / f"{phase}_raw_data.json").write_text(json.dumps(fields), encoding=encoding)
    return folder


def as_archives(folder, prefill=PREFILL, decode=DECODE):
    for phase, fields in (("prefill", prefill), ("decode", decode)):
        (folder / f"selected_{phase}_interpolation").mkdir()
        np.savez_compressed(folder / f"selected_{phase}_interpolation" / "raw_data.npz", **fields)
    return folder


@pytest.mark.parametrize("write", [as_json, as_archives, lambda folder: as_json(folder, encoding="utf-8-sig")])
def test_either_format_gives_batches_and_seconds(tmp_path, write):
    profile = load_profile(write(tmp_path))
    assert profile.prefill == (PrefillPoint(100, 0.02), PrefillPoint(1000, 0.08))
    assert profile.decode == (DecodePoint(1, 1000, 0.005), DecodePoint(50, 1000, 0.025))
    assert profile.kv_capacity_tokens == 100_000


@pytest.mark.parametrize(
    ("name", "points", "capacity"), [("h200-llama8b", 41, 945_029), ("a100x4-llama70b", 24, 480_000)]
)
@pytest.mark.public_data
def test_real_profiles_start_at_a_batch_of_one(shared_data, name, points, capacity):
    profile = load_profile(shared_data / "gpu" / name)
    assert (len(profile.decode), profile.kv_capacity_tokens) == (points, capacity)
    assert min(point.batch for point in profile.decode) == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"z_itl": [5]}, "differ in length"),
        ({"z_itl": [5, 0]}, "z_itl must hold positive numbers"),
        ({"z_itl": [5, None]}, "z_itl must hold positive numbers"),
        ({"z_itl": "fast"}, "z_itl must hold positive numbers"),
        ({"max_kv_tokens": []}, "max_kv_tokens must hold positive numbers"),
        ({"x_kv_usage": [1, 50]}, "give it as a share"),
    ],
)
def test_a_bad_measurement_is_named(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        load_profile(as_json(tmp_path, decode=DECODE | change))


def test_a_missing_field_or_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"no prefill profile .* prefill_raw_data\.json"):
        load_profile(tmp_path)
    with pytest.raises(InputError, match="has no prefill_ttft"):
        load_profile(as_json(tmp_path, prefill={"prefill_isl": [1]}))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_ever_unpickled(tmp_path):
    trap = Trap(tmp_path / "sprung")
    as_archives(tmp_path, prefill=PREFILL | {"prefill_isl": np.array([trap, trap], dtype=object)})
    with pytest.raises(InputError, match="not a Dynamo profile"):
        load_profile(tmp_path)
    (tmp_path / "selected_prefill_interpolation" / "raw_data.npz").write_bytes(pickle.dumps(trap))
    with pytest.raises(InputError, match="not a Dynamo profile"):
        load_profile(tmp_path)
    assert not trap.path.exists()


def test_an_archive_that_unpacks_to_too_much_is_refused(tmp_path):
    path = as_archives(tmp_path) / "selected_prefill_interpolation" / "raw_data.npz"
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding.npy", bytes(2 << 20))
    with pytest.raises(InputError, match="more than 1 MiB"):
        load_profile(tmp_path)
