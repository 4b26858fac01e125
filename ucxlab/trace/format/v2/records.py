"""The records of one stream, as columns."""

from collections.abc import Iterator, Sequence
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

    def take(self, rows: np.ndarray | slice) -> Self:
        fields = {name: column[rows] for name, column in self.fields.items()}
        return type(self)(fields, self.ref[rows], self.thread[rows], self.open[rows])


def joined(pieces: Sequence[Records]) -> Records:
    """Of one stream, end to end."""
    pieces = [piece for piece in pieces if len(piece)] or pieces[:1]
    if len(pieces) == 1:
        return pieces[0]
    fields = {name: np.concatenate([piece.fields[name] for piece in pieces]) for name in pieces[0].fields}
    others = zip(*((piece.ref, piece.thread, piece.open) for piece in pieces), strict=True)
    return Records(fields, *map(np.concatenate, others))


def leaves(record: np.dtype) -> Iterator[tuple[str, np.dtype, int]]:
    """Each field's name, type and offset."""
    for name, (kind, offset, *_) in (record.fields or {}).items():
        if kind.names:
            yield from ((f"{name}.{inner}", leaf, offset + within) for inner, leaf, within in leaves(kind))
        else:
            yield name, kind, offset


def text_of(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode(errors="replace").strip()
