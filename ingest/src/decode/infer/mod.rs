//! Choosing column types that hold every value seen, unchanged.

use std::collections::HashMap;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use freshlake::arrow::datatypes::{DataType, Field};
use freshlake::internal::limits::{MAX_COLUMNS, MAX_NESTING};
use freshlake::internal::schema::{list_of, timestamp};
use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::cells::{Cell, Cells, JsonObject};
use super::conventions::{Conventions, InputConventions};
use super::names;
use super::odd_values::OddValues;
use super::text::{self, Exact, Reading, Unreadable};

/// What is known of some columns, or of a struct's fields.
#[derive(Default)]
pub struct Inference {
    seen: IndexMap<String, Seen>,
    odd_values: IndexMap<String, OddValues>,
    has_schemaless_events: bool,
    pub first_problem: Option<String>,
}

#[derive(Default)]
enum Seen {
    #[default]
    Nothing,
    Declared(Field),
    /// `is_sure` once `true` or `false` is spelled out: a column of only `N` or `no` may be text.
    Boolean {
        is_sure: bool,
        has: [bool; 2],
    },
    Number(Numbers),
    Time {
        has_clock: bool,
        has_zone: bool,
        doubt: Option<String>,
    },
    Struct(Inference),
    List(Box<Seen>),
    Text,
}

#[derive(Default)]
struct Numbers {
    has_finite: bool,
    needs_more_than_long: bool,
    needs_more_than_double: bool,
    has_non_finite: bool,
    /// A value such as `2E4`, which is more often a code than a number.
    has_bare_exponent: bool,
    /// A value with a decimal mark or a signed exponent, which codes do not have.
    has_sure_float: bool,
    whole_digits: i32,
    scale: i32,
    doubt: Option<String>,
}

impl Inference {
    pub fn declare(&mut self, field: &Field) {
        if let seen @ Seen::Nothing = self.entry(field.name())
            && !field.data_type().is_null()
        {
            *seen = Seen::Declared(field.clone().with_nullable(true));
        }
    }

    pub fn observe(
        &mut self,
        cells: &Cells<'_>,
        is_wanted: impl Fn(&str) -> bool,
        conventions: &InputConventions,
    ) -> Result<()> {
        super::cells::check_width(cells.columns.len())?;
        self.first_problem =
            self.first_problem.take().or_else(|| Some(cells.problems.first()?.cause.clone()));
        for (name, column) in cells.columns.iter().filter(|(name, _)| is_wanted(name)) {
            if let Some(declared) = &column.declared {
                self.declare(&Field::new(name, declared.clone(), true));
            }
            self.has_schemaless_events |= cells.lacks_schema;
            let conventions = conventions.of_column(name, column.declared.as_ref());
            let mut odd_values = std::mem::take(self.odd_values.entry(name.clone()).or_default());
            let seen = self.entry(name);
            for cell in &column.cells {
                seen.observe(cell, &conventions, 0)?;
                odd_values.observe(cell, matches!(seen, Seen::Text));
            }
            self.odd_values[name] = odd_values;
        }
        Ok(())
    }

    /// What the user should know of the types that were chosen.
    pub fn remarks(&self) -> Vec<String> {
        let is_text = |name: &str| matches!(self.seen.get(name), Some(Seen::Text));
        let mut remarks: Vec<_> = self
            .odd_values
            .iter()
            .filter(|(name, _)| is_text(name))
            .filter_map(|(name, odd_values)| odd_values.note(name))
            .collect();
        if self.has_schemaless_events {
            remarks.push(
            "warning: the events have no schema, so decimals may be stored as base64 text, and dates and times as numbers; declare their types with --schema, or set schemas.enable=true on the connector's converter".into(),
        );
        }
        remarks
    }

    fn entry(&mut self, name: &str) -> &mut Seen {
        let known = self
            .seen
            .get_index_of(name)
            .or_else(|| self.seen.keys().position(|known| known.eq_ignore_ascii_case(name)));
        let index = known.unwrap_or_else(|| self.seen.insert_full(name.into(), Seen::Nothing).0);
        &mut self.seen[index]
    }

