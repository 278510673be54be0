"""Finds rows that sum up other rows. Each would pass for a subject of enormous size."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stability_audit.data.io.cells import fits

_SUM = "((grand|sub)[- ]?)?totals?|sum|(zwischen|gesamt)?summe|(ins)?gesamt|totale|totaal"
_MEAN = "average|mean|mittelwert|all|overall"
_NAMED_SUM = rf"(?i: *(({_SUM})([ :(].*)?|.* ({_SUM}):?) *)"
_STATISTIC = rf"(?i: *({_SUM}|{_MEAN}|median|sd|std|st(d|\.)? ?dev|min|max|count)[.:]? *)"
_UNLIKE_A_LEVEL = rf"(?i: *({_SUM}|mean):? *)"
_MOST_COLUMNS = 50
_FEWEST_SUMMED = 3


def find_totals(text: pd.DataFrame, numbers: pd.DataFrame) -> tuple[pd.Index, pd.Index]:
    """The rows that say they are totals and add up, and the rows that show just one of these signs."""
    sums = _Sums(numbers.iloc[:, :_MOST_COLUMNS].to_numpy(np.float64, na_value=np.nan))
    named, statistic, once, doubtful = np.zeros((4, len(text)), bool)
    blanks = []
    for _, column in text.items():
        codes, levels = pd.factorize(column.fillna(""))
        levels, counts = pd.Series(levels), np.bincount(codes)
        blanks.append((levels.str.strip() == "").to_numpy(bool)[codes])
        is_sum, is_statistic = (fits(levels, words).to_numpy() for words in (_NAMED_SUM, _STATISTIC))
        # A label that does not add up everywhere, such as "total knee", is a level like any other.
        named |= is_sum[codes] & sums.add_up(is_sum[codes] | named)
        statistic |= (is_sum | is_statistic)[codes]
        once |= (is_statistic & (counts == 1))[codes]
        doubtful |= (fits(levels, _UNLIKE_A_LEVEL).to_numpy() & (counts == 1))[codes]

    doubtful |= sums.halves()
    for blank in blanks:
        doubtful |= blank & sums.add_up(blank, fewest=2)
    # "Max" may be a name and "Average" a grade, except at the table's edge or with no other text beside it.
    edge = once | named | doubtful
    doubtful |= np.minimum.accumulate(edge) | np.minimum.accumulate(edge[::-1])[::-1]
    if len(blanks) > 1:
        alone = np.sum(blanks, axis=0) >= len(blanks) - 1
        doubtful |= statistic & alone & statistic[alone].all()
    return text.index[named], text.index[doubtful & ~named]


class _Sums:
    def __init__(self, numbers: NDArray[np.float64]) -> None:
        self.numbers = np.where(np.isfinite(numbers), numbers, 0)
        self.above = np.vstack([np.zeros(numbers.shape[1]), self.numbers.cumsum(axis=0)])

    def halves(self) -> NDArray[np.bool_]:
        """The row, if any, that is the sum of all the others."""
        found = np.zeros(len(self.numbers), bool)
        if self.numbers.size:
            sizes, total = np.abs(self.numbers), self.numbers.sum(axis=0)
            largest = np.bincount(sizes.argmax(axis=0)).argmax()
            row = self.numbers[largest]
            telling = np.count_nonzero(sizes, axis=0) > _FEWEST_SUMMED
            found[largest] = _agree(row[None], np.where(telling, total - row, np.nan), fewest=2)[0]
        return found

    def add_up(self, marked: NDArray[np.bool_], fewest: int = 1) -> bool:
        """Whether each marked row is the sum of the unmarked ones above it, below it or in all."""
        rows = marked.nonzero()[0]
        if not 0 < 2 * len(rows) < len(marked):
            return False
        starts, ends = np.append(0, rows + 1), np.append(rows, len(marked))
        blocks, lengths, totals = self.above[ends] - self.above[starts], ends - starts, self.numbers[rows]
        whole = _agree(totals, blocks.sum(axis=0), fewest) & (lengths.sum() >= _FEWEST_SUMMED)
        return whole.all() or any(
            lengths[side].max() >= _FEWEST_SUMMED and (whole | _agree(totals, blocks[side], fewest)).all()
            for side in (slice(None, -1), slice(1, None))
        )


def _agree(rows: NDArray[np.float64], sums: NDArray[np.float64], fewest: int) -> NDArray[np.bool_]:
    """Half of a row's figures will do, since a row of totals often holds means or codes too."""
    filled = rows != 0
    agreeing = (np.isclose(rows, sums, rtol=1e-3, atol=0) & filled).sum(axis=1)
    return agreeing >= np.maximum(fewest, filled.sum(axis=1) / 2)
