"""The connection to a Dask cluster."""

from importlib.metadata import version
from typing import Any

from ..errors import LibraryError

WORKER_WAIT_TIMEOUT_SECONDS = 60


class ClusterConnection:
    """A connection to a Dask scheduler that has workers, all with this version of eigenlens.

    Args:
        address: The scheduler's address.
        direct_to_workers: Send data straight to the workers, bypassing the scheduler. None is Dask's default.

    Attributes:
        client: The `distributed.Client`.
        thread_count: Total number of worker threads at the time of connecting.

    Raises:
        LibraryError: Dask is not installed, the scheduler is unreachable or has no workers, or a worker has another
            version of eigenlens.
    """

    def __init__(self, address: str, *, direct_to_workers: bool | None = None) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise LibraryError('--scheduler needs Dask: pip install ".[cluster]" in a clone of eigenlens') from error
        try:
            self.client: Any = Client(address, timeout=15, set_as_default=False, direct_to_workers=direct_to_workers)
        except (OSError, ValueError) as error:
            raise LibraryError(f"cannot reach a Dask scheduler at {address}: {error}") from error
        self.address = address
        try:
            self.thread_count = self.wait_for_workers()
            self._check_versions()
        except LibraryError:
            self.close()
            raise

    def wait_for_workers(self) -> int:
        """Wait until there is a worker, and return the total number of worker threads.

        Raises:
            LibraryError: The scheduler is unreachable, or has no worker within `WORKER_WAIT_TIMEOUT_SECONDS`.
        """
        try:
            self.client.wait_for_workers(1, timeout=WORKER_WAIT_TIMEOUT_SECONDS)
            return max(int(sum(self.client.nthreads().values())), 1)
        except (OSError, AttributeError, RuntimeError) as error:  # a disconnected client raises the last two
            raise LibraryError(f"the Dask scheduler at {self.address} is gone, or has no workers") from error

    def close(self) -> None:
        """Disconnect from the scheduler."""
        self.client.close()

    def _check_versions(self) -> None:
        local_version = version("eigenlens")
        for worker, worker_version in self.client.run(version, "eigenlens", on_error="return").items():
            if worker_version != local_version and not isinstance(
                worker_version, OSError
            ):  # OSError: the worker just died
                installed = f"eigenlens {worker_version}" if isinstance(worker_version, str) else "no eigenlens"
                raise LibraryError(f"the Dask worker {worker} has {installed}; install {local_version} on every worker")