    /// Spreadsheets and pandas write ids as `1.0`, and no float can be a key.
    pub fn prefer_integers(&mut self, key: &[String]) {
        for (_, seen) in self
            .seen
            .iter_mut()
            .filter(|(name, _)| key.iter().any(|key| names::are_alike(key, name)))
        {
            if let Seen::Number(numbers @ Numbers { scale: 0, whole_digits: ..=18, .. }) = seen {
                numbers.needs_more_than_long = false;
            }
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.seen.retain(|known, _| !names::are_alike(known, name));
    }

    /// Fails on a column whose values have two readings.
    pub fn fields(&self) -> Result<Vec<Field>> {
        self.seen.iter().map(|(name, seen)| seen.field(name)).collect()
    }
}

impl Seen {
    fn observe(&mut self, cell: &Cell<'_>, conventions: &Conventions, depth: usize) -> Result<()> {
        if depth > MAX_NESTING {
            bail!(
                "the nesting of a column is over the limit of {MAX_NESTING}; declare it as variant or string with --schema"
            );
        }
        match cell {
            _ if matches!(self, Self::Text | Self::Declared(_)) => {}
            Cell::Null => {}
            Cell::Text(text) if text.trim().is_empty() => {}
            Cell::Text(text) => self.observe_scalar(text.trim(), conventions),
            Cell::Json(value) => match value.get().as_bytes() {
                [b'"', ..] => *self = Self::Text,
                [b'{' | b'[', ..] => {
                    return self.observe_nested(value.get(), conventions, depth + 1);
                }
                _ => self.observe_json_scalar(value.get()),
            },
        }
        Ok(())
    }

    fn observe_nested(
        &mut self,
        json: &str,
        conventions: &Conventions,
        depth: usize,
    ) -> Result<()> {
        if matches!(self, Self::Nothing) {
            *self = if json.starts_with('{') {
                Self::Struct(Inference::default())
            } else {
                Self::List(Box::default())
            };
        }
        match self {
            Self::Struct(fields) if json.starts_with('{') => {
                let JsonObject(object) =
                    serde_json::from_str(json).context("an object cannot be stored")?;
                if object.len().max(fields.seen.len()) > MAX_COLUMNS {
                    bail!(
                        "the number of keys of an object is over the limit of {MAX_COLUMNS}; declare it as a map or variant with --schema"
                    );
                }
                let mut names = HashMap::new();
                for name in object.keys() {
                    if let Some(other) = names.insert(name.to_lowercase(), name) {
                        bail!(
                            "an object has the keys `{other}` and `{name}`, which a struct cannot tell apart; declare its column as a map or variant with --schema"
                        );
                    }
                }
                object.iter().try_for_each(|(name, value)| {
                    fields.entry(name).observe(&Cell::json(value), conventions, depth)
                })?;
            }
            Self::List(element)
                if let Ok(values) = serde_json::from_str::<Vec<&RawValue>>(json) =>
            {
                values.iter().try_for_each(|value| {
                    element.observe(&Cell::json(value), conventions, depth)
                })?;
            }
            _ => *self = Self::Text,
        }
        Ok(())
    }

    /// JSON has quotes for codes, so whatever it writes as a number is one.
    fn observe_json_scalar(&mut self, json: &str) {
        static PLAIN: LazyLock<Conventions> = LazyLock::new(Conventions::default);
        self.observe_scalar(json, &PLAIN);
        if let Self::Number(numbers) = self {
            numbers.has_sure_float = true;
        }
    }

    fn observe_scalar(&mut self, text: &str, conventions: &Conventions) {
        if !matches!(self, Self::Nothing) {
            if !self.take(text, conventions) {
                *self = Self::Text;
            }
            return;
        }
        let kinds = [
            Self::Number(Numbers::default()),
            Self::Boolean { is_sure: false, has: [false; 2] },
            Self::Time { has_clock: false, has_zone: false, doubt: None },
        ];
        *self = kinds
            .into_iter()
            .find_map(|mut kind| kind.take(text, conventions).then_some(kind))
            .unwrap_or(Self::Text);
    }

