"""`sla-planner` with a shorter warm start: the first and the last batch of policies read their history, and each of the
others gets its own copy of a state that the first batch learned. The last reads while all those states are held."""

import copy
from itertools import cycle

from sla_planner.cli import main
from sla_planner.loop.warm_start import WarmStartQueue

_read, _learned = WarmStartQueue._learn, []


def _read_or_copy(reader, jobs):
    if _learned and not reader._batches.empty():
        for job, state in zip(jobs, cycle(_learned)):
            job.state = copy.deepcopy(state)
        return True
    succeeded = _read(reader, jobs)
    _learned[:] = [job.state for job in jobs if succeeded]
    return succeeded


if __name__ == "__main__":
    WarmStartQueue._learn = _read_or_copy
    main()
