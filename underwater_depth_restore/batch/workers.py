"""Job execution: in this process, in a local process pool, or on a Dask cluster."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ProcessPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from ..common.allocator import reuse_freed_memory
from ..common.errors import InputError, require_extra
from ..common.options import ValidatedConfig, option
from ..common.signals import install_stop_handlers
from ..io.progress import Progress
from .jobs import clear_pipeline_cache

CONNECT_TIMEOUT_S = 10
MAX_CLUSTER_JOBS = 512  # Maximum number of unfinished jobs submitted to a scheduler.
_stop_signals: list[int] = []  # Signals received by a local worker process.

Job = TypeVar("Job")
Report = TypeVar("Report")


@dataclass(frozen=True)
class WorkerSettings(ValidatedConfig):
    jobs: int = option(1, "Number of parallel worker processes. 0 starts one per CPU core.", 0, 1024)
    cluster: str = option("", "Address of a Dask scheduler to run the jobs on, such as tcp://head:8786.")

    @property
    def process_count(self) -> int:
        return self.jobs or os.cpu_count() or 1


def execute_jobs(
    run_job: Callable[[Job, Progress], Report],
    jobs: list[Job],
    workers: WorkerSettings,
    progress: Progress,
    count_frames: Callable[[Report], int],
) -> Iterator[Report]:
    """Yield reports in order of completion. No job is started after `progress` is stopping.

    `run_job` must be picklable. Another process cannot update the bar, so its report adds `count_frames` to it.
    """
    clear_pipeline_cache()
    if not workers.cluster and min(workers.process_count, len(jobs)) <= 1:
        yield from (run_job(job, progress) for job in jobs if not progress.is_stopping)
        return
    pending_jobs = jobs[::-1]
    running_futures = set[Future[Report]]()
    with (
        _connect_to_cluster(workers.cluster)
        if workers.cluster
        else _start_process_pool(min(workers.process_count, len(jobs))) as executor
    ):
        while running_futures or (pending_jobs and not progress.is_stopping):
            while (
                pending_jobs
                and not progress.is_stopping
                and len(running_futures) < (MAX_CLUSTER_JOBS if workers.cluster else workers.process_count)
            ):
                running_futures.add(executor.submit(_run_job_in_worker, run_job, pending_jobs.pop(), os.getpid()))
            completed_futures, running_futures = wait(running_futures, 0.2, FIRST_COMPLETED)
            for report in map(_get_job_report, completed_futures):
                progress.bar.update(count_frames(report))
                yield report
            if progress.is_stopping and workers.cluster:
                return
            for child in multiprocessing.active_children() if progress.is_stopping else ():
                child.terminate()  # On SIGTERM, a worker finishes its current frame and returns its report.


def _get_job_report(future: Future[Report]) -> Report:
    try:
        return future.result()
    except Exception as error:
        if isinstance(error, BrokenExecutor) or type(error).__module__.startswith("distributed"):
            raise InputError(
                "a worker terminated unexpectedly, possibly out of memory: continue with --resume"
            ) from error
        raise


def _run_job_in_worker(run_job: Callable[[Job, Progress], Report], job: Job, run_id: int) -> Report:
    """Run `job` in a worker. `run_id` identifies the command, because cluster workers outlive it."""
    thread = threading.current_thread()
    if vars(thread).get("uwdr_run") != run_id:
        vars(thread)["uwdr_run"] = run_id
        clear_pipeline_cache()
    return run_job(job, Progress(_stop_signals))


@contextmanager
def _start_process_pool(process_count: int) -> Iterator[Executor]:
    with ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn"), _initialise_worker) as pool:
        try:
            yield pool
        except BaseException:
            for child in multiprocessing.active_children():
                child.kill()
            raise


def _initialise_worker() -> None:
    global _stop_signals
    _stop_signals = install_stop_handlers()
    reuse_freed_memory()
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """Exit when the parent process dies. An orphaned worker would write to the output of a resumed run."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


@contextmanager
def _connect_to_cluster(address: str) -> Iterator[Executor]:
    with require_extra("offline", "--cluster"):
        from distributed import Client
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_S)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot connect to a Dask scheduler at {address}: {error}") from error
    with client:
        if not client.nthreads():
            print("waiting for a worker to join the cluster", flush=True)
        yield client.get_executor(pure=False)
