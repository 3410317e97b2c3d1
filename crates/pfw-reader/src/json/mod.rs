//! The general parser: any record, through serde_json. Shapes are learned from it and tested against it.

mod repair;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

pub(crate) use repair::{MAX_REPAIRED_BYTES, nests_too_deep, repair};
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::fields::{Fields, Role, split_time, whole_number};

/// An object's members sorted by key, each value as the JSON text that the line has.
#[derive(Default)]
pub(crate) struct Members<'a>(pub Vec<(Cow<'a, str>, &'a str)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);
        struct Collect;
        impl<'de> Visitor<'de> for Collect {
            type Value = Members<'de>;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::with_capacity(12);
                while let Some((Name(key), value)) = map.next_entry::<Name, &RawValue>()? {
                    members.push((key, value.get()));
                }
                // Of repeated keys the last counts, as in other JSON readers.
                members.reverse();
                members.sort_by(|a, b| a.0.cmp(&b.0));
                members.dedup_by(|a, b| a.0 == b.0);
                Ok(Members(members))
            }
        }
        deserializer.deserialize_map(Collect)
    }
}

impl<'a> Members<'a> {
    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.0.iter().find(|(name, _)| name == key).map(|&(_, value)| value)
    }

    pub fn text(&self, key: &str) -> Option<Cow<'a, str>> {
        self.get(key).and_then(scalar_text)
    }

    pub fn int(&self, key: &str) -> Option<i64> {
        whole_number(self.text(key)?.as_bytes())
    }

    /// The members that belong in the `args` column.
    pub fn kept(&self) -> impl Iterator<Item = (&str, &'a str)> {
        let members = self.0.iter().map(|(key, value)| (&**key, *value));
        members.filter(|(key, _)| !Role::of_argument(key).is_some_and(Role::is_lifted))
    }
}

/// A string's content or a number's spelling.
fn scalar_text(json: &str) -> Option<Cow<'_, str>> {
    match json.as_bytes().first()? {
        b'"' if !json.contains('\\') => Some(Cow::Borrowed(&json[1..json.len() - 1])),
        // Only half a surrogate pair fails, and its escape is then the best name that there is.
        b'"' => Some(serde_json::from_str(json).map_or(Cow::Borrowed(&json[1..json.len() - 1]), Cow::Owned)),
        b'-' | b'0'..=b'9' => Some(Cow::Borrowed(json)),
        _ => None,
    }
}

/// A time as whole units and billionths of one.
pub(crate) fn exact_time(json: &str) -> Option<(i64, i64)> {
    split_time(scalar_text(json)?.as_bytes())
}

pub(crate) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Appends a value in the one spelling that `args` uses, so that spacing and key order make no difference.
pub(crate) fn write_value(json: &str, out: &mut String) {
    match json.as_bytes().first() {
        _ if !json.bytes().any(|byte| matches!(byte, b'{' | b'\\' | ..=b' ')) => out.push_str(json),
        Some(b'{') if let Ok(Members(members)) = serde_json::from_str(json) => {
            write_object(members.iter().map(|(key, value)| (&**key, *value)), out);
        }
        Some(b'[') if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json) => {
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                out.push_str(if index > 0 { "," } else { "" });
                write_value(item.get(), out);
            }
            out.push(']');
        }
        Some(b'"') if json.contains('\\') => out.push_str(&quoted(&scalar_text(json).unwrap_or_default())),
        _ => out.push_str(json),
    }
}

fn write_object<'a>(members: impl Iterator<Item = (&'a str, &'a str)>, out: &mut String) {
    out.push('{');
    for (index, (key, value)) in members.enumerate() {
        out.push_str(if index > 0 { "," } else { "" });
        if key.bytes().any(|byte| matches!(byte, b'"' | b'\\' | ..b' ')) {
            out.extend([&quoted(key), ":"]);
        } else {
            out.extend(["\"", key, "\":"]);
        }
        write_value(value, out);
    }
    out.push('}');
}

/// Changes some members of an `args` object.
pub(crate) fn edit_args(args: &str, edit: impl FnOnce(&mut BTreeMap<String, String>)) -> String {
    let Members(members) = serde_json::from_str(args).unwrap_or_default();
    let mut members = members.into_iter().map(|(key, value)| (key.into_owned(), value.to_owned())).collect();
    edit(&mut members);
    let mut out = String::new();
    write_object(members.iter().map(|(key, value)| (&**key, &**value)), &mut out);
    out
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Complete,
    Counter,
    Aggregate,
    Metadata,
    Unknown,
}

pub(crate) struct Record<'a> {
    pub top: Members<'a>,
    pub args: Members<'a>,
    pub name: Cow<'a, str>,
    pub cat: Cow<'a, str>,
    pub phase: Phase,
    /// The content of the scalars that have a role, and each role's place among them.
    contents: Vec<Cow<'a, str>>,
    places: [u8; Role::COUNT],
}

impl<'a> Record<'a> {
    /// The record at the start of `text`, and its length.
    pub fn parse(text: &'a [u8]) -> Option<(Self, usize)> {
        let mut values = serde_json::Deserializer::from_slice(text).into_iter::<Members>();
        let top = values.next()?.ok()?;
        let args: Members = match top.get("args") {
            None | Some("null") => Members::default(),
            Some(args) => serde_json::from_str(args).ok()?,
        };
        let phase = match top.text("ph")?.trim_end_matches(".0") {
            "X" | "1" => Phase::Complete,
            "C" if args.get("dft_cnt").is_some() => Phase::Aggregate,
            "C" | "2" => Phase::Counter,
            "3" => Phase::Aggregate,
            "M" | "4" => Phase::Metadata,
            _ => Phase::Unknown,
        };
        let (mut contents, mut places) = (Vec::with_capacity(12), [u8::MAX; Role::COUNT]);
        let top_roles = top.0.iter().map(|(key, json)| (Role::of_top_level(key), *json));
        for (role, json) in top_roles.chain(args.0.iter().map(|(key, json)| (Role::of_argument(key), *json))) {
            if let Some(role) = role
                && let Some(content) = scalar_text(json)
            {
                places[role as usize] = contents.len() as u8;
                contents.push(content);
            }
        }
        let (name, cat) = (top.text("name")?, top.text("cat").unwrap_or_default());
        Some((Self { top, args, name, cat, phase, contents, places }, values.byte_offset()))
    }
}

impl Fields for Record<'_> {
    fn text(&self, role: Role) -> Option<&[u8]> {
        self.contents.get(usize::from(self.places[role as usize])).map(|content| content.as_bytes())
    }

    fn arguments(&self) -> impl Iterator<Item = &[u8]> {
        self.args.kept().map(|(_, json)| json.as_bytes())
    }

    fn write_args(&self, out: &mut String) {
        write_object(self.args.kept(), out);
    }
}
