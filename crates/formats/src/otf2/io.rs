//! I/O records as I/O events.
//!
//! A measurement system wraps each call in a region, such as `pwrite`, and puts the I/O records inside. That region
//! then becomes the I/O event, so that the call is not there twice. Other I/O records are events of their own.

use dft_model::{Event, Kind, Layer, Map, Op, Severity};

use super::encoding::{UNDEFINED, size};
use super::local::table;
use super::location::LocationReader;
use crate::cursor::Cursor;
use crate::inputs::Tally;

#[rustfmt::skip]
const WRAPPERS: &[&str] = &[
    "open", "openat", "creat", "fopen", "freopen", "fdopen", "close", "fclose", "read", "pread", "readv", "preadv",
    "preadv2", "fread", "fgets", "fgetc", "write", "pwrite", "writev", "pwritev", "pwritev2", "fwrite", "fputs",
    "fputc", "fprintf", "lseek", "fseek", "fseeko", "fsync", "fdatasync", "fflush", "dup", "dup2", "dup3", "unlink",
    "unlinkat", "remove",
];

/// Whether a region is an I/O call by its name, for writers that do not set its role.
pub fn wraps_io(name: &str) -> bool {
    WRAPPERS.contains(&name.trim_end_matches("64")) || name.starts_with("MPI_File_")
}

struct Operation {
    op: Op,
    start_ns: i64,
    offset: Option<i64>,
    blocking: bool,
}

#[derive(Clone, Copy, Default)]
struct Target {
    layer: Option<Layer>,
    file: Option<u32>,
    /// A standard stream, a pipe or a socket. Calls on those are events, and are not the job's I/O.
    is_stream: bool,
}

#[derive(Default)]
pub struct PendingIo {
    /// By handle and matching id.
    begun: Map<(u32, u64), Operation>,
    /// By local handle.
    targets: Map<u32, Target>,
    /// By the kind of the wrapping region, if any, and by whether the target is a stream.
    kinds: Map<(Option<u32>, Layer, Op, bool), u32>,
}

impl PendingIo {
    pub fn finish(self, tally: &mut Tally, location: u64) {
        tally.add("unfinished_io", Severity::Warning, self.begun.len(), || {
            format!("location {location}: an I/O operation never completes, and is left out")
        });
    }
}

impl LocationReader<'_> {
    pub fn input_output(&mut self, id: u8, mut fields: Cursor, attributes: Cursor) -> Option<()> {
        let at_once = |op, offset| Operation { op, start_ns: self.now, offset, blocking: true };
        if id == 74 {
            let (operation, layer) = (at_once(Op::Meta, None), self.definitions.layer(fields.u8()?));
            let name = self.definitions.files.get(&self.local.global(table::FILE, fields.c32()?));
            let file = name.and_then(|&name| self.file(name));
            self.add_io(operation, Target { layer, file, is_stream: false }, None);
            return Some(());
        }
        let handle = fields.c32()?;
        let (operation, bytes) = match id {
            69 => (at_once(Op::Open, None), None),
            70 => (at_once(Op::Close, None), None),
            71 => (at_once(Op::Meta, None), None),
            72 => {
                let (_requested, _whence, result) = (fields.c64()?, fields.u8()?, fields.c64()?);
                (at_once(Op::Seek, size(result)), None)
            }
            75 => {
                let op = *[Op::Read, Op::Write, Op::Sync].get(usize::from(fields.u8()?))?;
                let (flags, _requested, matching) = (fields.c32()?, fields.c64()?, fields.c64()?);
                let operation = at_once(op, self.attribute(attributes, "Offset"));
                self.io.begun.insert((handle, matching), Operation { blocking: flags & 1 == 0, ..operation });
                return Some(());
            }
            78 => {
                let (done, matching) = (fields.c64()?, fields.c64()?);
                let Some(operation) = self.io.begun.remove(&(handle, matching)) else {
                    self.data.tally.warn("unmatched_io", || "an I/O operation completes without having begun".into());
                    return Some(());
                };
                let bytes = size(done).filter(|_| operation.op.moves_data());
                (operation, bytes)
            }
            79 => return fields.c64().map(|matching| _ = self.io.begun.remove(&(handle, matching))),
            _ => return Some(()),
        };
        let target = self.target(handle);
        self.add_io(operation, target, bytes);
        Some(())
    }

    fn file(&mut self, name: u32) -> Option<u32> {
        Some(self.data.recording.files.intern(self.definitions.string(name)?))
    }

    fn target(&mut self, local: u32) -> Target {
        if let Some(&target) = self.io.targets.get(&local) {
            return target;
        }
        let definitions = self.definitions;
        let handle = definitions.handles.get(&self.local.global(table::HANDLE, local));
        let target = handle.map_or(Target::default(), |&(name, file, paradigm)| {
            let (layer, is_stream) = (definitions.layer(paradigm), file == UNDEFINED);
            let file = match definitions.string(name).filter(|_| is_stream) {
                Some(name) => {
                    let name = name.trim_end_matches("_FILENO").to_uppercase();
                    Some(self.data.recording.files.intern(&format!("<{name}>")))
                }
                None => definitions.files.get(&file).and_then(|&name| self.file(name)),
            };
            Target { layer, file, is_stream }
        });
        self.io.targets.insert(local, target);
        target
    }

    fn add_io(&mut self, operation: Operation, Target { layer, file, is_stream }: Target, bytes: Option<i64>) {
        let Some(layer) = layer else {
            return self.data.tally.warn("unknown_io_layer", || "I/O through an unknown library is left out".into());
        };
        let Operation { op, start_ns, offset, blocking } = operation;
        let offset = offset.filter(|_| !is_stream);
        let wrapper = self.nesting.innermost().filter(|frame| blocking && frame.flag).map(|frame| {
            frame.flag = false;
            *frame
        });
        let row = wrapper.map(|frame| self.nesting.row(frame));
        let region = row.as_ref().map(|(chunk, row)| chunk.kind.at(*row));
        let kinds = &mut self.data.recording.kinds;
        let kind = *self.io.kinds.entry((region, layer, op, is_stream)).or_insert_with(|| {
            let name = region.map_or_else(|| op.name().into(), |region| kinds[region as usize].name.clone());
            let cat = if is_stream { "stream_io".into() } else { layer.name().to_uppercase().into() };
            kinds.intern(&Kind { name, cat, io: (!is_stream).then_some((layer, op)) })
        });
        let dur_ns = |start_ns: i64| (self.now - start_ns).max(0);
        let Some((chunk, row)) = row else {
            let event = Event { kind, start_ns, dur_ns: dur_ns(start_ns), bytes, file, offset, ..Event::default() };
            return self.nesting.push(event, "{}");
        };
        // The duration so far stands if the region is never left.
        chunk.kind.set(row, kind);
        chunk.dur.set(row, dur_ns(chunk.start.at(row)));
        chunk.bytes.set(row, bytes);
        if self.columns.file {
            chunk.file.set(row, file);
        }
        if self.columns.offset {
            chunk.offset.set(row, offset);
        }
    }
}
