//! A deserializer that hands over each value as its column holds it.
//!
//! It asks `serde_arrow` for the column's own type, whatever the Rust type asks for. Serde's
//! visitors then refuse a wrong type or an integer out of range. They would round to a float, so
//! floats are checked here.

use std::fmt;
use std::marker::PhantomData;

use arrow::datatypes::DataType;
use arrow::temporal_conversions::date32_to_datetime;
use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use serde::forward_to_deserialize_any;

use super::exact;
use super::place::Place;

/// A seed that gets the value at its place exactly, or fails.
pub struct Checked<'a, T> {
    pub seed: T,
    pub place: Place<'a>,
}

impl<'de, T: DeserializeSeed<'de>> DeserializeSeed<'de> for Checked<'_, T> {
    type Value = T::Value;

    fn deserialize<D: Deserializer<'de>>(self, inner: D) -> Result<T::Value, D::Error> {
        let place = self.place;
        // Only when asked for an option does `serde_arrow` look whether a nested value is null.
        inner.deserialize_option(self).inspect_err(|_| place.record_failure())
    }
}

impl<'de, T: DeserializeSeed<'de>> Visitor<'de> for Checked<'_, T> {
    type Value = T::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a value or a null")
    }

    fn visit_none<E: Error>(self) -> Result<T::Value, E> {
        let value = self.seed.deserialize(Null::<E>(PhantomData));
        value.map_err(|_| E::custom("it has a null, so its Rust type must be an `Option`"))
    }

    fn visit_some<D: Deserializer<'de>>(self, inner: D) -> Result<T::Value, D::Error> {
        self.seed.deserialize(Present { inner, place: self.place })
    }
}

/// A null. Serde's own `UnitDeserializer` cannot fill a newtype around an `Option`.
struct Null<E>(PhantomData<E>);

impl<'de, E: Error> Deserializer<'de> for Null<E> {
    type Error = E;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        visitor.visit_unit()
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        visitor.visit_none()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, E> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
        unit unit_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

/// A value that is not null.
struct Present<'a, D> {
    inner: D,
    place: Place<'a>,
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Present<'_, D> {
    type Error = D::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        let Self { inner, place } = self;
        match place.data_type() {
            // Times are text, because a Rust type could take a number in another unit.
            DataType::Timestamp(..) => inner.deserialize_string(visitor),
            DataType::Date32 => {
                // `serde_arrow` would panic on a date that chrono cannot hold.
                let days = i32::deserialize(inner)?;
                let midnight = date32_to_datetime(days)
                    .ok_or_else(|| D::Error::custom(format!("day {days} is out of range")))?;
                visitor.visit_string(midnight.date().to_string())
            }
            _ if place.child(0).is_some() => inner.deserialize_any(Nested { visitor, place }),
            _ => inner.deserialize_any(visitor),
        }
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        let float = match self.place.data_type() {
            DataType::Float64 => exact::float_from_double(f64::deserialize(self.inner)?),
            data_type if data_type.is_integer() => {
                exact::float_from_integer(i128::deserialize(self)?)
            }
            _ => return self.deserialize_any(visitor),
        };
        visitor.visit_f32(float.map_err(D::Error::custom)?)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        if !self.place.data_type().is_integer() {
            return self.deserialize_any(visitor);
        }
        let double = exact::double_from_integer(i128::deserialize(self)?);
        visitor.visit_f64(double.map_err(D::Error::custom)?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        match self.place.data_type() {
            DataType::Binary => self.inner.deserialize_seq(Nested { visitor, place: self.place }),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.inner.deserialize_enum(name, variants, visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 char str string bytes byte_buf
        unit unit_struct tuple_struct map struct identifier
    }
}

/// Visits a list, a map, a struct or a binary, and checks the values inside it.
struct Nested<'a, V> {
    visitor: V,
    place: Place<'a>,
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Nested<'_, V> {
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.visitor.expecting(formatter)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, inner: A) -> Result<V::Value, A::Error> {
        let mut elements = Elements { inner, element: self.place.child(0) };
        let value = self.visitor.visit_seq(&mut elements)?;
        // A tuple or an array stops reading when it is full.
        match elements.inner.next_element::<IgnoredAny>() {
            Ok(None) => Ok(value),
            _ => Err(A::Error::custom("it has more elements than its Rust type holds")),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, inner: A) -> Result<V::Value, A::Error> {
        self.visitor.visit_map(Members { inner, place: self.place, position: 0 })
    }
}

/// The elements of a list, or the bytes of a binary.
struct Elements<'a, A> {
    inner: A,
    /// `None` for a binary.
    element: Option<Place<'a>>,
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Elements<'_, A> {
    type Error = A::Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, A::Error> {
        match self.element {
            Some(place) => self.inner.next_element_seed(Checked { seed, place }),
            None => self.inner.next_element_seed(seed),
        }
    }
}

/// The fields of a struct, or the entries of a map.
struct Members<'a, A> {
    inner: A,
    place: Place<'a>,
    /// The child of `place` that comes next.
    position: usize,
}

impl<'a, A> Members<'a, A> {
    fn next_child<E: Error>(&mut self) -> Result<Place<'a>, E> {
        let child = self.place.child(self.position);
        self.position += 1;
        child.ok_or_else(|| E::custom("a value was asked for without its key"))
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Members<'_, A> {
    type Error = A::Error;

    fn next_key_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, A::Error> {
        if matches!(self.place.data_type(), DataType::Struct(_)) {
            return self.inner.next_key_seed(seed);
        }
        self.position = 0;
        let place = self.next_child::<A::Error>()?;
        self.inner.next_key_seed(Checked { seed, place })
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, A::Error> {
        let place = self.next_child::<A::Error>()?;
        self.inner.next_value_seed(Checked { seed, place })
    }
}
