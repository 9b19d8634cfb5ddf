"""Reading the next batch while the device works on this one."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Generic, Self, TypeVar

T = TypeVar("T")


class Loader(Generic[T]):
    def __init__(self, read: Callable[[int], T]) -> None:
        self._read = read
        self._thread = ThreadPoolExecutor(1, "leantts-loader")
        self._ahead: dict[int, Future[T]] = {}

    def take(self, step: int) -> T:
        wanted = self._ahead.get(step) or self._thread.submit(self._read, step)
        self._ahead = {step + 1: self._thread.submit(self._read, step + 1)}
        return wanted.result()

    def settle(self) -> None:
        """Wait until it is idle. Reading may call espeak, which serves one thread at a time."""
        wait(self._ahead.values())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown(cancel_futures=True)
