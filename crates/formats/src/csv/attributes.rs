//! Pipit's `Attributes`: a dictionary as Python prints it, or a JSON object.

use serde_json::{Value, json};

/// Text that is neither is kept as it is, under `unparsed`.
pub fn parse(cell: &str) -> Value {
    if matches!(cell, "" | "None" | "nan" | "NaN") {
        return json!({});
    }
    let value = cell.parse().ok().or_else(|| python_to_json(cell)?.parse().ok());
    value.filter(Value::is_object).unwrap_or_else(|| json!({ "unparsed": cell }))
}

fn python_to_json(text: &str) -> Option<String> {
    let (mut json, mut word) = (String::new(), String::new());
    // For each open parenthesis: whether it began a tuple, and not a wrapper such as `np.int64(5)`.
    let mut tuples = Vec::new();
    let mut chars = text.chars();
    while let Some(char) = chars.next() {
        if char.is_alphanumeric() || matches!(char, '_' | '.' | '-' | '+') {
            word.push(char);
            continue;
        }
        match (&*word, char) {
            (word, '(') => tuples.push(word.is_empty()),
            ("None" | "nan" | "inf" | "-inf", _) => json.push_str("null"),
            ("True" | "False", _) => json.push_str(&word.to_lowercase()),
            _ => json.push_str(&word),
        }
        word.clear();
        match char {
            '\'' | '"' => json.push_str(&Value::from(string(&mut chars, char)?).to_string()),
            '(' if tuples.last() == Some(&true) => json.push('['),
            ')' if tuples.pop()? => {
                json.truncate(json.trim_end_matches(',').len());
                json.push(']');
            }
            '(' | ')' => {}
            _ => json.push(char),
        }
    }
    Some(json)
}

/// The rest of a string, up to its closing quote.
fn string(chars: &mut std::str::Chars, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        match chars.next()? {
            '\\' => match chars.next()? {
                'n' => text.push('\n'),
                't' => text.push('\t'),
                literal @ ('\\' | '\'' | '"') => text.push(literal),
                other => text.extend(['\\', other]),
            },
            char if char == quote => return Some(text),
            char => text.push(char),
        }
    }
}
