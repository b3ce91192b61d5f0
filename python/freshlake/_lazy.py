"""A view as a Polars `LazyFrame`.

Polars and DuckDB hand a source their filter and their limit, and apply neither again. So the scan
gets what can be translated of the filter, which lets it skip files, and Polars then applies the
whole filter to each batch.

When there are both, the limit comes first: they stand for `head(n).filter(...)`.
"""

from collections.abc import Callable, Iterator

import polars
from polars.io.plugins import register_io_source

from freshlake._native import Scan, View
from freshlake._pushdown import translate, with_times_in_utc
from freshlake.errors import InputError


def lazy_frame(view: View, on_scan: Callable[[Scan], object] | None) -> polars.LazyFrame:
    schema = view.scan(limit=0).to_polars().schema

    def source(
        columns: list[str] | None,
        predicate: polars.Expr | None,
        limit: int | None,
        _batch_size: int | None,
    ) -> Iterator[polars.DataFrame]:
        wanted = schema.names() if columns is None else columns
        if predicate is not None:
            predicate = with_times_in_utc(predicate, schema)
        scan = _plan(view, schema, wanted, predicate, limit)
        if on_scan:
            on_scan(scan)

        for batch in scan.batches():
            frame = batch.to_polars()
            if predicate is not None:
                frame = frame.filter(predicate)

            # `select` would take a name such as `*` for a pattern.
            yield frame[wanted] if wanted else frame

    return register_io_source(source, schema=schema)


def _plan(
    view: View,
    schema: polars.Schema,
    wanted: list[str],
    predicate: polars.Expr | None,
    limit: int | None,
) -> Scan:
    tested = [] if predicate is None else predicate.meta.root_names()
    # A frame without columns would have no rows to count.
    columns = list(dict.fromkeys([*wanted, *tested])) or schema.names()[:1]
    if predicate is None or limit is not None:
        return view.scan(columns=columns, limit=limit)

    try:
        return view.scan(translate(predicate, schema), columns=columns)
    except InputError:
        # The filter is past a limit of the engine's, such as that on its depth.
        return view.scan(columns=columns)
