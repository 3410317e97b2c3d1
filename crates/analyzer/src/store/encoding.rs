//! How a store's rows are spelled as Parquet.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use bytes::Bytes;
use dft_model::table::Row;
use dft_model::{Error, Result};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::events::BLOCK_ROWS;

/// Columns whose values mostly climb in small steps.
const ASCENDING: [&str; 8] = ["start_ns", "id", "call_id", "parent", "file_id", "time_ns", "send_ns", "recv_ns"];
/// Columns whose ranges would exclude no row group, and cost time to find.
const WITHOUT_STATISTICS: [&str; 8] =
    ["args", "file", "parent_name", "thread_id", "kind_id", "file_id", "epoch_tag", "step_tag"];
/// Columns that are a few long runs, for which starting a decompressor costs more than reading them.
const RUNS: [&str; 7] = ["name", "cat", "layer", "op", "kind_id", "rank", "host"];

fn properties(schema: &Schema, is_grouped: bool) -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_data_page_row_count_limit(BLOCK_ROWS)
        .set_max_row_group_row_count(Some(BLOCK_ROWS))
        // With more distinct values than this holds, differences take less room.
        .set_dictionary_page_size_limit(48 << 10);
    for field in schema.fields() {
        let name = field.name().as_str();
        properties = match field.data_type() {
            DataType::Int64 => properties.set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED),
            DataType::Utf8View => properties.set_column_encoding(name.into(), Encoding::DELTA_BYTE_ARRAY),
            _ => properties,
        };
        if ASCENDING.contains(&name) {
            properties = properties.set_column_dictionary_enabled(name.into(), false);
        }
        if WITHOUT_STATISTICS.contains(&name) {
            properties = properties.set_column_statistics_enabled(name.into(), EnabledStatistics::None);
        }
        if is_grouped && RUNS.contains(&name) {
            properties = properties.set_column_compression(name.into(), Compression::UNCOMPRESSED);
        }
    }
    properties.build()
}

/// A file of events, with a row group for each batch.
pub(super) fn events_file(schema: SchemaRef, row_groups: impl Iterator<Item = RecordBatch>) -> Result<Vec<u8>> {
    file(schema, row_groups.map(Ok), true)
}

pub(super) fn table_file(schema: SchemaRef, batches: impl Iterator<Item = Result<RecordBatch>>) -> Result<Vec<u8>> {
    file(schema, batches, false)
}

fn file(schema: SchemaRef, batches: impl Iterator<Item = Result<RecordBatch>>, is_grouped: bool) -> Result<Vec<u8>> {
    let failed = |cause| Error::Query(format!("cannot write Parquet: {cause}"));
    // Arrow's own schema would name string views, which older readers refuse.
    let options =
        ArrowWriterOptions::new().with_properties(properties(&schema, is_grouped)).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), schema, options).map_err(failed)?;
    for rows in batches {
        writer.write(&rows?).map_err(failed)?;
        if is_grouped {
            writer.flush().map_err(failed)?;
        }
    }
    writer.into_inner().map_err(failed)
}

/// The rows of a file that is a whole table.
pub(super) fn rows_in<R: Row>(file: Bytes) -> Option<Vec<R>> {
    let options = ArrowReaderOptions::new().with_schema(R::TABLE.schema());
    let mut rows = Vec::new();
    for batch in ParquetRecordBatchReaderBuilder::try_new_with_options(file, options).ok()?.build().ok()? {
        rows.extend(R::of_batch(&batch.ok()?)?);
    }
    Some(rows)
}
