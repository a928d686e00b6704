"""A table of text, and its spellings. Users' text stays text in each of them."""

import re
from dataclasses import dataclass

_LATEX = {
    **{mark: "\\" + mark for mark in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
}


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    """So many columns hold names, and the rest numbers."""

    def plain(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join(
            "  ".join(
                cell.ljust(width) if place < self.text_columns else cell.rjust(width)
                for place, (cell, width) in enumerate(zip(line, widths, strict=True))
            ).rstrip()
            for line in lines
        )

    def markdown(self) -> str:
        def line(cells: list[str]) -> str:
            escaped = (re.sub(r"([\\|*_`<>&]|\](?=[(\[]))", r"\\\1", cell) for cell in cells)
            return "| " + " | ".join(escaped) + " |\n"

        rule = "|---" * self.text_columns + "|--:" * (len(self.header) - self.text_columns) + "|\n"
        return line(self.header) + rule + "".join(map(line, self.rows))

    def latex(self) -> str:
        def line(cells: list[str]) -> str:
            return " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in cells) + " \\\\\n"

        columns = "l" * self.text_columns + "r" * (len(self.header) - self.text_columns)
        body = "\\hline\n".join(["", line(self.header), "".join(map(line, self.rows)), ""])
        return f"\\begin{{tabular}}{{{columns}}}\n{body}\\end{{tabular}}\n"