    /// Whether the text is of this kind.
    fn take(&mut self, text: &str, conventions: &Conventions) -> bool {
        match self {
            Self::Number(numbers) => numbers.take(text, conventions),
            Self::Boolean { is_sure, has } => {
                text::boolean(text).filter(|_| !text.starts_with(['0', '1'])).is_some_and(|value| {
                    (*is_sure, has[usize::from(value)]) = (*is_sure || text.len() > 3, true);
                    true
                })
            }
            Self::Time { has_clock, has_zone, doubt } => {
                readable(conventions.timestamp(text), doubt).is_some_and(|time| {
                    (*has_clock, *has_zone) = (
                        *has_clock || text.contains(':'),
                        *has_zone || time.is_some_and(|(_, zone)| zone.is_some()),
                    );
                    true
                })
            }
            _ => false,
        }
    }

    fn field(&self, name: &str) -> Result<Field> {
        let data_type = match self {
            Self::Declared(field) => return Ok(field.clone()),
            Self::Number(Numbers { doubt: Some(doubt), .. })
            | Self::Time { doubt: Some(doubt), .. } => bail!("column `{name}`: {doubt}"),
            Self::Number(numbers) => numbers.data_type(),
            Self::Boolean { is_sure: true, .. } | Self::Boolean { has: [true, true], .. } => {
                DataType::Boolean
            }
            Self::Time { has_clock: false, .. } => DataType::Date32,
            Self::Time { has_zone, .. } => timestamp(*has_zone),
            Self::Struct(fields) if !fields.seen.is_empty() && !fields.seen.contains_key("") => {
                DataType::Struct(fields.fields()?.into())
            }
            Self::List(element) => list_of(element.field(name)?),
            Self::Nothing | Self::Text | Self::Boolean { .. } | Self::Struct(_) => DataType::Utf8,
        };
        Ok(Field::new(name, data_type, true))
    }
}

/// `Some(None)` for a value with two readings, which is noted in `doubt`.
fn readable<T>(reading: Reading<T>, doubt: &mut Option<String>) -> Option<Option<T>> {
    match reading {
        Ok(value) => Some(Some(value)),
        Err(Unreadable::Ambiguous(message)) => Some(doubt.get_or_insert(message)).map(|_| None),
        Err(_) => None,
    }
}

impl Numbers {
    fn take(&mut self, text: &str, conventions: &Conventions) -> bool {
        if text::non_finite(text).is_some() {
            self.has_non_finite = true;
            return true;
        }
        // Postcodes, phone numbers and hexadecimal ids only look like numbers.
        let is_code =
            matches!(text.trim_start_matches('-').as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..]);
        let Some(number) =
            (!is_code).then(|| readable(conventions.number(text), &mut self.doubt)).flatten()
        else {
            return false;
        };
        self.has_finite = true;
        let Some(number) = number else { return true };
        let exponent = number.split_once(['e', 'E']).map(|(_, exponent)| exponent);
        let is_sure_float =
            number.contains('.') || exponent.is_some_and(|digits| digits.starts_with(['+', '-']));
        self.has_sure_float |= is_sure_float;
        self.has_bare_exponent |= exponent.is_some() && !is_sure_float;
        if number.len() <= 15 && number.parse::<i64>().is_ok() {
            self.whole_digits = self.whole_digits.max(number.len() as i32);
            return true;
        }
        let (exact, is_long) = (Exact::new(&number), number.parse::<i64>().is_ok());
        let is_exact_double =
            |double: f64| double.is_finite() && Exact::new(&format!("{double:e}")) == exact;
        let is_wide_integer = !number.contains(['.', 'e', 'E'])
            && !number.parse::<i64>().is_ok_and(|whole| whole.unsigned_abs() <= 1 << 53);
        self.needs_more_than_long |= !is_long;
        self.needs_more_than_double |=
            is_wide_integer || !number.parse().is_ok_and(is_exact_double);
        (self.whole_digits, self.scale) =
            (self.whole_digits.max(exact.width().0), self.scale.max(exact.width().1));
        true
    }

    fn data_type(&self) -> DataType {
        match self {
            Self { has_finite: false, .. }
            | Self { has_bare_exponent: true, has_sure_float: false, .. } => DataType::Utf8,
            Self { needs_more_than_long: false, has_non_finite: false, .. } => DataType::Int64,
            Self { needs_more_than_double: false, .. } => DataType::Float64,
            Self { has_non_finite: false, whole_digits, scale, .. }
                if whole_digits + scale <= 38 =>
            {
                DataType::Decimal128(38, *scale as i8)
            }
            _ => DataType::Utf8,
        }
    }
}
