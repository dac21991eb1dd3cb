"""Result tables, printed as Markdown."""


class MarkdownTable(dict[tuple[str, str], float]):
    """Values by row and column name. Rows and columns are printed in insertion order."""

    def __init__(self, title: str, decimals: int = 1) -> None:
        self.title, self._decimals = title, decimals

    @property
    def rows(self) -> list[str]:
        return list(dict.fromkeys(row for row, _ in self))

    def show(self) -> MarkdownTable:
        columns = list(dict.fromkeys(column for _, column in self))
        lines = [["", *columns], ["---", *["---:"] * len(columns)]]
        lines += [
            [row, *(self._format_cell(row, column) for column in columns)] for row in self.rows
        ]
        print(
            f"\n{self.title}\n",
            *(f"| {' | '.join(line)} |" for line in lines),
            sep="\n",
            flush=True,
        )
        return self

    def _format_cell(self, row: str, column: str) -> str:
        value = self.get((row, column))
        return (
            "" if value is None else f"{value:,.{0 if isinstance(value, int) else self._decimals}f}"
        )
