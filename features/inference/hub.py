"""Single files from the Hugging Face hub, through its own cache."""

import io
import threading
from pathlib import Path
from typing import Any

from ...errors import ModelError
from ...results import DOWNLOAD_STAGE, Progress, ProgressCallback

_MEGABYTE = 10**6
MAX_TIMEOUT_SECONDS = 86_400  # a huge value, set to mean no timeout, overflows the HTTP client's poll()


class _InterruptibleTransport:
    """While any thread is inside this context, the hub client downloads over plain HTTP, a megabyte at a time.

    That transport calls the progress callback between reads, so blocking in it pauses the transfer and raising ends
    it. The default one, Xet, transfers in threads of its own and ignores both. The client has no per-call option, so
    its settings are changed here, and restored for the host program's own downloads.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._download_count = 0
        self._host_settings: dict[str, object] = {}

    def __enter__(self) -> None:
        from huggingface_hub import constants

        with self._lock:
            if not self._download_count:
                settings = {
                    "HF_HUB_DISABLE_XET": True,
                    "DOWNLOAD_CHUNK_SIZE": _MEGABYTE,
                    "HF_HUB_ETAG_TIMEOUT": min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS),
                    "HF_HUB_DOWNLOAD_TIMEOUT": min(constants.HF_HUB_DOWNLOAD_TIMEOUT, MAX_TIMEOUT_SECONDS),
                }
                self._host_settings = {name: getattr(constants, name) for name in settings}
                vars(constants).update(settings)
            self._download_count += 1

    def __exit__(self, *exception_info: object) -> None:
        from huggingface_hub import constants

        with self._lock:
            self._download_count -= 1
            if not self._download_count:
                vars(constants).update(self._host_settings)


_interruptible_transport = _InterruptibleTransport()


def is_cached(model: str, revision: str | None, name: str) -> bool:
    """Return whether the hub cache holds the file `name` of `model` at `revision`. No request is made."""
    from huggingface_hub import try_to_load_from_cache

    return isinstance(try_to_load_from_cache(model, name, revision=revision), str)


def download_file(model: str, revision: str | None, progress: ProgressCallback, name: str) -> Path | None:
    """Return the cached path of one file of a model, downloading it if necessary.

    Args:
        model: The repository's name on the hub.
        revision: A commit, or None for the cached one, else the newest.
        progress: Receives the progress in megabytes. The transfer waits while it blocks, and ends if it raises.
        name: The file's name in the repository.

    Returns:
        The path, or None if the model has no such file. The cache remembers that too.

    Raises:
        ModelError: The download failed. An exception from `progress` is raised unchanged.
    """
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    callback_errors: list[Exception] = []
    try:
        cached = try_to_load_from_cache(model, name, revision=revision)
        if cached is None:
            progress_class = _create_progress_class(progress, callback_errors)
            with _interruptible_transport:
                return Path(hf_hub_download(model, name, revision=revision, tqdm_class=progress_class))
    except errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # the client raises its exception types, its HTTP library's and OSError
        if callback_errors:
            raise callback_errors[0] from None
        revision_option = f" --revision {revision}" if revision else ""
        reason = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"the model {model} is not on this machine, and its download failed ({reason}). Check the name, the "
            f"connection and the free space, and try again; or fetch it with `hf download {model}{revision_option}` "
            "elsewhere, and give --model its directory"
        ) from error
    return Path(cached) if isinstance(cached, str) else None


def _create_progress_class(progress: ProgressCallback, callback_errors: list[Exception]) -> Any:
    """Return a silent tqdm class that forwards to `progress`, and appends whatever it raises to `callback_errors`."""
    from tqdm import tqdm

    class ProgressAdapter(tqdm):  # type: ignore[misc]
        def __init__(self, *arguments: Any, name: str = "", **options: Any) -> None:
            super().__init__(*arguments, **options | {"file": io.StringIO(), "disable": False})

        def update(self, n: float = 1) -> None:
            self.n += n
            try:
                if (self.total or 0) > _MEGABYTE:
                    progress(Progress(DOWNLOAD_STAGE, int(self.n // _MEGABYTE), int(self.total // _MEGABYTE)))
            except Exception as error:
                callback_errors.append(error)
                raise

    return ProgressAdapter
