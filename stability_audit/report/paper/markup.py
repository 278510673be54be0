"""Text and tables as LaTeX and Markdown. Whatever a name holds, it comes out as those characters."""

import re
import unicodedata
from dataclasses import dataclass

import pandas as pd

from stability_audit.plots.labels import one_line

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi "
    "chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_SYMBOLS = {"≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "∞": "infty", "√": "surd", "∆": "Delta"}


def _greek(name: str) -> str:
    case = "CAPITAL" if name[0].isupper() else "SMALL"
    return unicodedata.lookup(f"GREEK {case} LETTER {name.upper().replace('LAMBDA', 'LAMDA')}")


# The names of biomarkers and units have these, and pdfLaTeX knows them only as mathematics.
_MATHEMATICS = {
    **{_greek(name): f"\\{name}" for name in _GREEK.split()},
    **{mark: f"\\{name}" for mark, name in _SYMBOLS.items()},
    **{mark: f"_{{{plain}}}" for mark, plain in zip("₀₁₂₃₄₅₆₇₈₉₊₋", "0123456789+-", strict=True)},
    **{mark: f"^{{{plain}}}" for mark, plain in zip("⁰⁴⁵⁶⁷⁸⁹⁺⁻", "0456789+-", strict=True)},
    "\N{MINUS SIGN}": "-",
}
_LATEX = {
    **{mark: f"\\ensuremath{{{{}}{formula}}}" for mark, formula in _MATHEMATICS.items()},
    **{mark: f"\\{mark}" for mark in "&%$#{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*"},
    "_": r"\_\allowbreak{}",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\textquotedbl{}",
}
# Pairs that TeX would join into a dash or a quotation mark.
_LIGATURE = re.compile(r"([-',])(?=\1)")
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|~$&@^]")
# A float cannot run over a page.
_ROWS_PER_FLOAT = 30


def latex(text: object) -> str:
    # pdfLaTeX takes no accent that follows its letter, as those in text from macOS do.
    composed = unicodedata.normalize("NFC", one_line(text))
    return _LIGATURE.sub(r"\1{}", composed.translate(str.maketrans(_LATEX)))


def markdown(text: object) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", one_line(text))


@dataclass(frozen=True, eq=False)
class Table:
    """The cells are text. The first `names` columns hold names, which wrap, and the others figures."""

    caption: str
    cells: pd.DataFrame
    names: int = 1

    def as_markdown(self) -> str:
        rule = [":--"] * self.names + ["--:"] * (self.cells.shape[1] - self.names)
        header, *body = (map(markdown, row) for row in [self.cells.columns, *self.cells.to_numpy()])
        lines = [f"| {' | '.join(row)} |" for row in [header, rule, *body]]
        return "\n".join([markdown(self.caption), "", *lines, ""])

    def as_latex(self, label: str) -> str:
        """It needs the packages booktabs and tabularx."""
        columns = r">{\raggedright\arraybackslash}X" * self.names + "r" * (self.cells.shape[1] - self.names)
        header, *body = (
            " & ".join(map(latex, row)) + r" \\" for row in [self.cells.columns, *self.cells.to_numpy()]
        )
        lines = []
        for start in range(0, len(body) or 1, _ROWS_PER_FLOAT):
            caption = rf"\caption{{{latex(self.caption)}}}\label{{tab:{label}}}"
            lines += [
                r"\begin{table*}[!htp]",
                rf"\caption{{Table~\ref{{tab:{label}}}, continued.}}" if start else caption,
                r"\small",
                rf"\begin{{tabularx}}{{\linewidth}}{{{columns}}}",
                *[r"\toprule", header, r"\midrule", *body[start : start + _ROWS_PER_FLOAT], r"\bottomrule"],
                r"\end{tabularx}",
                r"\end{table*}",
            ]
        return "\n".join([*lines, ""])
