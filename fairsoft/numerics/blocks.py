"""Passes over rows: block after block, and within a block in cache-sized chunks on all cores.

Neither blocks nor chunks depend on the number of threads or machines, and their results come back
in order, so a sum over them is the same to the last bit wherever it is made.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import Any, Generic, Protocol, TypeAlias, TypeVar, overload

import joblib
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]

Item = TypeVar("Item")
Result = TypeVar("Result")

Block = TypeVar("Block", covariant=True)
# Makes one block. It is given the `fairsoft.scratch.Store` of the process that runs it.
Maker: TypeAlias = Callable[[Any], Item]

# With a power of 2, the rows of a (clusters, chunk) table would evict each other from the cache.
CHUNK_ROWS = 8_000


class Site(Protocol):
    """Where the blocks of a large table are kept and visited: on this machine, or a cluster."""

    def run(self, jobs: Mapping[int, Maker[Result]]) -> Iterator[Result]:
        """Each job where the block of that number is. The results come in order."""

    def shelf(self) -> str:
        """A new name to keep blocks under. They are deleted once nothing refers to it."""


@dataclass(frozen=True)
class Blocks(Generic[Block]):
    """A table in numbered parts, which can be gone through any number of times.

    Without a site, the blocks are in memory and each step is taken at once. With one, a block is
    a recipe, followed whenever the block is visited, so a block that is lost can be made again.
    Functions must then depend on their arguments alone, and hold no `Blocks` themselves.

    Where a method takes `others`, the function gets the block of the same number from each. A
    number that one of them lacks is passed over.
    """

    makers: Mapping[int, Maker[Block]]
    site: Site | None = None

    @staticmethod
    def of(block: Item) -> "Blocks[Item]":
        return Blocks({0: partial(_given, block)})

    def __len__(self) -> int:
        return len(self.makers)

    def __iter__(self) -> Iterator[Block]:
        if self.site is None:
            return (make(None) for make in self.makers.values())
        return self.site.run(self.makers)

    @property
    def only(self) -> Block:
        (block,) = self
        return block

    @property
    def first(self) -> "Blocks[Block]":
        return self.among([next(iter(self.makers))])

    def among(self, numbers: Iterable[int]) -> "Blocks[Block]":
        return Blocks({number: self.makers[number] for number in numbers}, self.site)

    def each(self, value: Item) -> "Blocks[Item]":
        """One value in place of every block."""
        return Blocks(dict.fromkeys(self.makers, partial(_given, value)), self.site)

    @overload
    def map(self, function: Callable[[Block], Result], /) -> "Blocks[Result]": ...
    @overload
    def map(
        self, function: Callable[..., Result], /, *others: "Blocks[Any]"
    ) -> "Blocks[Result]": ...
    def map(self, function: Callable[..., Result], /, *others: "Blocks[Any]") -> "Blocks[Result]":
        makers: dict[int, Maker[Result]] = {
            number: partial(_applied, function, [each.makers[number] for each in (self, *others)])
            for number in self.makers
            if all(number in each.makers for each in others)
        }
        if self.site is None:
            makers = {number: partial(_given, make(None)) for number, make in makers.items()}
        return Blocks(makers, self.site)

    @overload
    def sum(self, function: Callable[[Block], Result], /) -> Result: ...
    @overload
    def sum(self, function: Callable[..., Result], /, *others: "Blocks[Any]") -> Result: ...
    def sum(self, function: Callable[..., Result], /, *others: "Blocks[Any]") -> Result:
        """Tuples are added field by field."""
        return reduce(_added, self.map(function, *others))

    def kept(self, shelf: str | None = None) -> "Blocks[Block]":
        """The same blocks, each made at its first visit only."""
        if self.site is None:
            return self
        shelf = shelf or self.site.shelf()
        makers = {n: partial(_kept, shelf, n, make) for n, make in self.makers.items()}
        return Blocks(makers, self.site)

    def relay(
        self, function: Callable[..., tuple[Result, Item]], state: Item, *others: "Blocks[Any]"
    ) -> tuple["Blocks[Result]", Item]:
        """One at a time. `function(state, block)` gives a new block, and the state for the next."""
        makers: dict[int, Maker[Result]] = {}
        shelf = self.site.shelf() if self.site else None
        for number in self.makers:
            step = self.among([number]).map(partial(function, state), *others).kept(shelf)
            makers |= step.map(lambda pair: pair[0]).makers
            state = step.map(lambda pair: pair[1]).only
        return Blocks(makers, self.site), state

    def generators(self, rng: np.random.Generator) -> "Blocks[np.random.Generator]":
        """One for each block. A block that is made again draws the same numbers again."""
        if self.site is None:
            return self.each(rng)
        seed = int(rng.integers(2**63))
        return Blocks({n: partial(_generator, seed, n) for n in self.makers}, self.site)


def _given(block: Item, store: Any) -> Item:
    return block


def _applied(function: Callable[..., Result], makers: Sequence[Maker[Any]], store: Any) -> Result:
    with serial_blas():
        return function(*(make(store) for make in makers))


def _kept(shelf: str, number: int, make: Maker[Any], store: Any) -> Any:
    return store.kept(shelf, number, make)


def _generator(seed: int, number: int, store: Any) -> np.random.Generator:
    return np.random.default_rng([seed, number])


def _added(total: Any, part: Any) -> Any:
    if type(total) is tuple:
        return tuple(_added(*pair) for pair in zip(total, part, strict=True))
    return total + part


def spaced_rows(n_rows: int) -> slice:
    """At most a chunk of rows, evenly spaced: enough for a rough figure."""
    return slice(None, None, 1 + n_rows // CHUNK_ROWS)


def map_chunks(
    function: Callable[[slice], Result], n_rows: int, size: int = CHUNK_ROWS
) -> list[Result]:
    return list(_in_parallel(function, _slices(n_rows, size)))


def sum_chunks(
    function: Callable[[slice], tuple[Any, ...]], n_rows: int, size: int = CHUNK_ROWS
) -> tuple[Any, ...]:
    """Add up the tuples that `function` returns, field by field, as they arrive."""
    return reduce(_added, _in_parallel(function, _slices(n_rows, size)))


def map_parallel(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    return list(_in_parallel(function, items))


def _slices(n_rows: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows or 1, size)]


def _in_parallel(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    threads = min(len(items), int(os.environ.get("FAIRSOFT_THREADS") or _cores()))
    with serial_blas():
        if threads <= 1:
            yield from map(function, items)
        else:
            with ThreadPoolExecutor(threads) as pool:
                yield from pool.map(function, items)


@cache
def _cores() -> int:
    return int(joblib.cpu_count())


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


_blas_lock = threading.Lock()
_blas_limit = ExitStack()
_blas_users = 0


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread, as its own would compete with ours and change sums' last bits.

    The limit is process-wide, so it is set by the first thread in and lifted by the last out.
    """
    global _blas_users
    with _blas_lock:
        if not _blas_users:
            _blas_limit.enter_context(_blas().limit(limits=1))
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if not _blas_users:
                _blas_limit.close()
