"""A table of figures, and its Markdown, LaTeX and CSV."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

_CSV_FORMAT = 1
_LATEX = {
    **{char: f"\\{char}" for char in "#$%&_{}"},
    # At the start of a row, LaTeX would read these as options of the line break before it.
    **{char: f"{{{char}}}" for char in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "-": "-{}",  # Or a flag's two hyphens would join into a dash.
}


@dataclass(frozen=True)
class Estimate:
    value: float
    digits: int = 1
    interval: tuple[float, float] | None = None
    is_signed: bool = False

    def times(self, scale: float) -> "Estimate":
        bounds = self.interval and (self.interval[0] * scale, self.interval[1] * scale)
        return replace(self, value=self.value * scale, interval=bounds)

    def shown(self) -> str:
        return self._number(self.value)

    def bounds(self) -> str:
        return f"[{', '.join(map(self._number, self.interval))}]" if self.interval else ""

    def _number(self, value: float) -> str:
        # Adding zero turns -0.0 into 0.0.
        return f"{round(value, self.digits) + 0.0:{'+' * self.is_signed}.{self.digits}f}"


Cell = Estimate | str


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    # Groups of rows, with a rule between them.
    groups: Sequence[Sequence[Sequence[Cell]]]
    notes: Sequence[str] = ()

    @property
    def rows(self) -> list[Sequence[Cell]]:
        return [row for group in self.groups for row in group]

    def is_numeric(self, column: int) -> bool:
        return any(isinstance(row[column], Estimate) for row in self.rows)


def as_markdown(table: Table) -> str:
    def text(cell: Cell) -> str:
        if isinstance(cell, Estimate):
            return f"{cell.shown()} {cell.bounds()}".strip()
        return re.sub(
            r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(cell.split())
        )

    rules = ["---:" if table.is_numeric(column) else "---" for column in range(len(table.header))]
    lines = [map(text, table.header), rules, *(map(text, row) for row in table.rows)]
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "\n\n".join([f"### {text(table.title)}", body, *map(text, table.notes)]) + "\n"


def as_latex(table: Table) -> str:
    """Needs the booktabs and adjustbox packages."""

    def text(cell: Cell) -> str:
        if isinstance(cell, Estimate) and cell.interval:
            # Side by side, they would shrink a wide table past reading.
            lines = f"${cell.shown()}$\\\\[-3pt]\\scriptsize ${cell.bounds()}$"
            return f"\\begin{{tabular}}[t]{{@{{}}r@{{}}}}{lines}\\end{{tabular}}"
        if isinstance(cell, Estimate):
            return f"${cell.shown()}$"
        return re.sub(
            r"[^\w\s-]|_|-(?=-)", lambda c: _LATEX.get(c[0], c[0]), " ".join(cell.split())
        )

    groups = [[table.header], *filter(None, table.groups)]
    blocks = ["".join(" & ".join(map(text, row)) + " \\\\\n" for row in group) for group in groups]
    sides = "".join("r" if table.is_numeric(column) else "l" for column in range(len(table.header)))
    return (
        "\\begin{table*}\n\\centering\n\\begin{adjustbox}{max width=\\textwidth}\n"
        f"\\begin{{tabular}}{{{sides}}}\n\\toprule\n"
        + "\\midrule\n".join(blocks)
        + "\\bottomrule\n\\end{tabular}\n\\end{adjustbox}\n"
        f"\\caption{{{text(' '.join([f'{table.title}.', *table.notes]))}}}\n\\end{{table*}}\n"
    )


def as_csv(tables: Sequence[Table]) -> str:
    """One cell a line, unrounded."""
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(["format", "table", "row", "system", "column", "value", "low", "high"])
    for table in tables:
        for number, (system, *cells) in enumerate(table.rows, 1):
            for column, cell in zip(table.header[1:], cells, strict=True):
                texts = [_inert(table.title), number, _inert(str(system)), _inert(column)]
                if isinstance(cell, Estimate):
                    writer.writerow([_CSV_FORMAT, *texts, cell.value, *(cell.interval or ("", ""))])
                elif cell:
                    writer.writerow([_CSV_FORMAT, *texts, _inert(cell), "", ""])
    return output.getvalue()


def _inert(text: str) -> str:
    """Escapes text that a spreadsheet would run as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
