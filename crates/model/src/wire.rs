//! How values are written into a store, or sent through a cluster. The modules are for serde's `with` attribute.

use std::sync::{LazyLock, Mutex, PoisonError};

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Error, Result, Set};

/// One of the program's own few fixed words. Under this name serde does not try to borrow it from the input.
pub type Label = &'static str;

/// For another process of this release.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec(value).expect("plain data")
}

/// For later releases too: fields have their names, so that more can be added.
pub fn encode_named(value: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec_named(value).expect("plain data")
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(|cause| Error::Input(format!("cannot be decoded: {cause}")))
}

pub mod label {
    use super::*;

    /// Each distinct word is kept once, for good.
    pub fn of(text: &str) -> Label {
        static KEPT: LazyLock<Mutex<Set<Label>>> = LazyLock::new(Mutex::default);
        KEPT.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_with(text, |text| String::from(text).leak())
    }

    pub fn serialize<S: Serializer>(label: &Label, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(label)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Label, D::Error> {
        <&str>::deserialize(deserializer).map(of)
    }
}

/// Serde's own form of a path has to be UTF-8.
pub mod path {
    use std::ffi::OsString;
    use std::os::unix::ffi::OsStringExt;
    use std::path::{Path, PathBuf};

    use super::*;

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(path.as_os_str().as_encoded_bytes())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        serde_bytes::deserialize(deserializer).map(|bytes| OsString::from_vec(bytes).into())
    }
}

/// An I/O error, as its message.
pub(crate) mod io_error {
    use super::*;

    pub fn serialize<S: Serializer>(error: &std::io::Error, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(error)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<std::io::Error, D::Error> {
        String::deserialize(deserializer).map(std::io::Error::other)
    }
}

/// A map, as a list of pairs.
pub mod pairs {
    use super::*;
    use crate::Map;

    pub fn serialize<S: Serializer>(
        map: &Map<impl Serialize, impl Serialize>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(map)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, K, V>(deserializer: D) -> Result<Map<K, V>, D::Error>
    where
        K: Deserialize<'de> + Eq + std::hash::Hash,
        V: Deserialize<'de>,
    {
        Ok(Vec::<(K, V)>::deserialize(deserializer)?.into_iter().collect())
    }
}

/// A record batch, as an Arrow stream.
pub mod batch {
    use arrow_array::cast::AsArray;
    use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
    use arrow_ipc::reader::StreamReader;
    use arrow_ipc::writer::StreamWriter;
    use arrow_schema::ArrowError;

    use super::*;

    /// Strings point into buffers that many batches share, and each batch would be written with all of those.
    pub fn with_own_text(batch: &RecordBatch) -> RecordBatch {
        let own = |column: &ArrayRef| match column.as_string_view_opt() {
            Some(strings) => std::sync::Arc::new(strings.gc()),
            None => column.clone(),
        };
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        RecordBatch::try_new_with_options(batch.schema(), batch.columns().iter().map(own).collect(), &options)
            .expect("the same columns")
    }

    pub fn to_bytes(batch: &RecordBatch) -> Vec<u8> {
        let write = || {
            let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
            writer.write(&with_own_text(batch))?;
            writer.into_inner()
        };
        write().expect("a valid batch, written to memory")
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<RecordBatch, ArrowError> {
        StreamReader::try_new(bytes, None)?.next().unwrap_or_else(|| Err(ArrowError::IpcError("no rows".into())))
    }

    pub fn serialize<S: Serializer>(batch: &RecordBatch, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&to_bytes(batch))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<RecordBatch, D::Error> {
        from_bytes(<&[u8]>::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

/// The rows of a table.
pub mod rows {
    use super::*;
    use crate::table::Row;

    pub fn serialize<S: Serializer, R: Row>(rows: &[R], serializer: S) -> Result<S::Ok, S::Error> {
        batch::serialize(&R::batch(rows), serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, R: Row>(deserializer: D) -> Result<Vec<R>, D::Error> {
        R::of_batch(&batch::deserialize(deserializer)?)
            .ok_or_else(|| D::Error::custom(format_args!("not rows of {}", R::TABLE.name)))
    }
}

/// One row of a table.
pub mod row {
    use super::*;
    use crate::table::Row;

    pub fn serialize<S: Serializer, R: Row>(row: &R, serializer: S) -> Result<S::Ok, S::Error> {
        rows::serialize(std::slice::from_ref(row), serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, R: Row>(deserializer: D) -> Result<R, D::Error> {
        rows::deserialize(deserializer)?.pop().ok_or_else(|| D::Error::custom("no row"))
    }
}
