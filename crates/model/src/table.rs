//! Tables that users see. One declaration gives the row type, the Arrow schema and the column docs.

use std::sync::Arc;

use arrow_array::{Array, BooleanArray, Float64Array, Int64Array, StringViewArray};
pub use arrow_array::{ArrayRef, RecordBatch};
pub use arrow_schema::DataType;
use arrow_schema::{Field, Schema, SchemaRef};

use crate::Text;
use crate::wire::{Label, label};

#[derive(Debug)]
pub struct TableDoc {
    pub name: &'static str,
    pub doc: &'static str,
    pub columns: &'static [ColumnDoc],
}

#[derive(Debug)]
pub struct ColumnDoc {
    pub name: &'static str,
    pub data_type: DataType,
    pub doc: &'static str,
}

impl TableDoc {
    pub fn schema(&self) -> SchemaRef {
        let fields = self.columns.iter().map(|column| Field::new(column.name, column.data_type.clone(), true));
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }
}

/// A row of a table declared with [`table!`](crate::table!).
pub trait Row: Sized {
    const TABLE: &'static TableDoc;

    fn arrays(rows: &[Self]) -> Vec<ArrayRef>;

    /// None if a column holds a value that its type cannot. A missing column is null, as older stores lack newer ones.
    fn of_batch(batch: &RecordBatch) -> Option<Vec<Self>>;

    fn batch(rows: &[Self]) -> RecordBatch {
        RecordBatch::try_new(Self::TABLE.schema(), Self::arrays(rows)).expect("one declaration gives both")
    }
}

/// A Rust type that a column can hold.
pub trait Cell: Sized {
    const DATA_TYPE: DataType;

    fn array<'a>(cells: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef
    where
        Self: 'a;

    /// None if this type cannot hold the value.
    fn at(array: &dyn Array, row: usize) -> Option<Self>;
}

/// A type that is shown as text.
pub trait TextCell: Sized {
    fn text(&self) -> &str;

    fn of_text(text: &str) -> Option<Self>;
}

macro_rules! text_cells {
    ($($type:ty => $make:expr),+) => {$(
        impl TextCell for $type {
            fn text(&self) -> &str {
                self
            }

            fn of_text(text: &str) -> Option<Self> {
                Some($make(text))
            }
        }
    )+};
}
text_cells!(String => String::from, Text => Text::from, Label => label::of);

impl<T: TextCell> Cell for T {
    const DATA_TYPE: DataType = DataType::Utf8View;

    fn array<'a>(cells: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef
    where
        Self: 'a,
    {
        Arc::new(cells.map(|cell| cell.map(T::text)).collect::<StringViewArray>())
    }

    fn at(array: &dyn Array, row: usize) -> Option<Self> {
        T::of_text(known::<StringViewArray>(array, row)?.value(row))
    }
}

/// The array, if it is of this type and has a value in this row.
fn known<A: 'static>(array: &dyn Array, row: usize) -> Option<&A> {
    array.as_any().downcast_ref().filter(|_| array.is_valid(row))
}

macro_rules! plain_cells {
    ($($type:ty => $data_type:ident, $array:ty);+) => {$(
        impl Cell for $type {
            const DATA_TYPE: DataType = DataType::$data_type;

            fn array<'a>(cells: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef {
                Arc::new(cells.map(|cell| cell.copied()).collect::<$array>())
            }

            fn at(array: &dyn Array, row: usize) -> Option<Self> {
                Some(known::<$array>(array, row)?.value(row))
            }
        }
    )+};
}
plain_cells!(i64 => Int64, Int64Array; f64 => Float64, Float64Array; bool => Boolean, BooleanArray);

impl<T: Cell> Cell for Option<T> {
    const DATA_TYPE: DataType = T::DATA_TYPE;

    fn array<'a>(cells: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef
    where
        Self: 'a,
    {
        T::array(cells.map(|cell| cell.and_then(Option::as_ref)))
    }

    fn at(array: &dyn Array, row: usize) -> Option<Self> {
        Some(T::at(array, row))
    }
}

#[doc(hidden)]
pub fn column_or_nulls(batch: &RecordBatch, name: &str) -> ArrayRef {
    batch.column_by_name(name).cloned().unwrap_or_else(|| Arc::new(arrow_array::NullArray::new(batch.num_rows())))
}

/// Declares a table: a row struct whose doc comments are the user's reference.
#[macro_export]
macro_rules! table {
    ($(#[doc = $doc:literal])+ pub struct $row:ident in $name:literal {
        $($(#[doc = $column_doc:literal])+ $column:ident: $type:ty),+ $(,)?
    }) => {
        $(#[doc = $doc])+
        #[derive(Clone, Debug, PartialEq)]
        pub struct $row {
            $($(#[doc = $column_doc])+ pub $column: $type),+
        }

        impl $crate::table::Row for $row {
            const TABLE: &'static $crate::table::TableDoc = {
                static COLUMNS: [$crate::table::ColumnDoc; [$(stringify!($column)),+].len()] =
                    [$($crate::table::ColumnDoc {
                        name: stringify!($column),
                        data_type: <$type as $crate::table::Cell>::DATA_TYPE,
                        doc: concat!($($column_doc),+).trim_ascii(),
                    }),+];
                &$crate::table::TableDoc { name: $name, doc: concat!($($doc),+).trim_ascii(), columns: &COLUMNS }
            };

            fn arrays(rows: &[Self]) -> Vec<$crate::table::ArrayRef> {
                vec![$(<$type as $crate::table::Cell>::array(rows.iter().map(|row| Some(&row.$column)))),+]
            }

            // Inlined, so that it is compiled only for the few tables that are read back.
            #[inline]
            fn of_batch(batch: &$crate::table::RecordBatch) -> Option<Vec<Self>> {
                let columns = [$($crate::table::column_or_nulls(batch, stringify!($column))),+];
                let row = |row| {
                    let mut columns = columns.iter();
                    Some(Self { $($column: $crate::table::Cell::at(columns.next()?.as_ref(), row)?),+ })
                };
                (0..batch.num_rows()).map(row).collect()
            }
        }
    };
}
