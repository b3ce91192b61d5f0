//! Schemas as people type them: `id long not null, tags array<string>`.
//!
//! Keywords and the names of types may be in any case. The grammar is:
//!
//! ```text
//! fields = field { "," field }
//! field  = name [ ":" ] type [ "not" "null" ]
//! type   = "struct" "<" fields ">"
//!        | "map" "<" type "," type ">"
//!        | ( "array" | "list" ) "<" type ">"
//!        | ( "decimal" | "numeric" ) "(" precision [ "," scale ] ")"
//!        | name
//! ```

use arrow::datatypes::{DataType, Field, Fields, Schema};

use super::type_names::named_type;
use super::{canonical_fields, list_of, map_of};
use crate::base::error::invalid_definition;
use crate::base::limits::{self, MAX_NESTING};
use crate::base::{Error, Result};

/// The most characters of the unparsed text that an error quotes.
const MAX_QUOTED_CHARS: usize = 24;

const NO_SUCH_TYPE: &str = "there is no such type; use boolean, byte, short, integer, long, float, \
    double, decimal(p,s) with p up to 38, string, binary, date, timestamp, timestamp_ntz, variant, \
    array<T>, map<K,V> or struct<name T>";

/// Parses columns such as `id long not null, price decimal(9,2), tags map<string, string>`.
///
/// The types are Delta's: `boolean`, `byte`, `short`, `integer`, `long`, `float`, `double`,
/// `decimal(p,s)`, `string`, `binary`, `date`, `timestamp`, `timestamp_ntz`, `variant`,
/// `array<T>`, `map<K, V>` and `struct<name T, ...>`. SQL's `int`, `bigint`, `text` and the like
/// work too. Put a name with spaces in backticks or double quotes. A column is nullable unless it
/// is declared `not null`.
///
/// # Errors
/// [`Error::InvalidDefinition`] if the text does not parse, names an unknown type, or has two
/// columns whose names differ at most in case. [`Error::LimitExceeded`] if a type is nested too
/// deeply.
pub fn parse_schema(text: &str) -> Result<Schema> {
    let mut parser = Parser { rest: text };
    let fields = parser.fields(0)?;
    parser.expect_end()?;
    Ok(Schema::new(canonical_fields(&fields)?))
}

/// Parses one type, as a nameless field.
pub fn parse_type(text: &str) -> Result<Field> {
    let mut parser = Parser { rest: text };
    let field = parser.field_type(0)?;
    parser.expect_end()?;
    Ok(field)
}

/// A recursive-descent parser. Each `depth` counts the types around the one being read.
struct Parser<'a> {
    /// The text that is not yet parsed.
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn fields(&mut self, depth: usize) -> Result<Fields> {
        let mut fields = vec![self.field(depth)?];
        while self.eat(",") {
            fields.push(self.field(depth)?);
        }
        Ok(fields.into())
    }

    fn field(&mut self, depth: usize) -> Result<Field> {
        let name = self.name()?;
        // Spark writes a colon here, as in `struct<name: type>`.
        self.eat(":");
        let field = self.field_type(depth)?;

        let is_required = self.eat("not");
        if is_required {
            self.expect("null")?;
        }
        Ok(field.with_name(name).with_nullable(!is_required))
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
                let value = self.field_type(depth + 1)?;
                map_of(key, value)
            }
            _ => list_of(self.field_type(depth + 1)?),
        };
        self.expect(">")?;
        Ok(Field::new("", data_type, true))
    }

    /// The type without children that starts with `word`, which is already read.
    fn scalar(&mut self, word: &str) -> Result<Field> {
        let delta_name = match word {
            "decimal" | "numeric" => &self.decimal_name()?,
            "bool" => "boolean",
            "tinyint" => "byte",
            "smallint" => "short",
            "int" => "integer",
            "bigint" => "long",
            "real" => "float",
            "text" | "varchar" => "string",
            other => other,
        };
        named_type(delta_name).ok_or_else(|| invalid_definition(delta_name, NO_SUCH_TYPE))
    }

    /// Reads `(precision, scale)`, and gives Delta's name for that decimal.
    fn decimal_name(&mut self) -> Result<String> {
        self.expect("(")?;
        let precision = self.name()?;
        let scale = if self.eat(",") { self.name()? } else { "0" };
        self.expect(")")?;
        Ok(format!("decimal({precision},{scale})"))
    }

    /// Reads a quoted name, or a run of letters, digits and underscores.
    fn name(&mut self) -> Result<&'a str> {
        let text = self.rest.trim_start();
        let (name, rest) = split_quoted(text).unwrap_or_else(|| split_word(text));
        if name.is_empty() {
            return Err(self.unexpected("a name and a type, as in `id long`"));
        }
        self.rest = rest;
        Ok(name)
    }

    /// Consumes `token` if it comes next, in any case, and says whether it did.
    fn eat(&mut self, token: &str) -> bool {
        match self.rest.trim_start().split_at_checked(token.len()) {
            Some((start, rest)) if start.eq_ignore_ascii_case(token) => {
                self.rest = rest;
                true
            }
            _ => false,
        }
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if !self.eat(token) {
            return Err(self.unexpected(&format!("`{token}`")));
        }
        Ok(())
    }

    fn expect_end(&self) -> Result<()> {
        if !self.rest.trim().is_empty() {
            return Err(self.unexpected("a comma or the end"));
        }
        Ok(())
    }

    fn unexpected(&self, wanted: &str) -> Error {
        let next: String = self.rest.trim().chars().take(MAX_QUOTED_CHARS).collect();
        let found = if next.is_empty() { "the end".to_owned() } else { format!("`{next}`") };
        invalid_definition("schema", format!("expected {wanted}, but found {found}"))
    }
}

