//! The `.pgpass` file. Each line is `host:port:database:user:password`, where `*` matches anything and a
//! backslash stands before a colon or a backslash that is part of a field. The first match counts.

use std::path::Path;

use super::address::Address;

/// As in `psql`, a file that is missing, or that others may read, gives no password.
pub fn find(path: &Path, address: &Address) -> Option<String> {
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&path.metadata().ok()?) & 0o077 != 0 {
        return None;
    }
    let text = std::fs::read_to_string(path).ok()?;
    let host = if address.is_unix_socket() { "localhost" } else { &address.host };
    let find_for =
        |host| find_in(&text, [host, &address.port.to_string(), &address.database, &address.user]);
    find_for(&address.host).or_else(|| find_for(host))
}

fn find_in(text: &str, wanted: [&str; 4]) -> Option<String> {
    let lines = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#'));
    lines.map(fields_of).find_map(|fields| {
        let is_match =
            fields.iter().zip(wanted).all(|(field, value)| field == "*" || field == value);
        fields.into_iter().nth(wanted.len()).filter(|_| is_match)
    })
}

fn fields_of(line: &str) -> Vec<String> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_line_that_matches_has_the_password() {
        let cases = [
            ("h:1:d:u:p", Some("p")),
            ("#h:1:d:u:no\r\nh:2:d:u:no\r\n*:*:*:u:p\r\n*:*:*:*:no", Some("p")),
            (r"h:1:d:u:a\:b\\", Some(r"a:b\")),
            ("\u{feff}h:1:d:u:p", Some("p")),
            ("h:1:d:u", None),
            ("", None),
        ];
        for (text, expected) in cases {
            assert_eq!(find_in(text, ["h", "1", "d", "u"]).as_deref(), expected, "{text}");
        }
    }
}
