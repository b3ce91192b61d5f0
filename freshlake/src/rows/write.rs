//! A serializer that passes a value on only if its column holds it exactly.

use std::fmt::{self, Display, Write};

use arrow::datatypes::DataType;
use serde::ser::{
    Error, Impossible, Serialize, SerializeMap, SerializeSeq, SerializeStruct, SerializeTuple,
    SerializeTupleStruct, Serializer,
};

use super::exact;
use super::place::Place;
use crate::types::{children, type_name};

/// A value that serializes only if it fits its place.
pub struct Checked<'a, T: ?Sized> {
    pub value: &'a T,
    pub place: Place<'a>,
}

impl<T: Serialize + ?Sized> Serialize for Checked<'_, T> {
    fn serialize<S: Serializer>(&self, inner: S) -> Result<S::Ok, S::Error> {
        let place = self.place;
        self.value.serialize(Checker { inner, place }).inspect_err(|_| place.record_failure())
    }
}

struct Checker<'a, S> {
    inner: S,
    place: Place<'a>,
}

impl<S: Serializer> Checker<'_, S> {
    fn wrong_type(&self, given: &str) -> S::Error {
        let wanted = type_name(self.place.field);
        S::Error::custom(format!("expected {wanted}, but found {given}"))
    }
}

macro_rules! widen_integers {
    ($($method:ident: $type:ty),*) => {$(
        fn $method(self, value: $type) -> Result<S::Ok, S::Error> {
            self.serialize_i128(i128::from(value))
        }
    )*};
}

impl<'a, S: Serializer> Serializer for Checker<'a, S> {
    type Ok = S::Ok;
    type Error = S::Error;
    type SerializeSeq = Elements<'a, S::SerializeSeq>;
    type SerializeTuple = Elements<'a, S::SerializeSeq>;
    type SerializeTupleStruct = Elements<'a, S::SerializeSeq>;
    type SerializeMap = Members<'a, S::SerializeMap>;
    type SerializeStruct = Members<'a, S::SerializeStruct>;
    type SerializeTupleVariant = Impossible<S::Ok, S::Error>;
    type SerializeStructVariant = Impossible<S::Ok, S::Error>;

    widen_integers!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64);
    widen_integers!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64);

    fn serialize_u128(self, value: u128) -> Result<S::Ok, S::Error> {
        self.serialize_i128(i128::try_from(value).map_err(S::Error::custom)?)
    }

    fn serialize_i128(self, value: i128) -> Result<S::Ok, S::Error> {
        match self.place.data_type() {
            // `serde_arrow` checks the range of the narrower integers.
            data_type if data_type.is_integer() => {
                self.inner.serialize_i64(i64::try_from(value).map_err(S::Error::custom)?)
            }
            DataType::Float32 => self
                .inner
                .serialize_f32(exact::float_from_integer(value).map_err(S::Error::custom)?),
            DataType::Float64 => {
                let double = exact::double_from_integer(value).map_err(S::Error::custom)?;
                self.inner.serialize_f64(double)
            }
            DataType::Decimal128(..) => self.serialize_str(&value.to_string()),
            _ => Err(self.wrong_type("an integer")),
        }
    }

    fn serialize_f32(self, value: f32) -> Result<S::Ok, S::Error> {
        match self.place.data_type() {
            DataType::Decimal128(..) => self.serialize_str(&value.to_string()),
            _ => self.serialize_f64(f64::from(value)),
        }
    }

    fn serialize_f64(self, value: f64) -> Result<S::Ok, S::Error> {
        match self.place.data_type() {
            DataType::Float32 => {
                self.inner.serialize_f32(exact::float_from_double(value).map_err(S::Error::custom)?)
            }
            DataType::Float64 => self.inner.serialize_f64(value),
            // `serde_arrow` would multiply and truncate, which turns 19.99 into 19.98.
            DataType::Decimal128(..) => self.serialize_str(&value.to_string()),
            _ => Err(self.wrong_type("a float")),
        }
    }

    fn serialize_bool(self, value: bool) -> Result<S::Ok, S::Error> {
        match self.place.data_type() {
            DataType::Boolean => self.inner.serialize_bool(value),
            _ => Err(self.wrong_type("a bool")),
        }
    }

    fn serialize_char(self, value: char) -> Result<S::Ok, S::Error> {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, text: &str) -> Result<S::Ok, S::Error> {
        match self.place.data_type() {
            DataType::Utf8 | DataType::Date32 => {}
            DataType::Decimal128(_, scale) => {
                exact::check_decimal(text, *scale).map_err(S::Error::custom)?;
            }
            DataType::Timestamp(..) => exact::check_timestamp(text).map_err(S::Error::custom)?,
            _ => return Err(self.wrong_type("a string")),
        }
        self.inner.serialize_str(text)
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<S::Ok, S::Error> {
        match self.place.data_type() {
            DataType::Binary => self.inner.serialize_bytes(bytes),
            _ => Err(self.wrong_type("bytes")),
        }
    }

    fn serialize_none(self) -> Result<S::Ok, S::Error> {
        self.inner.serialize_none()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Result<S::Ok, S::Error> {
        self.inner.serialize_none()
    }

    fn serialize_unit_struct(self, _: &'static str) -> Result<S::Ok, S::Error> {
        self.inner.serialize_none()
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        value.serialize(self)
    }

    fn serialize_seq(self, length: Option<usize>) -> Result<Self::SerializeSeq, S::Error> {
        if !matches!(self.place.data_type(), DataType::List(_) | DataType::Binary) {
            return Err(self.wrong_type("a sequence"));
        }
        Ok(Elements { inner: self.inner.serialize_seq(length)?, element: self.place.child(0) })
    }

    fn serialize_tuple(self, length: usize) -> Result<Self::SerializeTuple, S::Error> {
        self.serialize_seq(Some(length))
    }

    fn serialize_tuple_struct(
        self,
        _: &'static str,
        length: usize,
    ) -> Result<Self::SerializeTupleStruct, S::Error> {
        self.serialize_seq(Some(length))
    }

    fn serialize_map(self, length: Option<usize>) -> Result<Self::SerializeMap, S::Error> {
        if !matches!(self.place.data_type(), DataType::Map(..) | DataType::Struct(_)) {
            return Err(self.wrong_type("a map"));
        }
        Ok(Members { inner: self.inner.serialize_map(length)?, place: self.place, position: 0 })
    }

    fn serialize_struct(
        self,
        name: &'static str,
        length: usize,
    ) -> Result<Self::SerializeStruct, S::Error> {
        if !matches!(self.place.data_type(), DataType::Struct(_)) {
            return Err(self.wrong_type("a struct"));
        }
        let inner = self.inner.serialize_struct(name, length)?;
        Ok(Members { inner, place: self.place, position: 0 })
    }

    fn serialize_unit_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
    ) -> Result<S::Ok, S::Error> {
        self.serialize_str(variant)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        _: &T,
    ) -> Result<S::Ok, S::Error> {
        Err(self.wrong_type("an enum with data"))
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        _: usize,
    ) -> Result<Self::SerializeTupleVariant, S::Error> {
        Err(self.wrong_type("an enum with data"))
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        _: usize,
    ) -> Result<Self::SerializeStructVariant, S::Error> {
        Err(self.wrong_type("an enum with data"))
    }
}

