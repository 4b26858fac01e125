"""The records of one stream, as columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Records:
    """`records["tag"]` is a field. That of a struct inside the record is called `wire.label`."""

    fields: dict[str, np.ndarray]
    ref: np.ndarray  # what other records call each by
    thread: np.ndarray
    open: np.ndarray

    @property
    def serial(self) -> np.ndarray:
        return (self.ref >> np.uint64(8)).view(np.int64)

    def __len__(self) -> int:
        return len(self.ref)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.fields[name]

    def followed_by(self, other: Self) -> Self:
        fields = {name: np.append(column, other[name]) for name, column in self.fields.items()}
        pairs = (self.ref, other.ref), (self.thread, other.thread), (self.open, other.open)
        return type(self)(fields, *map(np.concatenate, pairs))

    def take(self, rows: np.ndarray) -> Self:
        fields = {name: column[rows] for name, column in self.fields.items()}
        return type(self)(fields, self.ref[rows], self.thread[rows], self.open[rows])


def leaves(record: np.dtype) -> Iterator[tuple[str, np.dtype, int]]:
    """Each field's name, type and offset."""
    for name, (kind, offset, *_) in (record.fields or {}).items():
        if kind.names:
            yield from ((f"{name}.{inner}", leaf, offset + within) for inner, leaf, within in leaves(kind))
        else:
            yield name, kind, offset


def text_of(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode(errors="replace").strip()
