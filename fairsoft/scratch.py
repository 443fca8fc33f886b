"""Blocks on this machine's disk, for as long as a run needs them."""

import io
import logging
import mmap
import os
import pickle
import secrets
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import IO, Any, NamedTuple, TypeAlias

import polars as pl

from fairsoft.errors import FairsoftError
from fairsoft.numerics.blocks import Block, Blocks, Maker, Result

logger = logging.getLogger(__name__)

# Larger arrays are mapped and not read, so a pass pays only for the columns that it touches.
MAPPED_BYTES = 1 << 16
ALIGNMENT = 64
PROGRESS_SECONDS = 15.0

# For some of the blocks' numbers, the jobs that put them in the store that they are run on.
Supply: TypeAlias = Callable[[Sequence[int]], Iterable[Maker[Any]]]


class _Place(NamedTuple):
    start: int
    spans: list[tuple[int, int]]  # from `start`: each array's, and last the pickle's


class _Shelf(NamedTuple):
    file: IO[bytes]
    places: dict[int, _Place]


class Store:
    """Values by shelf and number. The files have no name, so not even a kill leaves them behind."""

    def __init__(self) -> None:
        self._shelves: dict[str, _Shelf] = {}
        self._lock = threading.Lock()
        weakref.finalize(self, _close, self._shelves)

    def put(self, shelf: str, number: int, value: object) -> None:
        arrays: list[memoryview] = []

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            if not (is_small := len(buffer.raw()) < MAPPED_BYTES):
                arrays.append(buffer.raw())
            return is_small

        rest = io.BytesIO()
        _Pickler(rest, protocol=5, buffer_callback=stays_inside).dump(value)
        try:
            with self._lock:
                self._append(str(shelf), number, [*arrays, rest.getbuffer()])
        except OSError as error:
            raise FairsoftError(
                f"A table this large is worked on in {tempfile.gettempdir()}, which cannot take "
                f"it: {error.strerror}. Make room, or set TMPDIR to a folder on a larger disk."
            ) from None

    def get(self, shelf: str, number: int) -> Any:
        file, places = self._shelves[shelf]
        start, spans = places[number]
        mapped = mmap.mmap(file.fileno(), spans[-1][1], access=mmap.ACCESS_COPY, offset=start)
        *arrays, rest = (memoryview(mapped)[low:high] for low, high in spans)
        return pickle.loads(rest, buffers=arrays)

    def numbers(self, shelf: str) -> list[int]:
        return list(self._shelves[shelf].places) if shelf in self._shelves else []

    def kept(self, shelf: str, number: int, make: Maker[Result]) -> Result:
        if shelf not in self._shelves or number not in self._shelves[shelf].places:
            self.put(shelf, number, make(self))
        # Also the first time, so that every visit sees the same layout, and adds in one order.
        value: Result = self.get(shelf, number)
        return value

    def drop(self, shelf: str) -> None:
        if dropped := self._shelves.pop(shelf, None):
            dropped.file.close()

    def _append(self, shelf: str, number: int, parts: Sequence[memoryview]) -> None:
        if shelf not in self._shelves:
            self._shelves[shelf] = _Shelf(tempfile.TemporaryFile(buffering=0), {})  # noqa: SIM115
        file, places = self._shelves[shelf]
        start = _aligned(file.seek(0, os.SEEK_END), mmap.ALLOCATIONGRANULARITY)
        spans: list[tuple[int, int]] = []
        for part in parts:
            low = _aligned(spans[-1][1], ALIGNMENT) if spans else 0
            spans.append((low, low + len(part)))
            file.seek(start + low)
            while part:
                part = part[file.write(part) :]
        places[number] = _Place(start, spans)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, pl.Series):  # Polars' own pickle is a copy, which cannot be mapped.
            return pl.Series, (value.name, value.to_arrow(compat_level=pl.CompatLevel.newest()))
        return NotImplemented


def _aligned(position: int, step: int) -> int:
    return -(-position // step) * step


def _close(shelves: dict[str, _Shelf]) -> None:
    for shelf in shelves.values():
        shelf.file.close()


class ShelfName(str):
    """Unlike plain text, it can be watched for its end."""


class Machine:
    """The site that visits one block after another, in this process."""

    def __init__(self) -> None:
        self.store = Store()
        self.progress = Progress()

    @property
    def home(self) -> "Machine":
        """The site in this process, where the warehouse and most sources are read."""
        return self

    def run(self, jobs: Mapping[int, Maker[Result]]) -> Iterator[Result]:
        return self.progress.through((job(self.store) for job in jobs.values()), len(jobs))

    def shelf(self) -> str:
        name = ShelfName(secrets.token_hex(8))
        weakref.finalize(name, _drop, weakref.ref(self), str(name))
        return name

    def drop(self, shelf: str) -> None:
        self.store.drop(shelf)

    def stock(
        self, numbers: Sequence[int], supply: Supply, check: Callable[[Any], object] = id
    ) -> None:
        """Bring in blocks that cannot be made from others. `check` sees each job's result."""
        for job in supply(numbers):
            check(job(self.store))

    def taken(self, blocks: Blocks[Block]) -> Blocks[Block]:
        """The same blocks at this site. One that is in memory stays there."""
        if blocks.site in (None, self):
            return blocks
        shelf = self.shelf()

        def supply(numbers: Sequence[int]) -> Iterator[Maker[None]]:
            wanted = [number for number in numbers if number in blocks.makers]
            for number, block in zip(wanted, blocks.among(wanted), strict=True):
                yield partial(_put, shelf, number, block)

        self.stock(list(blocks.makers), supply)
        return Blocks({number: partial(_get, shelf, number) for number in blocks.makers}, self)


def at_home(blocks: Blocks[Block]) -> Blocks[Block]:
    """The same blocks, in need of no cluster."""
    return blocks.site.home.taken(blocks) if isinstance(blocks.site, Machine) else blocks


def _drop(site: "weakref.ref[Machine]", shelf: str) -> None:
    if machine := site():
        machine.drop(shelf)


def _put(shelf: str, number: int, block: object, store: Store) -> None:
    store.put(shelf, number, block)


def _get(shelf: str, number: int, store: Store) -> Any:
    return store.get(shelf, number)


class Progress:
    """A sign of life at intervals, so a run that is quick says nothing."""

    def __init__(self) -> None:
        self._last = time.monotonic()
        self._passes = 0

    def tell(self, message: str) -> None:
        if time.monotonic() - self._last >= PROGRESS_SECONDS:
            self._last = time.monotonic()
            logger.info("  %s", message)

    def through(self, results: Iterable[Result], n_blocks: int) -> Iterator[Result]:
        self._passes += n_blocks > 1
        for done, result in enumerate(results, 1):
            where = f"{done:,} of {n_blocks:,} blocks" if n_blocks > 1 else "a block at a time"
            self.tell(f"Pass {self._passes} over the records: {where}")
            yield result
