//! Keeps names from driving the terminal.

use std::borrow::Cow;
use std::io::{self, IsTerminal};

use dft_report::is_unprintable;

/// Text with its control characters escaped.
pub fn printable(text: &str) -> Cow<'_, str> {
    replace_unprintable(text, |character| character.escape_default().to_string())
}

/// JSON of the same value, without the control characters that JSON allows in a string.
pub(super) fn printable_json(json: &str) -> Cow<'_, str> {
    replace_unprintable(json, |character| match character {
        '\n' => "\n".into(),
        _ => format!("\\u{:04x}", u32::from(character)),
    })
}

fn replace_unprintable(text: &str, escape: fn(char) -> String) -> Cow<'_, str> {
    let is_plain_ascii = text.bytes().fold(true, |all, byte| all & matches!(byte, b' '..=b'~'));
    if is_plain_ascii || !text.contains(is_unprintable) {
        return text.into();
    }
    text.chars().map(|character| if is_unprintable(character) { escape(character) } else { character.into() }).collect()
}

/// CSV for a file or another program must hold each name as it is.
pub(super) fn is_watched() -> bool {
    io::stdout().is_terminal()
}
