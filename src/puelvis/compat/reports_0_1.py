"""How the tables of a report by version 0.1 begin. It did not sign them."""

UNSIGNED = {
    "table.md": r"\A\| city \| method \| cases \| seeds \|",
    "table.tex": r"\A.*\n\\hline\ncity & method & cases & seeds &",
}
