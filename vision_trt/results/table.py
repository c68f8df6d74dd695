"""Results as tables in Jupyter."""

from html import escape
from typing import Any

import numpy as np

_ROWS = 10


def html_table(title: str, **columns: Any) -> str:
    """The first rows of those columns that are not None."""
    shown = {name: values for name, values in columns.items() if values is not None}
    rows = [list(shown), *zip(*(map(_text, values[:_ROWS]) for values in shown.values()), strict=True)]
    body = "".join(f"<tr>{''.join(f'<td>{escape(cell)}</td>' for cell in row)}</tr>" for row in rows)
    more = "<tr><td>...</td></tr>" * any(len(values) > _ROWS for values in shown.values())
    return f"<b>{escape(title)}</b><table>{body}{more}</table>"


def _text(value: Any) -> str:
    return (
        value if isinstance(value, str) else ", ".join(f"{round(x, 3):g}" for x in np.ravel(value).tolist())
    )
