//! Filters that are built from Python's values, so that no user's text needs quoting.

use freshlake::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field};
use freshlake::limits::MAX_EXPRESSION_TERMS;
use freshlake::types::timestamp;
use pyo3::basic::CompareOp;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDate, PyDateTime, PyFloat, PyString};

use crate::error::{Error, Result, invalid};
use crate::values::{array_of, decimal_class};

const MAX_TEXT_CHARACTERS: usize = 200;

/// A condition, or a part of one. Start with `col`, compare with `==`, `<` and the like, and combine
/// with `&`, `|` and `~`. Nulls follow SQL.
#[pyclass(frozen, module = "freshlake")]
pub struct Expr {
    expr: freshlake::Expr,
    /// How it was written, for its `repr`.
    text: String,
}

impl Expr {
    fn new(expr: freshlake::Expr, text: String) -> Self {
        let is_long = text.chars().count() > MAX_TEXT_CHARACTERS;
        Self { expr, text: if is_long { format!("{text:.MAX_TEXT_CHARACTERS$}...") } else { text } }
    }
}

/// The column of this name, for a filter such as `(col("id") > 1) & (col("name") == name)`.
#[pyfunction]
pub fn col(name: String) -> Expr {
    Expr::new(freshlake::col(&name), format!("col({name:?})"))
}

#[pymethods]
impl Expr {
    /// A struct's field, a map's value, or a list's element, counted from 0.
    fn get(&self, part: &Bound<'_, PyAny>) -> Result<Self> {
        Ok(Self::new(self.expr.clone().get(operand(part)?), format!("{}.get({part:?})", self.text)))
    }

    /// Whether it is one of these values.
    fn is_in(&self, values: &Bound<'_, PyAny>) -> Result<Self> {
        if values.is_instance_of::<PyString>() || values.is_instance_of::<PyBytes>() {
            return Err(PyTypeError::new_err("is_in takes a list of values").into());
        }
        let values: Vec<_> =
            values.try_iter()?.take(MAX_EXPRESSION_TERMS).collect::<PyResult<_>>()?;
        if values.len() == MAX_EXPRESSION_TERMS {
            return Err(invalid(format!(
                "is_in takes fewer than {MAX_EXPRESSION_TERMS} values; split the list"
            )));
        }
        let values: Vec<_> = values.iter().map(operand).collect::<Result<_>>()?;
        let text = format!("{}.is_in(<{} values>)", self.text, values.len());
        Ok(Self::new(self.expr.clone().is_in(values), text))
    }

    /// Whether it is null.
    fn is_null(&self) -> Self {
        Self::new(self.expr.clone().is_null(), format!("{}.is_null()", self.text))
    }

    /// Whether it is not null.
    fn is_not_null(&self) -> Self {
        Self::new(self.expr.clone().is_not_null(), format!("{}.is_not_null()", self.text))
    }

    fn __richcmp__(&self, other: &Bound<'_, PyAny>, operator: CompareOp) -> Result<Self> {
        let left = self.expr.clone();
        let right = operand(other)?;
        let (expr, sign) = match operator {
            CompareOp::Eq => (left.eq(right), "=="),
            CompareOp::Ne => (left.not_eq(right), "!="),
            CompareOp::Lt => (left.lt(right), "<"),
            CompareOp::Le => (left.lt_eq(right), "<="),
            CompareOp::Gt => (left.gt(right), ">"),
            CompareOp::Ge => (left.gt_eq(right), ">="),
        };
        Ok(Self::new(expr, format!("({} {sign} {other:?})", self.text)))
    }

    fn __and__(&self, other: &Self) -> Self {
        Self::new(
            self.expr.clone().and(other.expr.clone()),
            format!("({} & {})", self.text, other.text),
        )
    }

    fn __or__(&self, other: &Self) -> Self {
        Self::new(
            self.expr.clone().or(other.expr.clone()),
            format!("({} | {})", self.text, other.text),
        )
    }

    fn __invert__(&self) -> Self {
        Self::new(!self.expr.clone(), format!("~{}", self.text))
    }

    fn __repr__(&self) -> &str {
        &self.text
    }

    // `a and b` would quietly be `b`, and a delete would take too much.
    fn __bool__(&self) -> PyResult<bool> {
        Err(PyTypeError::new_err(
            "combine conditions with &, | and ~, and put each comparison in brackets",
        ))
    }
}

fn operand(value: &Bound<'_, PyAny>) -> Result<freshlake::Expr> {
    if let Ok(expr) = value.cast::<Expr>() {
        return Ok(expr.get().expr.clone());
    }
    if value.is_none() {
        return Err(invalid(
            "nothing is equal to a null, or unequal; use is_null() or is_not_null()",
        ));
    }
    if value.is_instance_of::<PyFloat>() && is_short_fraction(value.extract()?) {
        // As in SQL, 0.1 then means the nearest value of the other side's type, also in a `float` column.
        return Ok(freshlake::Expr::parse(&value.extract::<f64>()?.to_string())?);
    }
    constant(value, &Field::new("the constant", natural_type(value)?, true))
}

/// Whether it has a fraction, and so few digits that they give the same double in any arithmetic.
fn is_short_fraction(number: f64) -> bool {
    let digits = number.to_string().bytes().filter(u8::is_ascii_digit).count();
    number.is_finite() && number.fract() != 0.0 && digits <= f64::DIGITS as usize
}

pub fn constant(value: &Bound<'_, PyAny>, field: &Field) -> Result<freshlake::Expr> {
    if value.is_none() {
        return Ok(freshlake::Expr::null());
    }
    Ok(freshlake::Expr::scalar(&array_of(std::slice::from_ref(value), field)?))
}

/// The type that holds a value as it is.
fn natural_type(value: &Bound<'_, PyAny>) -> Result<DataType> {
    Ok(if value.extract::<bool>().is_ok() {
        DataType::Boolean
    } else if value.is_instance_of::<PyString>() {
        DataType::Utf8
    } else if value.is_instance_of::<PyBytes>() {
        DataType::Binary
    } else if value.is_instance_of::<PyDateTime>() {
        timestamp(!value.call_method0("utcoffset")?.is_none())
    } else if value.is_instance_of::<PyDate>() {
        DataType::Date32
    } else if value.extract::<i64>().is_ok() {
        DataType::Int64
    } else if value.hasattr("__index__")? {
        DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0)
    } else if value.is_instance(&decimal_class(value.py())?)? {
        decimal_type(&value.call_method1("__format__", ("f",))?.extract::<String>()?)
    } else if value.hasattr("__float__")? {
        DataType::Float64
    } else {
        let kind = value.get_type().name()?;
        return Err(invalid(format!(
            "a filter cannot compare with a {kind}; for several values, use is_in"
        )));
    })
}

fn decimal_type(digits: &str) -> DataType {
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let limit = |count: usize| count.min(DECIMAL128_MAX_PRECISION.into()) as u8;
    let precision = whole.trim_start_matches(['-', '0']).len() + fraction.len();
    DataType::Decimal128(limit(precision.max(1)), limit(fraction.len()) as i8)
}

/// SQL text, or an [`Expr`].
pub struct Filter(pub freshlake::Expr);

impl FromPyObject<'_, '_> for Filter {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(expr) = object.cast::<Expr>() {
            return Ok(Self(expr.get().expr.clone()));
        }
        let text: String = object.extract().map_err(|_| {
            PyTypeError::new_err(
                "a filter is SQL such as \"id > 1\", or is built with freshlake.col",
            )
        })?;
        Ok(Self(freshlake::Expr::parse(&text).map_err(Error::from)?))
    }
}
