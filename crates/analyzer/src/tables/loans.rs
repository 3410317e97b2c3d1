//! Arrow arrays that point into a job's events and keep the job alive, in place of copies.

use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow::array::{StringViewArray, make_view};
use arrow::buffer::Buffer;
use dft_model::table::ArrayRef;

use crate::Job;

fn lend(job: &Arc<Job>, part: impl for<'a> FnOnce(&'a Job) -> &'a [u8]) -> Buffer {
    let bytes = part(job);
    let owner = Arc::new(AssertUnwindSafe(Arc::clone(job)));
    // SAFETY: `part` can return only memory that lasts as long as a shared borrow of the job. The buffer holds a
    // reference to the job, so until it is dropped nobody can free the job or borrow it mutably.
    unsafe { Buffer::from_custom_allocation(NonNull::from(bytes).cast(), bytes.len(), owner) }
}

pub fn args(job: &Arc<Job>, chunk: usize, rows: Range<usize>) -> ArrayRef {
    let column = &job.events[chunk].args;
    let (text, ends) = column.joined(rows.clone());
    if i32::try_from(text.len()).is_err() {
        return Arc::new(StringViewArray::from_iter_values(rows.map(|row| column.get(row))));
    }
    let mut start = 0;
    let view = |end| (make_view(&text.as_bytes()[start..end], 0, start as u32), start = end).0;
    let views = ends.map(view).collect();
    let text = lend(job, |job| job.events[chunk].args.joined(rows).0.as_bytes());
    // SAFETY: each view is of one whole string within `text`, the only buffer, whose length fits the views' offsets.
    Arc::new(unsafe { StringViewArray::new_unchecked(views, [text], None) })
}
