//! Making the data classes of `freshlake.reports`.

/// `report!(py, EditReport { rows: 3, version: 7 })` is that class, called with those keywords.
macro_rules! report {
    ($py:expr, $class:ident { $($field:ident: $value:expr),* $(,)? }) => {{
        let fields = pyo3::types::PyDict::new($py);
        $(fields.set_item(stringify!($field), $value)?;)*
        $py.import("freshlake.reports")?.call_method(stringify!($class), (), Some(&fields))?.unbind()
    }};
}

pub(crate) use report;

pub type Report = pyo3::Py<pyo3::PyAny>;
