"""The planner's own fitting on measurements of real GPUs, judged on points that it was not shown.

python -m bench.model_accuracy
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from sla_planner.planning.latency.forms import DecodeForm, PrefillForm, mix_of
from sla_planner.planning.latency.regression import fit_form
from sla_planner.planning.latency.timings import fit_decode, fit_prefill
from sla_planner.profiles import load_profile

DATA = Path(__file__).resolve().parents[2] / "shared/data/gpu"
BAR = 0.05
MAX_BATCH = 1000
SWEEP_STEPS = (0, 2, 3, 4, 5, 6, 7)  # step 1 is a flood, and those after 7 are at saturation


def leave_one_out(points):
    for index, point in enumerate(points):
        yield point, points[:index] + points[index + 1 :]


def prefill_errors(profile):
    for point, others in leave_one_out(profile.prefill):
        yield PrefillForm().mean_s(fit_prefill(others), 1e-6 * mix_of(point.input_tokens, 1)) / point.time_s - 1


def decode_errors(profile):
    for point, others in leave_one_out(tuple(point for point in profile.decode if point.batch <= MAX_BATCH)):
        yield DecodeForm(False).step_s(fit_decode(others), point.batch, point.context_tokens) / point.itl_s - 1


def sweep_errors(model):
    """ITL from the request rate and lengths alone, for each shape of request from a fit to all the others."""
    shapes = defaultdict(list)
    with (DATA / "vllm_aggregated_sweeps.csv").open() as file:
        for row in csv.DictReader(file):
            if row["model"] == model and int(row["step"]) in SWEEP_STEPS:
                load = float(row["rps"]) * mix_of(float(row["isl"]), float(row["osl"]))
                shapes[row["shape"]].append([*load, float(row["itl"]) / 1000])
    form = DecodeForm(prefills_too=True)
    for held_out, others in leave_one_out([np.array(rows) for rows in shapes.values()]):
        seen = np.concatenate(others)
        coefficients = fit_form(form, seen[:, :-1], seen[:, -1], np.ones(len(seen)))
        yield from form.mean_s(coefficients, held_out[:, :-1]) / held_out[:, -1] - 1


def main():
    if not DATA.is_dir():
        sys.exit("The GPU measurements are expected in ../shared/data/gpu, beside the checkout.")
    h200 = load_profile(DATA / "h200-llama8b")
    results = {
        "H200 prefill": prefill_errors(h200),
        "H200 ITL": decode_errors(h200),
        "vLLM Llama 8B ITL": sweep_errors("llama8b"),
        "vLLM Qwen 14B ITL": sweep_errors("qwen14b"),
    }
    print(f"{'held out':20}{'points':>8}{'mean error':>12}{'worst':>8}")
    means = []
    for name, signed in results.items():
        errors = np.abs(list(signed))
        means.append(errors.mean())
        print(f"{name:20}{len(errors):8}{errors.mean():12.1%}{errors.max():8.1%}")
    return int(max(means) > BAR)


if __name__ == "__main__":
    sys.exit(main())
