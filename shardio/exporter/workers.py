"""Who runs the tasks: this process, a pool of its own, a Dask cluster, or the caller's executor."""

from __future__ import annotations

import collections
import contextlib
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import Any, TypeVar

from shardio.codecs.memory import keep_freed_memory
from shardio.errors import ShardioError, UsageError

T = TypeVar("T")


class Workers:
    """With no executor, tasks run here, as they are submitted."""

    def __init__(self, executor: Executor | None = None, count: Callable[[], int] = lambda: 0) -> None:
        self._executor, self._count = executor, count
        self._running: set[Future] = set()

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        if self._executor is None:
            future: Future[T] = Future()
            future.set_result(function(*arguments))
        else:
            future = self._executor.submit(function, *arguments)
            self._running.add(future)
            future.add_done_callback(self._running.discard)
        return future

    def map(self, function: Callable[..., T], calls: Iterable[tuple]) -> Iterator[T]:
        """Results in order. Tasks start only a few a worker ahead, which bounds what they leave behind."""
        pending: collections.deque[Future[T]] = collections.deque()
        for arguments in calls:
            pending.append(self.submit(function, *arguments))
            while len(pending) > 4 * self._count():
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def cancel(self) -> None:
        for future in list(self._running):
            future.cancel()


def cores() -> int:
    """The cores that this process may use, given its affinity and its container's quota."""
    import loky

    return loky.cpu_count()


@contextlib.contextmanager
def start_workers(
    jobs: int, executor: Executor | None = None, scheduler: str | None = None
) -> Iterator[Workers]:
    """For the caller's `executor`, `jobs` says how many tasks it runs at once."""
    keep_freed_memory()
    with contextlib.ExitStack() as stack:
        if scheduler:
            workers = stack.enter_context(_cluster(scheduler))
        elif executor:
            workers = Workers(executor, lambda: jobs)
            stack.callback(workers.cancel)
        elif jobs > 1 and not multiprocessing.current_process().daemon:  # a daemon may have no children
            workers = Workers(stack.enter_context(_pool(jobs)), lambda: jobs)
        else:
            workers = Workers()
        try:
            yield workers
        except BrokenExecutor as error:
            raise ShardioError(
                "A worker process died: it was killed, or ran out of memory. "
                "Run the same command again to go on from the work done, with a lower -j if memory is short."
            ) from error


@contextlib.contextmanager
def _pool(jobs: int) -> Iterator[Executor]:
    """Forking is instant, but unsafe once threads run. loky's own way needs no guard around a script."""
    import loky

    alone = sys.platform == "linux" and threading.active_count() == 1 and "torch" not in sys.modules
    context = multiprocessing.get_context("fork") if alone else None
    pool = loky.ProcessPoolExecutor(jobs, context=context, initializer=_follow, initargs=[os.getpid()])
    try:
        yield pool
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
    pool.shutdown()


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and die with it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    keep_freed_memory()
    gc.freeze()  # else each full collection walks, and so copies, all that was inherited
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def _cluster(address: str) -> Iterator[Workers]:
    try:
        import distributed
    except ImportError as error:
        raise UsageError("--scheduler needs Dask: pip install 'shardio[dask]'") from error
    with distributed.Client(address, set_as_default=False) as client:
        try:
            yield Workers(client.get_executor(pure=False), lambda: max(sum(client.nthreads().values()), 1))
        except distributed.KilledWorker as error:
            raise BrokenExecutor from error


@contextlib.contextmanager
def one_torch_thread(wanted: bool) -> Iterator[None]:
    """Tasks fill the cores by themselves, and their results must not depend on the number of threads."""
    if not wanted:
        yield
        return
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