/// What lies between a leading pair of backticks or double quotes, and the text after them.
fn split_quoted(text: &str) -> Option<(&str, &str)> {
    ['`', '"'].into_iter().find_map(|quote| text.strip_prefix(quote)?.split_once(quote))
}

/// The leading letters, digits and underscores, and the text after them.
fn split_word(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_alphanumeric() && c != '_');
    text.split_at(end.unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::type_name;

    #[test]
    fn each_way_to_write_a_type_gives_the_delta_type() {
        let cases = [
            ("bool", "boolean"),
            ("tinyint", "byte"),
            ("smallint", "short"),
            ("INT", "integer"),
            (" bigint ", "long"),
            ("real", "float"),
            ("varchar", "string"),
            ("timestamp", "timestamp"),
            ("timestamp_ntz", "timestamp_ntz"),
            ("variant", "variant"),
            ("decimal( 9 , 2 )", "decimal(9,2)"),
            ("numeric(38)", "decimal(38,0)"),
            ("list<text>", "array<string>"),
            ("map<string,array<int>>", "map<string, array<integer>>"),
            ("struct<a: int, b variant>", "struct<a integer, b variant>"),
        ];
        for (text, expected) in cases {
            assert_eq!(type_name(&parse_type(text).unwrap()), expected, "{text}");
        }
    }

    #[test]
    fn a_column_keeps_its_name_and_is_nullable_by_default() {
        let cases = [
            ("Id long", "Id", true),
            ("id long NOT NULL", "id", false),
            ("`unit price` long", "unit price", true),
            ("\"a,b\": long not null", "a,b", false),
            ("größe long", "größe", true),
        ];
        for (text, name, is_nullable) in cases {
            let expected = Schema::new(vec![Field::new(name, DataType::Int64, is_nullable)]);
            assert_eq!(parse_schema(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn an_error_says_what_was_expected() {
        let levels = MAX_NESTING + 1;
        let too_deep = format!("a {}long{}", "array<".repeat(levels), ">".repeat(levels));
        let cases = [
            ("", "expected a name and a type, as in `id long`, but found the end"),
            ("id", "expected a name and a type, as in `id long`, but found the end"),
            ("id long,", "expected a name and a type, as in `id long`, but found the end"),
            ("id long x int", "expected a comma or the end, but found `x int`"),
            ("id long not", "expected `null`, but found the end"),
            ("a array<long", "expected `>`, but found the end"),
            ("a map<long>", "expected `,`, but found `>`"),
            ("a decimal", "expected `(`, but found the end"),
            ("a decimal(39,0)", "invalid `decimal(39,0)`: there is no such type"),
            ("a decimal(2,3)", "invalid `decimal(2,3)`: there is no such type"),
            ("a uuid", "invalid `uuid`: there is no such type"),
            ("id long, ID long", "invalid `ID`: two columns have this name"),
            (too_deep.as_str(), "the nesting of a column is over the limit"),
        ];
        for (text, expected) in cases {
            let message = parse_schema(text).unwrap_err().to_string();
            assert!(message.contains(expected), "{text}: {message}");
        }
    }
}
