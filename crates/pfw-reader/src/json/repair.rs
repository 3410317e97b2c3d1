//! Makes JSON of what DFTracer really writes: strings that are not escaped, a comma before `}`, and `nan`.

use dft_model::escape_invalid_utf8;

use crate::MAX_DEPTH;

/// Longer records are not repaired, which keeps a long damaged line from costing quadratic time.
pub(crate) const MAX_REPAIRED_BYTES: usize = 1 << 20;

/// The object at the start of `text` as JSON, and how much of `text` it spans.
pub(crate) fn repair(text: &[u8]) -> Option<(String, usize)> {
    let text = &text[..text.len().min(MAX_REPAIRED_BYTES)];
    let mut json = Vec::new();
    let mut open = Vec::new();
    let mut at = 0;
    loop {
        let byte = *text.get(at)?;
        at += 1;
        match byte {
            b'{' | b'[' => open.push(byte),
            b'}' | b']' => drop(open.pop()),
            // A blank in its place leaves every value where it was, so that the line's shape can be learned.
            b',' if text[at..].trim_ascii_start().starts_with(b"}") => {
                json.push(b' ');
                continue;
            }
            b'"' => {
                let in_object_value = open.last() == Some(&b'{') && json.trim_ascii_end().ends_with(b":");
                at += repair_string(&text[at..], in_object_value, &mut json)?;
                continue;
            }
            b'-' | b'n' | b'N' | b'i' | b'I' if let Some(word) = not_finite(&text[at - 1..]) => {
                json.extend([b"\"", word, b"\""].concat());
                at += word.len() - 1;
                continue;
            }
            _ => {}
        }
        json.push(byte);
        if open.is_empty() {
            return Some((escape_invalid_utf8(&json, r"\\x").into_owned(), at));
        }
    }
}

/// The word that starts `text`, if it is one that C or Python print for a number that JSON lacks.
fn not_finite(text: &[u8]) -> Option<&[u8]> {
    let words = ["nan", "-nan", "NaN", "inf", "-inf", "Infinity", "-Infinity"];
    words.map(str::as_bytes).into_iter().find(|word| text.starts_with(word))
}

/// Appends the string whose content starts `text`, and returns its length with the closing quote.
fn repair_string(text: &[u8], may_hold_quotes: bool, json: &mut Vec<u8>) -> Option<usize> {
    json.push(b'"');
    let mut at = 0;
    loop {
        let byte = *text.get(at)?;
        at += 1;
        let rest = &text[at..];
        match byte {
            b'"' if !may_hold_quotes || ends_value(rest) => {
                json.push(b'"');
                return Some(at);
            }
            b'"' => json.extend(br#"\""#),
            // The next record, glued to one that was cut off.
            b'{' if rest.starts_with(b"\"") && !ends_value(&rest[1..]) => return None,
            b'\\' if is_escape(rest) => {
                json.extend([byte, rest[0]]);
                at += 1;
            }
            b'\\' => json.extend(br"\\"),
            // Line ends may have been converted since the name was written.
            b'\r' if rest.starts_with(b"\n") => {}
            0 => return None,
            1..b' ' => json.extend(format!(r"\u{byte:04x}").bytes()),
            _ => json.push(byte),
        }
    }
}

fn ends_value(after_quote: &[u8]) -> bool {
    match after_quote.trim_ascii_start() {
        [b'}', ..] => true,
        [b',', next @ ..] => matches!(next.trim_ascii_start(), [b'"' | b'}', ..]),
        _ => false,
    }
}

fn is_escape(after_backslash: &[u8]) -> bool {
    match after_backslash {
        [b'"', next @ ..] => !ends_value(next),
        [b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => true,
        [b'u', next @ ..] => next.get(..4).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit)),
        _ => false,
    }
}

/// Whether the value at the start of `text` nests deeper than the limit.
pub(crate) fn nests_too_deep(text: &[u8]) -> bool {
    if text.len() <= MAX_DEPTH || memchr::memchr2_iter(b'{', b'[', text).nth(MAX_DEPTH).is_none() {
        return false;
    }
    let (mut depth, mut in_string) = (0, false);
    let mut bytes = text.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' if in_string => drop(bytes.next()),
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth -= 1,
            _ => {}
        }
        if depth == 0 || depth > MAX_DEPTH {
            break;
        }
    }
    depth > MAX_DEPTH
}