/// The elements of a list, or the bytes of a binary.
struct Elements<'a, S> {
    inner: S,
    /// `None` for a binary, where `serde_arrow` checks that each element is a byte.
    element: Option<Place<'a>>,
}

macro_rules! serialize_elements {
    ($($trait:ident: $method:ident),*) => {$(
        impl<S: SerializeSeq> $trait for Elements<'_, S> {
            type Ok = S::Ok;
            type Error = S::Error;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), S::Error> {
                match self.element {
                    Some(place) => self.inner.serialize_element(&Checked { value, place }),
                    None => self.inner.serialize_element(value),
                }
            }

            fn end(self) -> Result<S::Ok, S::Error> {
                self.inner.end()
            }
        }
    )*};
}

serialize_elements!(SerializeSeq: serialize_element, SerializeTuple: serialize_element);
serialize_elements!(SerializeTupleStruct: serialize_field);

/// The fields of a struct, or the entries of a map.
struct Members<'a, S> {
    inner: S,
    place: Place<'a>,
    /// The child of `place` that the next value is expected to be.
    position: usize,
}

impl<'a, S> Members<'a, S> {
    /// Makes the field of this name the next child.
    fn seek<E: Error>(&mut self, name: &str) -> Result<(), E> {
        let fields = children(self.place.data_type());
        // Fields nearly always come in the table's order, which saves a search for each.
        if fields.get(self.position).is_some_and(|field| field.name() == name) {
            return Ok(());
        }
        let Some(position) = fields.iter().position(|field| field.name() == name) else {
            self.place.record_failure_of(name);
            return Err(E::custom("it is not in the table; add it to the table, or leave it out"));
        };
        self.position = position;
        Ok(())
    }

    fn next_child<E: Error>(&mut self) -> Result<Place<'a>, E> {
        let child = self.place.child(self.position);
        self.position += 1;
        child.ok_or_else(|| E::custom("a value came without its key"))
    }
}

impl<S: SerializeStruct> SerializeStruct for Members<'_, S> {
    type Ok = S::Ok;
    type Error = S::Error;

    fn serialize_field<T: Serialize + ?Sized>(
        &mut self,
        name: &'static str,
        value: &T,
    ) -> Result<(), S::Error> {
        self.seek::<S::Error>(name)?;
        let place = self.next_child::<S::Error>()?;
        self.inner.serialize_field(name, &Checked { value, place })
    }

    fn end(self) -> Result<S::Ok, S::Error> {
        self.inner.end()
    }
}

impl<S: SerializeMap> SerializeMap for Members<'_, S> {
    type Ok = S::Ok;
    type Error = S::Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), S::Error> {
        if matches!(self.place.data_type(), DataType::Map(..)) {
            self.position = 0;
            let place = self.next_child::<S::Error>()?;
            return self.inner.serialize_key(&Checked { value: key, place });
        }

        // The map stands for a struct, as it does under `#[serde(flatten)]`.
        let mut name = String::new();
        write!(name, "{}", FieldName(key))
            .map_err(|_| S::Error::custom("the name of a field must be a string"))?;
        self.seek::<S::Error>(&name)?;
        self.inner.serialize_key(name.as_str())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), S::Error> {
        let place = self.next_child::<S::Error>()?;
        self.inner.serialize_value(&Checked { value, place })
    }

    fn end(self) -> Result<S::Ok, S::Error> {
        self.inner.end()
    }
}

/// Prints a map's key, and fails unless it is a scalar.
struct FieldName<'a, T: ?Sized>(&'a T);

impl<T: Serialize + ?Sized> Display for FieldName<'_, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.serialize(formatter)
    }
}
