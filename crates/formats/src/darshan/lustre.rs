//! How files are striped on Lustre.

use dft_model::{DarshanModule, table};
use serde_json::{Value, json};

use super::log::LogReader;
use super::raw;
use crate::cursor::{Cursor, padded_text};

const COMPONENT_COUNTERS: [&str; 7] =
    ["stripe_size", "stripe_count", "stripe_pattern", "flags", "ext_start", "ext_end", "mirror_id"];

table! {
    /// One file's layout on Lustre.
    pub struct Striping in "darshan_lustre" {
        /// The file system's storage targets; in logs before Darshan 3.4.6.
        lustre_osts: Option<i64>,
        /// The file system's metadata targets; in logs before Darshan 3.4.6.
        lustre_mdts: Option<i64>,
        /// The first storage target; in logs before Darshan 3.4.6.
        lustre_stripe_offset: Option<i64>,
        /// The bytes in a stripe of the first component.
        lustre_stripe_size: Option<i64>,
        /// The number of stripes of the first component.
        lustre_stripe_width: Option<i64>,
        /// The ids of the storage targets, as a JSON array.
        lustre_ost_ids: String,
        /// The counters and pool of every component, as a JSON array; in logs from Darshan 3.4.6.
        lustre_components: Option<String>,
    }
}

impl LogReader<'_> {
    pub fn read_lustre(&mut self, mut content: Cursor, summary: &mut DarshanModule) {
        let (mut ids, mut rows, mut owners) = (Vec::new(), Vec::new(), Vec::new());
        while !content.is_empty() {
            let (id, rank) = (content.u64(), content.i64());
            let row = if summary.version == 1 { plain(&mut content) } else { composite(&mut content) };
            let (Some(id), Some(rank), Some(row)) = (id, rank, row) else {
                self.bad_record(summary, ids.len());
                break;
            };
            ids.push(id);
            rows.push(row);
            owners.push((self.thread(rank, None), Some(self.file(id))));
        }
        summary.records = Some(ids.len() as i64);
        if self.columns.args {
            self.out.raw_records.push(raw::lustre_table(&ids, &rows, owners));
        }
    }
}

fn monitored(counter: i64) -> Option<i64> {
    (counter >= 0).then_some(counter)
}

fn ost_ids(content: &mut Cursor, count: i64) -> Option<String> {
    Some(content.take_items(count, 8)?.i64s().collect::<Value>().to_string())
}

fn plain(content: &mut Cursor) -> Option<Striping> {
    let counters: Vec<i64> = content.take_items(5, 8)?.i64s().collect();
    Some(Striping {
        lustre_osts: monitored(counters[0]),
        lustre_mdts: monitored(counters[1]),
        lustre_stripe_offset: monitored(counters[2]),
        lustre_stripe_size: monitored(counters[3]),
        lustre_stripe_width: monitored(counters[4]),
        lustre_ost_ids: ost_ids(content, counters[4])?,
        lustre_components: None,
    })
}

fn composite(content: &mut Cursor) -> Option<Striping> {
    let (count, stripes) = (content.i64()?, content.i64()?);
    let mut stored = content.take_items(count, 72)?;
    let mut components = Vec::new();
    while let (Some(counters), Some(pool)) = (stored.take(56), stored.take(16)) {
        let mut component: Value = COMPONENT_COUNTERS.into_iter().zip(counters.i64s()).collect();
        if component["stripe_size"] == -1 {
            break;
        }
        component["pool"] = json!(padded_text(pool.rest));
        components.push(component);
    }
    let of_first = |name| components.first().and_then(|first| first[name].as_i64()).and_then(monitored);
    Some(Striping {
        lustre_osts: None,
        lustre_mdts: None,
        lustre_stripe_offset: None,
        lustre_stripe_size: of_first("stripe_size"),
        lustre_stripe_width: of_first("stripe_count"),
        lustre_ost_ids: ost_ids(content, stripes)?,
        lustre_components: Some(Value::from(components).to_string()),
    })
}
