"""Just enough of the FlatBuffers format to read CatBoost's models.

CatBoost's JSON export takes nearly as long to write and parse as a whole explanation.
"""

from dataclasses import dataclass
from struct import unpack_from
from typing import Any

import numpy as np


@dataclass(frozen=True)
class FlatTable:
    """A table in a buffer. Its fields go by their number in the schema, and may be absent."""

    buffer: Any
    start: int

    @classmethod
    def behind(cls, buffer: Any, pointer: int) -> FlatTable:
        return cls(buffer, pointer + unpack_from("<I", buffer, pointer)[0])

    def number(self, field: int, code: str, default: int = 0) -> int:
        at = self._find(field)
        return unpack_from(f"<{code}", self.buffer, at)[0] if at else default

    def table(self, field: int) -> FlatTable:
        return FlatTable.behind(self.buffer, self._find(field))

    def array(self, field: int, dtype: Any) -> Any:
        """A view of a vector, which can be written to if the buffer can."""
        at, length = self._vector(field)
        return np.frombuffer(self.buffer, dtype, length, at)

    def tables(self, field: int) -> list[FlatTable]:
        at, length = self._vector(field)
        return [FlatTable.behind(self.buffer, at + 4 * index) for index in range(length)]

    def _vector(self, field: int) -> tuple[int, int]:
        if not self._find(field):
            return 0, 0
        at = self.table(field).start
        return at + 4, unpack_from("<I", self.buffer, at)[0]

    def _find(self, field: int) -> int:
        index = self.start - unpack_from("<i", self.buffer, self.start)[0]
        if 4 + 2 * field >= unpack_from("<H", self.buffer, index)[0]:
            return 0
        offset = unpack_from("<H", self.buffer, index + 4 + 2 * field)[0]
        return self.start + offset if offset else 0
