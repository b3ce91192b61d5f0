//! An array as PostgreSQL prints it, such as `{1,NULL,"a \"b\""}`.
//!
//! An element is in quotes if it is empty, is the word NULL, or has a space or a character with a
//! meaning here. Within quotes, a backslash stands before each quote and backslash.

use super::{MALFORMED_VALUE, Refusal};

const NOT_A_LIST: Refusal = "is an array that has several dimensions or does not start at index 1, which a list cannot hold";

/// Calls `element` with the text of each element, or with `None` for a null.
pub fn for_each_element(
    text: &[u8],
    delimiter: u8,
    mut element: impl FnMut(Option<&[u8]>) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    let mut rest = match text {
        b"{}" => return Ok(()),
        [b'[', ..] | [b'{', b'{', ..] => return Err(NOT_A_LIST),
        [b'{', inner @ .., b'}'] => inner,
        _ => return Err(MALFORMED_VALUE),
    };

    let mut unquoted = Vec::new();
    loop {
        if let [b'"', quoted @ ..] = rest {
            rest = unquote(quoted, &mut unquoted)?;
            element(Some(&unquoted))?;
        } else {
            let length = rest.iter().position(|&byte| byte == delimiter).unwrap_or(rest.len());
            let (bare, after) = rest.split_at(length);
            rest = after;
            element((bare != b"NULL").then_some(bare))?;
        }

        rest = match rest {
            [] => return Ok(()),
            [next, after @ ..] if *next == delimiter => after,
            _ => return Err(MALFORMED_VALUE),
        };
    }
}

/// Sets `unquoted` to the text before the closing quote, and returns what follows that.
fn unquote<'a>(mut rest: &'a [u8], unquoted: &mut Vec<u8>) -> Result<&'a [u8], Refusal> {
    unquoted.clear();
    loop {
        match rest {
            [b'"', after @ ..] => return Ok(after),
            [b'\\', byte, after @ ..] | [byte, after @ ..] => {
                unquoted.push(*byte);
                rest = after;
            }
            [] => return Err(MALFORMED_VALUE),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn elements_are_split_and_unquoted() {
        let cases = [
            ("{}", b',', Ok(vec![])),
            ("{1,NULL,é}", b',', Ok(vec![Some("1"), None, Some("é")])),
            (r#"{"","NULL","a,\"b\\"}"#, b',', Ok(vec![Some(""), Some("NULL"), Some(r#"a,"b\"#)])),
            ("{(1,1),(0,0);NULL}", b';', Ok(vec![Some("(1,1),(0,0)"), None])),
            ("{{1},{2}}", b',', Err(NOT_A_LIST)),
            ("[0:1]={1,2}", b',', Err(NOT_A_LIST)),
            (r#"{"a}"#, b',', Err(MALFORMED_VALUE)),
            (r#"{"a"b}"#, b',', Err(MALFORMED_VALUE)),
            ("{", b',', Err(MALFORMED_VALUE)),
        ];
        for (text, delimiter, expected) in cases {
            let mut found = Vec::new();
            let outcome = for_each_element(text.as_bytes(), delimiter, |element| {
                found.push(element.map(|bytes| String::from_utf8(bytes.to_vec()).unwrap()));
                Ok(())
            });
            let found: Vec<_> = found.iter().map(Option::as_deref).collect();
            assert_eq!(outcome.map(|()| found), expected, "{text}");
        }
    }
}
