"""The works that a methods paragraph may cite."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reference:
    # Each as "Surname, Initials". "others" ends a list that is cut short, as in BibTeX.
    authors: tuple[str, ...]
    year: int
    title: str
    source: str
    volume: str
    pages: str
    doi: str = ""
    proceedings: bool = False

    @property
    def cited(self) -> str:
        surnames = [author.partition(",")[0] for author in self.authors]
        return f"{' and '.join(surnames) if len(surnames) < 3 else f'{surnames[0]} et al.'} {self.year}"

    def __str__(self) -> str:
        authors = ", ".join("et al." if author == "others" else author for author in self.authors)
        where = f"{self.source} {self.volume}".rstrip() + ", " + self.pages.replace("-", "\N{EN DASH}")
        return f"{authors} ({self.year}). {self.title}. {where}." + f" doi:{self.doi}" * bool(self.doi)

    def bibtex(self) -> str:
        kind, source = ("inproceedings", "booktitle") if self.proceedings else ("article", "journal")
        fields = {
            "author": " and ".join(self.authors),
            "title": f"{{{self.title}}}",
            source: self.source,
            "year": self.year,
            "volume": self.volume,
            "pages": self.pages.replace("-", "--"),
            "doi": self.doi,
        }
        lines = "".join(f"  {name} = {{{value}}},\n" for name, value in fields.items() if value)
        return f"@{kind}{{{self.authors[0].partition(',')[0].lower()}{self.year},\n{lines}}}\n"


_JRSSB = "Journal of the Royal Statistical Society: Series B"
LOMBARDI = Reference(
    ("Lombardi, A.", "Diacono, D.", "Amoroso, N.", "others"),
    2021,
    "Explainable deep learning for personalized age prediction with brain morphology",
    "Frontiers in Neuroscience",
    "15",
    "674055",
    "10.3389/fnins.2021.674055",
)
LUNDBERG = Reference(
    ("Lundberg, S. M.", "Lee, S.-I."),
    2017,
    "A unified approach to interpreting model predictions",
    "Advances in Neural Information Processing Systems",
    "30",
    "4765-4774",
    proceedings=True,
)
RIBEIRO = Reference(
    ("Ribeiro, M. T.", "Singh, S.", "Guestrin, C."),
    2016,
    "\N{LEFT DOUBLE QUOTATION MARK}Why should I trust you?\N{RIGHT DOUBLE QUOTATION MARK}: Explaining the "
    "predictions of any classifier",
    "Proceedings of the 22nd ACM SIGKDD International Conference on Knowledge Discovery and Data Mining",
    "",
    "1135-1144",
    "10.1145/2939672.2939778",
    proceedings=True,
)
STANIAK = Reference(
    ("Staniak, M.", "Biecek, P."),
    2018,
    "Explanations of model predictions with live and breakDown packages",
    "The R Journal",
    "10",
    "395-409",
    "10.32614/RJ-2018-072",
)
SHAH = Reference(
    ("Shah, R. D.", "Samworth, R. J."),
    2013,
    "Variable selection with error control: another look at stability selection",
    _JRSSB,
    "75",
    "55-80",
    "10.1111/j.1467-9868.2011.01034.x",
)
APLEY = Reference(
    ("Apley, D. W.", "Zhu, J."),
    2020,
    "Visualizing the effects of predictor variables in black box supervised learning models",
    _JRSSB,
    "82",
    "1059-1086",
    "10.1111/rssb.12377",
)
REFERENCES = (APLEY, LOMBARDI, LUNDBERG, RIBEIRO, SHAH, STANIAK)


def cited_in(text: str) -> list[Reference]:
    return [reference for reference in REFERENCES if reference.cited in text]
