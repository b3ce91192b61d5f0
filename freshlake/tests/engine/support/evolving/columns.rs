//! Columns that keep their identity through every change, and their rows as Arrow data.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use freshlake::Scan;
use freshlake::arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StructArray};
use freshlake::arrow::buffer::NullBuffer;
use freshlake::arrow::compute::cast;
use freshlake::arrow::datatypes::{DataType, Field, Fields, Int64Type};

/// Stands for one column or one field of a struct, and never for another.
pub type Identity = u32;

/// The key, in a table that has one. It may be renamed.
pub const ID: Identity = 0;
/// The column `p`, by which the table may be partitioned. It never changes.
pub const PARTITION: Identity = 1;
/// The sequence column, in a table that has one. It may be renamed and widened.
pub const SEQUENCE: Identity = 2;

/// The cells that are not null. A struct that is not null has the value 1.
pub type Row = BTreeMap<Identity, i64>;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Width {
    Byte,
    Short,
    Int,
    Long,
}

impl Width {
    pub const ALL: [Self; 4] = [Self::Byte, Self::Short, Self::Int, Self::Long];

    pub fn data_type(self) -> DataType {
        match self {
            Self::Byte => DataType::Int8,
            Self::Short => DataType::Int16,
            Self::Int => DataType::Int32,
            Self::Long => DataType::Int64,
        }
    }

    pub fn largest(self) -> i64 {
        match self {
            Self::Byte => i8::MAX.into(),
            Self::Short => i16::MAX.into(),
            Self::Int => i32::MAX.into(),
            Self::Long => i64::MAX,
        }
    }

    /// Some values fit no narrower type.
    fn random_value(self, rng: &mut Rng) -> i64 {
        let small = rng.i64(0..100);
        if rng.u8(..6) == 0 { self.largest() - small } else { small }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Number(Width),
    /// Its fields are longs, named for their places.
    Struct(Vec<Identity>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub identity: Identity,
    pub name: &'static str,
    pub shape: Shape,
    pub is_nullable: bool,
}

/// A field's name is not used again, since `alter` refuses one that a restore has taken away.
pub fn struct_field(identity: Identity) -> Field {
    Field::new(format!("x{identity}"), DataType::Int64, true)
}

fn struct_fields(fields: &[Identity]) -> Fields {
    fields.iter().copied().map(struct_field).collect()
}

impl Column {
    pub fn field(&self) -> Field {
        let data_type = match &self.shape {
            Shape::Number(width) => width.data_type(),
            Shape::Struct(fields) => DataType::Struct(struct_fields(fields)),
        };
        Field::new(self.name, data_type, self.is_nullable)
    }

    /// Its own identity, and those of its fields.
    pub fn identities(&self) -> Vec<Identity> {
        let mut identities = vec![self.identity];
        if let Shape::Struct(fields) = &self.shape {
            identities.extend(fields);
        }
        identities
    }

    /// Whether it is one of those that can be dropped.
    pub fn is_plain(&self) -> bool {
        self.identity > SEQUENCE
    }

    /// Whether every write gives it a value.
    pub fn is_required(&self) -> bool {
        !self.is_plain() || !self.is_nullable
    }

    pub fn accepts(&self, row: &Row) -> bool {
        match (row.get(&self.identity), &self.shape) {
            (None, _) => self.is_nullable,
            (Some(&value), Shape::Number(width)) => value <= width.largest(),
            (Some(_), Shape::Struct(_)) => true,
        }
    }

    pub fn set_random_value(&self, row: &mut Row, rng: &mut Rng) {
        match &self.shape {
            Shape::Number(width) => {
                row.insert(self.identity, width.random_value(rng));
            }
            Shape::Struct(fields) => {
                row.insert(self.identity, 1);
                for &field in fields {
                    if rng.u8(..5) > 0 {
                        row.insert(field, rng.i64(0..100));
                    }
                }
            }
        }
    }

    fn array(&self, rows: &[Row]) -> ArrayRef {
        match &self.shape {
            Shape::Number(width) => cast(&longs(self.identity, rows), &width.data_type()).unwrap(),
            Shape::Struct(fields) => {
                let children = fields.iter().map(|&field| longs(field, rows)).collect();
                let valid: NullBuffer =
                    rows.iter().map(|row| row.contains_key(&self.identity)).collect();
                Arc::new(StructArray::new(struct_fields(fields), children, Some(valid)))
            }
        }
    }
    fn read(&self, array: &ArrayRef, rows: &mut [Row]) {
        let Shape::Struct(fields) = &self.shape else {
            return read_numbers(self.identity, array, rows);
        };
        for &field in fields {
            let child = array.as_struct().column_by_name(struct_field(field).name()).unwrap();
            read_numbers(field, child, rows);
        }
        for (index, row) in rows.iter_mut().enumerate() {
            if array.is_valid(index) {
                row.insert(self.identity, 1);
            } else {
                row.retain(|identity, _| !fields.contains(identity));
            }
        }
    }
}

fn longs(identity: Identity, rows: &[Row]) -> ArrayRef {
    let values: Int64Array = rows.iter().map(|row| row.get(&identity).copied()).collect();
    Arc::new(values)
}

fn read_numbers(identity: Identity, array: &ArrayRef, rows: &mut [Row]) {
    let values = cast(array, &DataType::Int64).unwrap();
    for (row, value) in rows.iter_mut().zip(values.as_primitive::<Int64Type>()) {
        row.extend(value.map(|value| (identity, value)));
    }
}

pub fn identities_of(columns: &[Column]) -> Vec<Identity> {
    columns.iter().flat_map(Column::identities).collect()
}

/// Removes the cells that belong to none of the columns, and sorts the rows.
pub fn project(rows: &mut [Row], columns: &[Column]) {
    let kept = identities_of(columns);
    for row in rows.iter_mut() {
        row.retain(|identity, _| kept.contains(identity));
    }
    rows.sort();
}

pub fn to_batch(columns: &[Column], rows: &[Row]) -> RecordBatch {
    let arrays = columns.iter().map(|column| (column.name, column.array(rows)));
    RecordBatch::try_from_iter(arrays).unwrap()
}

/// The batch must have just these columns, in this order.
pub fn from_batch(columns: &[Column], batch: &RecordBatch) -> Vec<Row> {
    let fields = batch.schema_ref().fields();
    let found: Vec<&str> = fields.iter().map(|field| field.name().as_str()).collect();
    let expected: Vec<&str> = columns.iter().map(|column| column.name).collect();
    assert_eq!(found, expected);

    let mut rows = vec![Row::new(); batch.num_rows()];
    for (column, array) in columns.iter().zip(batch.columns()) {
        column.read(array, &mut rows);
    }
    rows
}

pub async fn sorted_rows(scan: Scan, columns: &[Column]) -> Vec<Row> {
    let batches = scan.collect().await.unwrap();
    let mut rows: Vec<Row> = batches.iter().flat_map(|batch| from_batch(columns, batch)).collect();
    rows.sort();
    rows
}
