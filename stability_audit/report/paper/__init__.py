"""All that a paper needs of an audit: methods, tables and figures, as files and as one document."""

from collections.abc import Iterable
from pathlib import Path

from stability_audit import plots
from stability_audit.errors import InputError, require_positive
from stability_audit.files import require_absent, stage_files
from stability_audit.report.paper.figures import figures
from stability_audit.report.paper.markup import latex, markdown
from stability_audit.report.paper.methods import paragraph
from stability_audit.report.paper.references import cited_in
from stability_audit.report.paper.tables import tables
from stability_audit.result.audit_result import AuditResult

_WIDTHS_MM = (60, 300)
_LISTING = ".written"
_PREAMBLE = r"""\documentclass{article}
\usepackage{iftex}
\ifPDFTeX\usepackage[T1]{fontenc}\fi
\usepackage[a4paper,margin=13mm]{geometry}
\usepackage{booktabs,graphicx,tabularx}
\begin{document}
\section*{Methods}
\input{methods}"""


def write_paper(
    result: AuditResult,
    folder: Path,
    explainer: str | None,
    expected_false: float,
    *,
    width_mm: float,
    overwrite: bool,
) -> list[Path]:
    require_positive("expected_false", expected_false)
    require_positive("width_mm", width_mm)
    if not _WIDTHS_MM[0] <= width_mm <= _WIDTHS_MM[1]:
        raise InputError(
            "width_mm must be from {} to {} millimetres, but is {}.".format(*_WIDTHS_MM, width_mm)
        )
    result, name = result.up_to_date(), result.explainer(explainer)
    drawings = figures(result, name, expected_false)
    texts = _texts(result, name, expected_false, {key: figure.caption for key, figure in drawings.items()})
    images = [f"figures/{key}.{kind}" for key in drawings for kind in plots.printed.FORMATS]
    require_absent(folder, [*texts, *images], overwrite=overwrite)
    files = {path: text.encode() for path, text in texts.items()}
    for key, figure in drawings.items():
        files |= {
            f"figures/{key}.{kind}": image
            for kind, image in plots.printed.printed(figure.draw, width_mm).items()
        }
    with stage_files(folder, files, overwrite=overwrite) as staging:
        for path, content in files.items():
            (staging / path).parent.mkdir(parents=True, exist_ok=True)
            (staging / path).write_bytes(content)
        (staging / _LISTING).write_text("\n".join(files))
        if overwrite:
            _clear(folder, retained=files)
    return [folder / path for path in files]


def _clear(folder: Path, retained: Iterable[str]) -> None:
    """An earlier paper's tables and figures would pass for this one's, and may show what it leaves out."""
    if (listing := folder / _LISTING).exists():
        written = set(listing.read_text().splitlines()).difference(retained)
        for path in [*folder.glob("tables/*"), *folder.glob("figures/*")]:
            if path.relative_to(folder).as_posix() in written:
                path.unlink()


def _texts(
    result: AuditResult, explainer: str, expected_false: float, captions: dict[str, str]
) -> dict[str, str]:
    text, found = paragraph(result, explainer, expected_false), tables(result, explainer, expected_false)
    cited = cited_in(text)
    in_latex = [
        _PREAMBLE,
        r"\section*{References}",
        *(f"\\noindent {latex(reference)}\\par" for reference in cited),
        r"\clearpage",
        *(f"\\input{{tables/{key}}}" for key in found),
        r"\clearpage",
        *(
            f"\\begin{{figure}}[!htp]\\centering\\includegraphics{{figures/{key}.pdf}}\n"
            f"\\caption{{{latex(caption)}}}\\end{{figure}}"
            for key, caption in captions.items()
        ),
        "\\end{document}\n",
    ]
    in_markdown = [
        *("# Methods", markdown(text), "# References", *map(markdown, cited), "# Tables"),
        *(table.as_markdown() for table in found.values()),
        "# Figures",
        *(f"![{markdown(caption)}](figures/{key}.svg)" for key, caption in captions.items()),
    ]
    return {
        "audit.tex": "\n".join(in_latex),
        "audit.md": "\n\n".join(in_markdown) + "\n",
        "methods.tex": latex(text) + "\n",
        "methods.md": markdown(text) + "\n",
        "references.bib": "\n".join(reference.bibtex() for reference in cited),
        **{f"tables/{key}.tex": table.as_latex(key) for key, table in found.items()},
        **{f"tables/{key}.md": table.as_markdown() for key, table in found.items()},
    }
