"""Builds one self-contained HTML page, with no script and nothing to fetch."""

import re
from collections.abc import Iterable
from html import escape
from importlib import resources

_TIME = re.compile(r"\b[0-9.]+ (?:ms|s|min|h)(?: [0-9]+ (?:s|min))?\b")


def html_page(title: str, parts: Iterable[str]) -> str:
    style = resources.files(__package__).joinpath("page.css").read_text()
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<title>{escape(title)}</title><style>{style}</style>"
        f"<h1>{escape(title)}</h1>{''.join(parts)}</html>\n"
    )


def prose(text: str) -> str:
    """Return the text as HTML in which no line breaks inside a time."""
    return _TIME.sub(r'<span class="time">\g<0></span>', escape(text))


def paragraph(text: str, style: str) -> str:
    return f'<p class="{style}">{prose(text)}</p>'


def bullets(items: Iterable[str]) -> str:
    return "<ul>" + "".join(f"<li>{escape(item)}</li>" for item in items) + "</ul>"


def html_table(header: Iterable[str], html_rows: Iterable[Iterable[str]], style: str = "") -> str:
    """On a phone, a table of the style `wraps` shows each cell under its column's title."""
    titles = list(map(escape, header))
    head = "".join(f"<th>{each}</th>" for each in titles)
    cell = '<td data-title="{}">{}</td>' if style == "wraps" else "<td>{1}</td>"
    body = "".join(f"<tr>{''.join(map(cell.format, titles, row))}</tr>" for row in html_rows)
    return f'<div class="scroll"><table class="{style}"><tr>{head}</tr>{body}</table></div>'
