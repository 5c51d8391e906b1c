"""Calls to the outside that can be given up on. A socket's timeout starts again with every byte, so only waiting on
another thread keeps a deadline.
"""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import TypeVar

_T = TypeVar("_T")


def start(tasks: Iterable[Callable[[], _T]], threads: int) -> list[Future[_T]]:
    """Unlike an executor's, these threads are the call's own and are daemons: one that is stuck in a name lookup
    holds up neither the next cycle nor the process's exit."""
    queue = deque((task, Future[_T]()) for task in tasks)
    futures = [future for _, future in queue]

    def work() -> None:
        with contextlib.suppress(IndexError):
            while True:
                task, future = queue.popleft()
                if future.set_running_or_notify_cancel():
                    try:
                        future.set_result(task())
                    except Exception as error:
                        future.set_exception(error)

    for _ in range(min(threads, len(futures))):
        threading.Thread(target=work, name="outside-call", daemon=True).start()
    return futures


def within(timeout_s: float, task: Callable[[], _T]) -> _T:
    """The task's result or its exception; TimeoutError if it has neither in time."""
    return start([task], 1)[0].result(timeout_s)
