//! From a table's arrays to Python's values.

use std::collections::HashSet;

use freshlake::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use freshlake::arrow::compute::cast;
use freshlake::arrow::datatypes::{
    DataType, Date32Type, Field, Fields, Float64Type, Int64Type, TimeUnit, TimestampMicrosecondType,
};
use freshlake::types::{children, is_variant, type_name, variant_to_json};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDate, PyDict, PyList, PyString};

use super::{EPOCH_ORDINAL, decimal_class, epoch, microsecond};
use crate::error::{Result, invalid};

type Value<'py> = Bound<'py, PyAny>;

pub fn dicts_of<'py>(py: Python<'py>, batch: &RecordBatch) -> Result<Vec<Value<'py>>> {
    let mut names = HashSet::new();
    if let Some(field) =
        batch.schema_ref().fields().iter().find(|field| !names.insert(field.name()))
    {
        let name = field.name();
        return Err(invalid(format!(
            "a dict cannot hold both columns named `{name}`; rename one with AS"
        )));
    }
    dicts(py, batch.schema_ref().fields(), batch.columns(), batch.num_rows())
}

pub fn time_of(py: Python<'_>, microseconds: i64, has_zone: bool) -> PyResult<Value<'_>> {
    epoch(py, has_zone)?.add(microsecond(py)?.mul(microseconds)?)
}

fn dicts<'py>(
    py: Python<'py>,
    fields: &Fields,
    columns: &[ArrayRef],
    rows: usize,
) -> Result<Vec<Value<'py>>> {
    let dicts: Vec<_> = (0..rows).map(|_| PyDict::new(py)).collect();
    for (field, column) in fields.iter().zip(columns) {
        let name = PyString::new(py, field.name());
        for (dict, value) in dicts.iter().zip(values_of(py, column, field)?) {
            dict.set_item(&name, value)?;
        }
    }
    Ok(dicts.into_iter().map(Bound::into_any).collect())
}

fn values_of<'py>(py: Python<'py>, array: &ArrayRef, field: &Field) -> Result<Vec<Value<'py>>> {
    // Converts each row that is not null.
    let each = |convert: &dyn Fn(usize) -> Result<Value<'py>>| -> Result<Vec<Value<'py>>> {
        let value =
            |row| if array.is_null(row) { Ok(py.None().into_bound(py)) } else { convert(row) };
        (0..array.len()).map(value).collect()
    };

    match array.data_type() {
        _ if is_variant(field) => {
            let from_json = py.import("freshlake._variant")?.getattr("from_json")?;
            let texts = variant_to_json(array)?;
            each(&|row| Ok(from_json.call1((texts.value(row),))?))
        }
        DataType::Null => Ok(vec![py.None().into_bound(py); array.len()]),
        DataType::Boolean => {
            each(&|row| Ok(array.as_boolean().value(row).into_bound_py_any(py)?))
        }
        data_type if data_type.is_integer() => {
            let longs = cast(array, &DataType::Int64)?;
            each(&|row| Ok(longs.as_primitive::<Int64Type>().value(row).into_bound_py_any(py)?))
        }
        data_type if data_type.is_floating() => {
            let doubles = cast(array, &DataType::Float64)?;
            each(&|row| {
                Ok(doubles.as_primitive::<Float64Type>().value(row).into_bound_py_any(py)?)
            })
        }
        DataType::Decimal128(..) => {
            let class = decimal_class(py)?;
            let texts = cast(array, &DataType::Utf8)?;
            each(&|row| Ok(class.call1((texts.as_string::<i32>().value(row),))?))
        }
        DataType::Utf8 => {
            each(&|row| Ok(PyString::new(py, array.as_string::<i32>().value(row)).into_any()))
        }
        DataType::Binary => {
            each(&|row| Ok(PyBytes::new(py, array.as_binary::<i32>().value(row)).into_any()))
        }
        DataType::Date32 => each(&|row| {
            let ordinal =
                i64::from(array.as_primitive::<Date32Type>().value(row)) + i64::from(EPOCH_ORDINAL);
            py.get_type::<PyDate>()
                .call_method1("fromordinal", (ordinal,))
                .map_err(|_| out_of_range(field))
        }),
        DataType::Timestamp(TimeUnit::Microsecond, zone) => each(&|row| {
            let microseconds = array.as_primitive::<TimestampMicrosecondType>().value(row);
            time_of(py, microseconds, zone.is_some()).map_err(|_| out_of_range(field))
        }),
        DataType::List(element) => each(&|row| {
            let items = values_of(py, &array.as_list::<i32>().value(row), element)?;
            Ok(PyList::new(py, items)?.into_any())
        }),
        DataType::Map(entry, _) => each(&|row| {
            let entries = array.as_map().value(row);
            let parts = entries.columns().iter().zip(children(entry.data_type()));
            let parts: Vec<_> =
                parts.map(|(part, field)| values_of(py, part, field)).collect::<Result<_>>()?;
            map_of(py, &parts[0], &parts[1])
        }),
        DataType::Struct(fields) => {
            let rows = dicts(py, fields, array.as_struct().columns(), array.len())?;
            each(&|row| Ok(rows[row].clone()))
        }
        _ => Err(invalid(format!(
            "`{}` is of type {}; read it with to_arrow()",
            field.name(),
            type_name(field)
        ))),
    }
}

/// A dict, or else the pairs, if a dict cannot have these keys or would drop a repeated one.
fn map_of<'py>(py: Python<'py>, keys: &[Value<'py>], values: &[Value<'py>]) -> Result<Value<'py>> {
    let pairs = PyList::new(py, keys.iter().zip(values))?.into_any();
    let dict = PyDict::from_sequence(&pairs).ok().filter(|dict| dict.len() == keys.len());
    Ok(dict.map_or(pairs, Bound::into_any))
}

fn out_of_range(field: &Field) -> crate::error::Error {
    invalid(format!(
        "`{}` has a year outside Python's 1 to 9999; read it with to_arrow()",
        field.name()
    ))
}
