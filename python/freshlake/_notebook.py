"""The table that a notebook shows."""

from html import escape
from typing import Any

MAX_CELL_CHARACTERS = 80


def html_table(caption: str, types: dict[str, str], rows: list[dict[str, Any]]) -> str:
    header = "".join(
        f"<th>{escape(name)}<br><small>{_text(kind)}</small></th>" for name, kind in types.items()
    )
    body = "".join(f"<tr>{''.join(map(_cell, row.values()))}</tr>" for row in rows)
    return (
        f"<table><caption>{escape(caption)}</caption>"
        f"<thead><tr>{header}</tr></thead><tbody>{body}</tbody></table>"
    )


def _cell(value: Any) -> str:
    return "<td><i>null</i></td>" if value is None else f"<td>{_text(str(value))}</td>"


def _text(text: str) -> str:
    if len(text) > MAX_CELL_CHARACTERS:
        text = text[: MAX_CELL_CHARACTERS - 1] + "…"
    return escape(text)
