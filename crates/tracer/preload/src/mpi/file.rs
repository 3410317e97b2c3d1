//! MPI-IO. It is a layer of its own: the POSIX calls that MPI makes underneath are recorded as well.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use super::call::{Call, hooks};
use super::support::Mutex;
use crate::path;
use crate::text::{CText, split_once};

/// The paths of the open files that are traced. A file's handle is a pointer in both ABIs.
static PATHS: Mutex<BTreeMap<usize, Arc<[u8]>>> = Mutex::new(BTreeMap::new());

/// Whether a transfer has an offset before its buffer.
#[derive(PartialEq)]
enum Position {
    Implicit,
    Explicit,
}

/// Whether a transfer is over when the call returns, with a status that says how much it moved.
#[derive(PartialEq)]
enum Progress {
    Done,
    Begun,
}

hooks! {
    File_open => open;
    File_close => |call| {
        let path = PATHS.with(|all| all.remove(&call.item(0, 0)));
        plain(call, path);
    };
    File_sync | File_seek | File_seek_shared | File_set_view | File_set_size | File_preallocate =>
        |call| plain(call, path_of(call));

    File_read | File_read_all | File_read_shared | File_read_ordered
    | File_write | File_write_all | File_write_shared | File_write_ordered =>
        |call| transfer(call, Position::Implicit, Progress::Done);
    File_read_at | File_read_at_all | File_write_at | File_write_at_all =>
        |call| transfer(call, Position::Explicit, Progress::Done);
    File_iread | File_iread_all | File_iread_shared | File_read_all_begin | File_read_ordered_begin
    | File_iwrite | File_iwrite_all | File_iwrite_shared | File_write_all_begin | File_write_ordered_begin =>
        |call| transfer(call, Position::Implicit, Progress::Begun);
    File_iread_at | File_iread_at_all | File_read_at_all_begin
    | File_iwrite_at | File_iwrite_at_all | File_write_at_all_begin =>
        |call| transfer(call, Position::Explicit, Progress::Begun);
}

fn path_of(call: &Call) -> Option<Arc<[u8]>> {
    PATHS.with(|all| all.get(&call.word(0)).cloned())
}

fn open(call: &mut Call) {
    let has_succeeded = call.run();
    // SAFETY: the argument is the file's name.
    let name = unsafe { CText::from_ptr(call.word(1) as *const _) };
    // A name may start with that of a file system's driver, as in `lustre:/scratch/x`.
    let without_driver =
        split_once(name.bytes(), b':').filter(|(driver, _)| driver.iter().all(u8::is_ascii_alphanumeric));
    let path = path::absolute(without_driver.map_or(name.bytes(), |(_, rest)| rest));
    if call.is_traced(&path) {
        if has_succeeded {
            PATHS.with(|all| all.insert(call.item(4, 0), Arc::from(&*path)));
        }
        call.record_on(Some(&path), &[("amode", Some(call.int(2).into()))]);
    }
}

fn plain(call: &mut Call, path: Option<Arc<[u8]>>) {
    call.run();
    path.inspect(|path| call.record_on(Some(path), &[]));
}

fn transfer(call: &mut Call, position: Position, progress: Progress) {
    let Some(path) = path_of(call) else {
        call.run();
        return;
    };
    let count = if position == Position::Explicit { 3 } else { 2 };
    if progress == Progress::Done {
        call.want_statuses(count + 2, 1);
    }
    let bytes = call
        .run()
        .then(|| if progress == Progress::Done { call.status(count + 2, 0).bytes } else { call.bytes(count) });
    // Not `offset`: this one counts the items of the file's view, and not bytes from its start.
    let view_offset = (position == Position::Explicit).then(|| call.word(1) as i64);
    call.record_on(Some(&path), &[("bytes", bytes), ("view_offset", view_offset)]);
}
