//! The `darshan_*` tables: records as the log holds them.

use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringViewArray, UInt64Array};
use dft_model::table::Row;
use dft_model::{RawRecords, Set};

use super::layout::{LAYOUTS, Layout, Record};
use super::lustre::Striping;

/// Each module's table. The part after `darshan_` is also the prefix of its counters.
const TABLES: [(&str, &str); 10] = [
    ("POSIX", "darshan_posix"),
    ("MPI-IO", "darshan_mpiio"),
    ("STDIO", "darshan_stdio"),
    ("H5F", "darshan_h5f"),
    ("H5D", "darshan_h5d"),
    ("PNETCDF_FILE", "darshan_pnetcdf_file"),
    ("PNETCDF_VAR", "darshan_pnetcdf_var"),
    ("BG/Q", "darshan_bgq"),
    ("DFS", "darshan_dfs"),
    ("DAOS", "darshan_daos"),
];

/// Every raw table, without rows. A table has the same columns for all versions of its module.
pub fn empty_tables() -> Vec<RawRecords> {
    let empty = |(module, _)| counter_table(newest(module), &[], std::iter::empty(), Vec::new());
    TABLES.into_iter().map(empty).chain([lustre_table(&[], &[], Vec::new())]).collect()
}

fn newest(module: &str) -> &'static Layout {
    LAYOUTS.iter().rfind(|layout| layout.module == module).expect("every table has a layout")
}

pub fn counter_table<'a>(
    layout: &Layout,
    records: &[Record],
    names: impl Iterator<Item = Option<&'a str>>,
    owners: Vec<(u32, Option<u32>)>,
) -> RawRecords {
    let (_, table) = TABLES.into_iter().find(|(module, _)| *module == layout.module).expect("every layout has a table");
    let prefix = table.trim_start_matches("darshan_");
    let mut columns: Vec<(String, ArrayRef)> = vec![
        ("record_id".into(), Arc::new(records.iter().map(Record::id).collect::<UInt64Array>())),
        ("record_name".into(), Arc::new(names.collect::<StringViewArray>())),
    ];
    let mut seen = Set::new();
    for &name in newest(layout.module).counters.iter().filter(|name| seen.insert(**name)) {
        let (field, records) = (layout.field(&[name]), records.iter());
        let column: ArrayRef = match name {
            "renamed_from" => Arc::new(records.map(|record| record.bits(&field)).collect::<UInt64Array>()),
            _ if name.starts_with("f_") => Arc::new(records.map(|r| r.seconds(&field)).collect::<Float64Array>()),
            _ => Arc::new(records.map(|record| record.count(&field)).collect::<Int64Array>()),
        };
        columns.push((format!("{prefix}_{name}"), column));
    }
    assemble(table, columns, owners)
}

pub fn lustre_table(ids: &[u64], rows: &[Striping], owners: Vec<(u32, Option<u32>)>) -> RawRecords {
    let ids: ArrayRef = Arc::new(UInt64Array::from(ids.to_vec()));
    let names = Striping::TABLE.columns.iter().map(|column| column.name.to_string());
    let columns = [("record_id".into(), ids)].into_iter().chain(names.zip(Striping::arrays(rows)));
    assemble(Striping::TABLE.name, columns.collect(), owners)
}

fn assemble(table: &'static str, columns: Vec<(String, ArrayRef)>, owners: Vec<(u32, Option<u32>)>) -> RawRecords {
    let batch = RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, array)| (name, array, true)));
    RawRecords { table, owners, batch: batch.expect("each column has a value for every record") }
}
