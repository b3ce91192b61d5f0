//! Finding the canonical type for any Arrow type that a table can hold.

use std::collections::HashSet;

use arrow::datatypes::{DataType, Field, Fields};

use super::{children, is_variant, list_of, map_of, timestamp, variant_field};
use crate::base::Result;
use crate::base::error::invalid_definition;
use crate::base::limits::{self, MAX_NESTING};

/// The canonical type that holds every value of a scalar type, if Delta has one.
pub fn canonical_scalar(data_type: &DataType) -> Option<DataType> {
    use DataType::*;

    let canonical = match data_type {
        Boolean | Int8 | Int16 | Int32 | Int64 | Float32 | Float64 => data_type.clone(),
        // Delta has no unsigned integers, so each takes the next wider signed type.
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        Utf8 | LargeUtf8 | Utf8View => Utf8,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Date32 | Date64 => Date32,
        Timestamp(_, zone) => timestamp(zone.is_some()),
        &(Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale))
            if is_delta_decimal(precision, scale) =>
        {
            Decimal128(precision, scale)
        }
        Dictionary(_, values) => canonical_scalar(values)?,
        _ => return None,
    };
    Some(canonical)
}

fn is_delta_decimal(precision: u8, scale: i8) -> bool {
    (1..=38).contains(&precision) && (0..=precision as i8).contains(&scale)
}

/// The same fields with canonical types, and no metadata but what marks a variant.
///
/// It fails on a name or a type that a Delta table cannot have.
pub fn canonical_fields(fields: &Fields) -> Result<Fields> {
    canonical_siblings(fields, 0)
}

/// The columns of a table or the fields of one struct, which `depth` types enclose.
fn canonical_siblings(fields: &Fields, depth: usize) -> Result<Fields> {
    let mut lowercase_names = HashSet::new();
    let mut canonical = Vec::with_capacity(fields.len());
    for field in fields {
        let name = field.name();
        check_name(name)?;
        // Delta matches names without regard to case.
        if !lowercase_names.insert(name.to_lowercase()) {
            let reason = "two columns have this name, ignoring case; rename one";
            return Err(invalid_definition(name, reason));
        }
        canonical.push(canonical_field(field, name, depth)?);
    }
    Ok(canonical.into())
}

fn check_name(name: &str) -> Result<()> {
    if name.is_empty() {
        return Err(invalid_definition("schema", "a column has no name"));
    }
    // Arrow's C interface ends a name at NUL, so most other engines could not open the table.
    if name.contains('\0') {
        let reason = "a name cannot hold the NUL character; rename the column";
        return Err(invalid_definition(name.escape_debug(), reason));
    }
    Ok(())
}

/// `column` is the name that errors give: for an element, key or value, that of its list or map.
fn canonical_field(field: &Field, column: &str, depth: usize) -> Result<Field> {
    limits::check("the nesting of a column", depth, MAX_NESTING)?;
    if is_variant(field) {
        return Ok(variant_field(field.name()).with_nullable(field.is_nullable()));
    }

    let canonical_child = |child: &Field| canonical_field(child, column, depth + 1);
    let data_type = match (field.data_type(), children(field.data_type())) {
        (DataType::Struct(_), []) => {
            return Err(invalid_definition(column, "a struct needs at least one field"));
        }
        (DataType::Struct(fields), _) => DataType::Struct(canonical_siblings(fields, depth + 1)?),
        (DataType::Map(..), [key, value]) => map_of(canonical_child(key)?, canonical_child(value)?),
        // What else has one child is a list, in one of Arrow's layouts.
        (_, [element]) => list_of(canonical_child(element)?),
        (scalar, _) => canonical_scalar(scalar).ok_or_else(|| {
            let reason = format!("Delta has no type for {scalar}; cast the column first");
            invalid_definition(column, reason)
        })?,
    };
    Ok(Field::new(field.name(), data_type, field.is_nullable()))
}
