//! Schemas as people type them: `id long not null, tags array<string>`.

use arrow::datatypes::{DataType, Field, Fields, Schema};

use super::{canonical_fields, list_of, map_of, named_type};
use crate::base::error::invalid_definition;
use crate::base::limits::{self, MAX_NESTING};
use crate::base::{Error, Result};

/// Parses columns such as `id long not null, price decimal(9,2), tags map<string, string>`.
///
/// The types are Delta's: `boolean`, `byte`, `short`, `integer`, `long`, `float`, `double`,
/// `decimal(p,s)`, `string`, `binary`, `date`, `timestamp`, `timestamp_ntz`, `variant`,
/// `array<T>`, `map<K, V>` and `struct<name T, ...>`. SQL's `int`, `bigint`, `text` and the like
/// work too. Put a name with spaces in backticks or double quotes.
pub fn parse_schema(text: &str) -> Result<Schema> {
    let mut parser = Parser(text);
    let fields = parser.fields(0)?;
    parser.end()?;
    Ok(Schema::new(canonical_fields(&fields)?))
}

/// Parses one type, as a nameless field.
pub fn parse_type(text: &str) -> Result<Field> {
    let mut parser = Parser(text);
    let field = parser.field_type(0)?;
    parser.end().map(|()| field)
}

struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn fields(&mut self, depth: usize) -> Result<Fields> {
        let mut fields = Vec::new();
        loop {
            let name = self.name()?;
            self.eat(":");
            let field = self.field_type(depth)?.with_name(name);
            let is_required = self.eat("not");
            if is_required {
                self.expect("null")?;
            }
            fields.push(field.with_nullable(!is_required));
            if !self.eat(",") {
                return Ok(fields.into());
            }
        }
    }

    fn field_type(&mut self, depth: usize) -> Result<Field> {
        limits::check("the nesting of a column", depth, MAX_NESTING)?;
        let word = self.name()?.to_lowercase();
        if !matches!(word.as_str(), "array" | "list" | "map" | "struct") {
            return self.scalar(&word);
        }
        self.expect("<")?;
        let data_type = match word.as_str() {
            "struct" => DataType::Struct(self.fields(depth + 1)?),
            "map" => {
                let key = self.field_type(depth + 1)?;
                self.expect(",")?;
                map_of(key, self.field_type(depth + 1)?)
            }
            _ => list_of(self.field_type(depth + 1)?),
        };
        self.expect(">")?;
        Ok(Field::new("", data_type, true))
    }

    fn scalar(&mut self, word: &str) -> Result<Field> {
        let name = match word {
            "decimal" | "numeric" => {
                self.expect("(")?;
                let precision = self.name()?;
                let scale = if self.eat(",") { self.name()? } else { "0" };
                self.expect(")")?;
                &format!("decimal({precision},{scale})")
            }
            "bool" => "boolean",
            "tinyint" => "byte",
            "smallint" => "short",
            "int" => "integer",
            "bigint" => "long",
            "real" => "float",
            "text" | "varchar" => "string",
            other => other,
        };
        let known = "use boolean, byte, short, integer, long, float, double, decimal(p,s) with p up to 38, string, binary, date, timestamp, timestamp_ntz, variant, array<T>, map<K,V> or struct<name T>";
        named_type(name)
            .ok_or_else(|| invalid_definition(name, format!("there is no such type; {known}")))
    }

    fn name(&mut self) -> Result<&'a str> {
        self.0 = self.0.trim_start();
        let quoted =
            ['`', '"'].into_iter().find_map(|quote| self.0.strip_prefix(quote)?.split_once(quote));
        let plain = || {
            self.0.split_at(
                self.0.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(self.0.len()),
            )
        };
        let (name, rest) = quoted.unwrap_or_else(plain);
        if name.is_empty() {
            return Err(self.unexpected("a name and a type, as in `id long`"));
        }
        self.0 = rest;
        Ok(name)
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self
            .0
            .trim_start()
            .split_at_checked(token.len())
            .filter(|(start, _)| start.eq_ignore_ascii_case(token));
        found.inspect(|(_, rest)| self.0 = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.unexpected(&format!("`{token}`"))) }
    }

    fn end(&self) -> Result<()> {
        if self.0.trim().is_empty() { Ok(()) } else { Err(self.unexpected("a comma or the end")) }
    }

    fn unexpected(&self, wanted: &str) -> Error {
        let found: String = self.0.trim().chars().take(24).collect();
        let found = if found.is_empty() { "the end".into() } else { format!("`{found}`") };
        invalid_definition("schema", format!("expected {wanted}, but found {found}"))
    }
}
