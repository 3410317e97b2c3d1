//! Any record as a name and JSON arguments, for those who want every record.

use std::sync::LazyLock;

use dft_model::{Instant, InstantRole, Map, Text};

use super::encoding::Value;
use super::local::table;
use super::location::LocationReader;
use crate::cursor::Cursor;

pub struct Shape {
    name: Text,
    /// Each field's name, encoding and mapping table.
    fields: Vec<(&'static str, &'static str, Option<u8>)>,
}

static SHAPES: LazyLock<Map<u8, Shape>> = LazyLock::new(|| {
    let shape = |line: &'static str| {
        let mut words = line.split(' ');
        let (id, name) = (words.next()?.parse().ok()?, words.next()?.into());
        let fields = words.map(|field| {
            let mut parts = field.split(':');
            Some((parts.next()?, parts.next()?, parts.next().and_then(|table| table.parse().ok())))
        });
        Some((id, Shape { name, fields: fields.collect::<Option<_>>()? }))
    };
    include_str!("records.txt").lines().filter_map(shape).collect()
});

impl LocationReader<'_> {
    pub fn add_instant(&mut self, id: u8, fields: Cursor, attributes: Cursor) {
        if let Some(shape) = SHAPES.get(&id) {
            let (name, args) = (shape.name.clone(), self.arguments(Some((shape, fields)), attributes));
            let instant = Instant { thread: 0, time_ns: self.now, role: InstantRole::Point, name, args };
            self.data.recording.instants.push(instant);
        }
    }

    /// A record's fields, if given, and its attributes, as a JSON object.
    pub fn arguments(&self, record: Option<(&Shape, Cursor)>, attributes: Cursor) -> String {
        let fields = record.into_iter().flat_map(|(shape, mut fields)| {
            shape.fields.iter().map_while(move |&(name, encoding, mapping)| {
                let value = match (encoding, mapping) {
                    ("u8", _) => Value::Unsigned(fields.u8()?.into()),
                    ("u64", _) => Value::Signed(self.local.nanoseconds(fields.u64()?)),
                    ("ci64", _) => Value::Signed(fields.c64()? as i64),
                    (_, Some(table::STRING)) => Value::String(fields.c32()?),
                    (_, Some(mapping)) => Value::Unsigned(self.local.global(mapping, fields.c32()?).into()),
                    _ => Value::Unsigned(fields.c64()?),
                };
                Some((name, value))
            })
        });
        let entries = fields.chain(self.attributes(attributes)).map(|(name, value)| {
            let value: serde_json::Value = match value {
                Value::Unsigned(value) => Some(value).filter(|&value| value != u64::MAX).into(),
                Value::Signed(value) => value.into(),
                Value::Float(value) => value.into(),
                Value::String(id) => self.string(id).into(),
            };
            (name, value)
        });
        let mut text = Vec::with_capacity(96);
        serde::Serializer::collect_map(&mut serde_json::Serializer::new(&mut text), entries).expect("keys are text");
        String::from_utf8(text).expect("JSON is UTF-8")
    }
}
