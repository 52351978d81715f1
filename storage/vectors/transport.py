"""How calls reach the shards of a library."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol, TypeVar

from ...utils.threads import count_usable_cores
from .shard import Shard, get_shard_directory

T = TypeVar("T")
ShardCalls = Mapping[int, tuple[Any, ...]]  # the arguments for each shard, by its index


class ShardTransport(Protocol):
    """Calls a method of `Shard` on several shards. `is_remote` says whether they live in other processes."""

    is_remote: bool

    def call_shards(self, method: Callable[..., T], calls: ShardCalls, *, is_long: bool = False) -> list[T]:
        """Return the result of `method` for each of `calls`, in order. `is_long` marks work with no time limit."""

    def close(self) -> None:
        """Release the shards and any connection."""


class InProcessTransport(ShardTransport):
    """Opens the shards of the library in `library_directory` in this process."""

    is_remote = False

    def __init__(self, library_directory: Path) -> None:
        self._library_directory = library_directory
        self._shards: dict[int, Shard] = {}

    def call_shards(self, method: Callable[..., T], calls: ShardCalls, *, is_long: bool = False) -> list[T]:
        """Return the result of `method` for each of `calls`. With `is_long`, the calls run on threads."""

        def call_shard(shard_index: int) -> T:
            if shard_index not in self._shards:
                self._shards.setdefault(shard_index, Shard(get_shard_directory(self._library_directory, shard_index)))
            return method(self._shards[shard_index], *calls[shard_index])

        if not is_long:
            return list(map(call_shard, calls))
        with ThreadPoolExecutor(count_usable_cores()) as executor:
            return list(executor.map(call_shard, calls))

    def close(self) -> None:
        """Close the open shards."""
        while self._shards:
            self._shards.popitem()[1].close()
