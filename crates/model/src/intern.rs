//! Dictionaries that turn repeated values into small ids.

use std::borrow::Cow;
use std::fmt::Write;
use std::hash::{BuildHasher, Hash};

use hashbrown::{DefaultHashBuilder, HashTable};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Map, TextColumn};

/// Distinct values, numbered in order of first appearance. Dereferences to the slice of them.
#[derive(Clone, Debug)]
pub struct Interner<T> {
    values: Vec<T>,
    ids: Map<T, u32>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: Vec::new(), ids: Map::default() }
    }
}

impl<T: Clone + Eq + Hash> Interner<T> {
    pub fn intern(&mut self, value: &T) -> u32 {
        if let Some(&id) = self.ids.get(value) {
            return id;
        }
        let id = self.values.len() as u32;
        self.ids.insert(value.clone(), id);
        self.values.push(value.clone());
        id
    }
}

impl<T> std::ops::Deref for Interner<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.values
    }
}

impl<T: Serialize> Serialize for Interner<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.values.serialize(serializer)
    }
}

impl<'de, T: Clone + Eq + Hash + Deserialize<'de>> Deserialize<'de> for Interner<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = Vec::<T>::deserialize(deserializer)?;
        Ok(Self { ids: values.iter().cloned().zip(0..).collect(), values })
    }
}

/// Distinct strings in one buffer, for dictionaries that can hold millions of entries.
#[derive(Clone, Debug, Default)]
pub struct Strings {
    text: TextColumn,
    /// Each id beside its hash, so that neither growing nor a miss touches the text.
    ids: HashTable<(u32, u32)>,
    hasher: DefaultHashBuilder,
}

fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Strings {
    /// The ids of values that are here already; rarely None even so, where two hashes collide.
    ///
    /// Each step is a loop of its own, so that the cache misses of a large dictionary overlap.
    pub fn find_all(&self, values: &TextColumn) -> Vec<Option<u32>> {
        let hashes: Vec<u32> = values.iter().map(|value| self.hasher.hash_one(value) as u32).collect();
        let candidate = |&hash: &u32| self.ids.find(spread(hash), |&(_, other)| other == hash).map(|&(id, _)| id);
        let mut ids: Vec<Option<u32>> = hashes.iter().map(candidate).collect();
        let texts: Vec<Option<&[u8]>> = ids.iter().map(|id| id.map(|id| self.text.bytes(id as usize))).collect();
        for ((id, text), value) in ids.iter_mut().zip(texts).zip(values.iter()) {
            *id = id.filter(|_| text == Some(value.as_bytes()));
        }
        ids
    }

    pub fn intern(&mut self, value: &str) -> u32 {
        let hash = self.hasher.hash_one(value) as u32;
        let same = |&(id, other): &(u32, u32)| other == hash && self.text.get(id as usize) == value;
        if let Some(&(id, _)) = self.ids.find(spread(hash), same) {
            return id;
        }
        let id = self.text.len() as u32;
        self.text.push(value);
        self.ids.insert_unique(spread(hash), (id, hash), |&(_, hash)| spread(hash));
        id
    }

    pub fn get(&self, id: u32) -> &str {
        self.text.get(id as usize)
    }

    pub fn len(&self) -> usize {
        self.text.len()
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        self.text.iter()
    }
}

impl Serialize for Strings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for Strings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = Vec::<&str>::deserialize(deserializer)?;
        let mut strings = Self { ids: HashTable::with_capacity(values.len()), ..Self::default() };
        values.into_iter().for_each(|value| _ = strings.intern(value));
        Ok(strings)
    }
}

/// Spells bytes that are not UTF-8 as `prefix` and two hex digits, so that names differing only there stay distinct.
pub fn escape_invalid_utf8<'a>(bytes: &'a [u8], prefix: &str) -> Cow<'a, str> {
    if let Ok(text) = std::str::from_utf8(bytes) {
        return Cow::Borrowed(text);
    }
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "{prefix}{byte:02x}");
        }
    }
    Cow::Owned(text)
}
