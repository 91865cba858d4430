"""Splits a CSV into rows of cells, whichever delimiter the program that saved it has chosen."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from kwokfast.config.files.text import read_text
from kwokfast.errors import ConfigError


class CsvRows:
    """Blank rows are left out, and cells have no space round them."""

    def __init__(self, path: Path) -> None:
        text = read_text(path)
        first = re.split(r"[\r\n]", text.lstrip("\r\n"), maxsplit=1)[0]
        hint = re.fullmatch(r'"?sep=(.)"?', first)  # Excel's
        self.delimiter = hint[1] if hint else max(",;\t|", key=first.count)
        # sacct quotes nothing, whatever a job's name has.
        is_unquoted = self.delimiter == "|" and '"' not in first
        self._path = path
        self._reader = csv.reader(
            io.StringIO(text, newline=""),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_NONE if is_unquoted else csv.QUOTE_MINIMAL,
            skipinitialspace=True,
            strict=True,
        )
        self._rows = self._read()
        if hint:
            next(self._rows)
        self.header = next(self._rows, [])

    def __iter__(self) -> Iterator[tuple[str, list[str]]]:
        """Yield each row below the header, with the words that locate it."""
        for row in self._rows:
            if any(row[len(self.header) :]):
                raise ConfigError(f"{self._place}: it has more cells than columns")
            yield self._place, row

    @property
    def _place(self) -> str:
        return f"{self._path}: line {self._reader.line_num}"

    def _read(self) -> Iterator[list[str]]:
        try:
            yield from ([it.strip() for it in row] for row in self._reader if "".join(row).strip())
        except csv.Error as error:
            raise ConfigError(f"{self._place}: not valid CSV: {error}") from None
