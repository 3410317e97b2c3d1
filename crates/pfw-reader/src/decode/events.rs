//! Builds event columns from the common records. This is the hot path.

use dft_model::{Columns, Event, EventChunk, Kind, Map, NULL, Op, Severity, Text, TextColumn, escape_invalid_utf8};

use super::{Declared, HostRef, IdPage, Meaning, Notes, ThreadNote};
use crate::calls::Returns;
use crate::fields::{Fields, Key, Role};

const UNSET: u32 = u32::MAX;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct ThreadKey {
    pid: i64,
    tid: i64,
    host: Key,
}

#[derive(Default)]
pub(crate) struct Builder {
    pub columns: Columns,
    pub chunk: EventChunk,
    pub notes: Notes,
    /// The local kind of each shape.
    shape_kinds: Vec<u32>,
    /// For shapes that take any name: the local kind that each name had last.
    region_kinds: Map<Box<[u8]>, u32>,
    threads: Map<ThreadKey, u32>,
    threads_of_pid: Map<i64, Vec<ThreadKey>>,
    /// The previous record's pid and tid as spelled, its host, and its thread, if that has a first time.
    last_thread: Option<(Key, Key, u32)>,
    names: TextColumn,
    /// The latest local name of each hash.
    by_hash: Map<Key, u32>,
    last_hash: Option<(Key, u32)>,
    /// Local names of paths that were written out in place of a hash.
    spelled: Map<Box<[u8]>, u32>,
}

/// What grows while a split is decoded. It is reused for the next, and only exact copies are kept.
#[derive(Default)]
pub(crate) struct BuilderMemory {
    chunk: EventChunk,
    names: TextColumn,
    by_hash: Map<Key, u32>,
}

impl Builder {
    pub fn new(columns: Columns, memory: BuilderMemory) -> Self {
        let BuilderMemory { chunk, names, by_hash } = memory;
        Self { columns, chunk, names, by_hash, ..Self::default() }
    }

    pub fn finish(self) -> (Notes, BuilderMemory) {
        let Self { mut notes, chunk, mut names, mut by_hash, .. } = self;
        let open_pages = notes.threads.iter().map(|thread| thread.open_page);
        notes.id_pages.extend(open_pages.filter(|page| page.used != 0));
        let is_own = |name: &u32| notes.names.foreign.binary_search_by_key(name, |&(name, _)| name).is_err();
        dft_memory::bulk(|| notes.names.defined.reserve_exact(by_hash.len()));
        notes.names.defined.extend(by_hash.drain().filter(|(_, name)| is_own(name)));
        notes.names.text = names.clone();
        names.clear();
        (notes, BuilderMemory { chunk, names, by_hash })
    }

    /// Returns the local thread, if the record became an event.
    #[inline(always)]
    pub fn common_record(&mut self, meaning: &Meaning, shape: Option<usize>, fields: &impl Fields) -> Option<u32> {
        let (kind, op, returns) = match meaning {
            Meaning::Event { kind, returns } => (self.kind(kind, shape), kind.op(), *returns),
            Meaning::Region { cat } => (self.region_kind(fields.text(Role::Region)?, cat), None, Returns::Status),
            Meaning::FileName => {
                if self.columns.file {
                    self.define(fields.key(Role::Value)?, fields.text(Role::Name)?);
                }
                return None;
            }
            Meaning::Aggregate { kind, returns } => return self.aggregate(kind, shape, *returns, fields).and(None),
            Meaning::Counter { cat, names } => return self.counters(cat, names, fields).and(None),
        };
        self.event(kind, op, returns, fields)
    }

    #[inline(always)]
    pub(super) fn kind(&mut self, kind: &Kind, shape: Option<usize>) -> u32 {
        match shape.and_then(|shape| self.shape_kinds.get(shape)) {
            Some(&id) if id != UNSET => id,
            _ => self.first_of_shape(kind, shape),
        }
    }

    #[inline(never)]
    fn region_kind(&mut self, name: &[u8], cat: &Text) -> u32 {
        if let Some(&id) = self.region_kinds.get(name).filter(|&&id| self.notes.kinds[id as usize].cat == *cat) {
            return id;
        }
        let kind = Kind { name: escape_invalid_utf8(name, r"\x").into(), cat: cat.clone(), io: None };
        let id = self.notes.kinds.intern(&kind);
        self.region_kinds.insert(name.into(), id);
        id
    }

    #[cold]
    fn first_of_shape(&mut self, kind: &Kind, shape: Option<usize>) -> u32 {
        let id = self.notes.kinds.intern(kind);
        if let Some(shape) = shape {
            self.shape_kinds.resize(self.shape_kinds.len().max(shape + 1), UNSET);
            self.shape_kinds[shape] = id;
        }
        id
    }

    #[inline(always)]
    fn event(&mut self, kind: u32, op: Option<Op>, returns: Returns, fields: &impl Fields) -> Option<u32> {
        let (Some((start, start_fraction)), Some((mut dur, mut dur_fraction))) =
            (fields.time(Role::Ts), fields.time(Role::Dur))
        else {
            self.notes.doubt("bad_record", Severity::Damage, "an event without a valid ts and dur was skipped");
            return None;
        };
        if (dur | dur_fraction) < 0 {
            self.notes.doubt("negative_duration", Severity::Warning, "a negative duration was taken as 0");
            (dur, dur_fraction) = (0, 0);
        }
        if (start_fraction | dur_fraction) != 0 {
            self.notes.fractions.push((self.notes.rows, start_fraction, dur_fraction));
        }
        let thread = self.thread(fields, Some(start));
        let mut event = Event { thread, kind, start_ns: start, dur_ns: dur, ..Event::default() };
        event.id = fields.int(Role::Id);
        event.epoch = fields.int(Role::Epoch);
        event.step = fields.int(Role::Step);
        match op {
            Some(op) => self.describe_io(&mut event, op, returns, fields),
            // A call on a pipe or a standard stream, which `merge` took from an OTF2 archive.
            None if fields.has(Role::Bytes) && *self.notes.kinds[kind as usize].cat == *"stream_io" => {
                event.bytes = fields.int(Role::Bytes);
            }
            None => self.describe_region(&mut event, fields),
        }
        if self.columns.file {
            event.file = self.file(fields);
        }
        if self.columns.args {
            self.chunk.args.push_with(|text| fields.write_args(text));
        }
        self.note_id(&event);
        self.chunk.push(event, self.columns);
        self.notes.rows += 1;
        Some(thread)
    }

    #[inline(always)]
    fn describe_io(&mut self, event: &mut Event, op: Op, returns: Returns, fields: &impl Fields) {
        let ret = fields.int(Role::Ret);
        event.failed = match fields.int(Role::Errno) {
            Some(errno) => Some(errno != 0 || ret.is_some_and(|ret| ret < 0)),
            None => ret.map(|ret| ret < 0),
        };
        if op.moves_data() {
            let moved = match (fields.int(Role::Bytes), returns) {
                (Some(bytes), _) => Some(bytes),
                (None, Returns::Bytes) => ret,
                (None, Returns::Items) => ret.zip(fields.int(Role::Size)).map(|(ret, size)| ret.saturating_mul(size)),
                (None, _) => None,
            };
            event.bytes = moved.map(|bytes| bytes.max(0)).or(event.failed.filter(|&failed| failed).map(|_| 0));
            if event.bytes.is_none() {
                self.note_missing_size(returns);
            }
        }
        if self.columns.offset {
            let offset = match op {
                Op::Read | Op::Write => fields.int(Role::Offset),
                Op::Seek if returns == Returns::Position && ret.is_some() => ret,
                Op::Seek if fields.int(Role::Whence) == Some(0) => fields.int(Role::Offset),
                _ => None,
            };
            event.offset = offset.filter(|&offset| offset >= 0);
        }
    }

    pub(super) fn note_missing_size(&mut self, returns: Returns) {
        if returns != Returns::Status {
            let detail =
                "reads and writes have no sizes, so their bytes are unknown; DFTRACER_INC_METADATA=1 records them";
            self.notes.doubt("no_sizes", Severity::Warning, detail);
        }
    }

    #[inline(always)]
    fn note_id(&mut self, event: &Event) {
        let (number, bit) = event.id.map_or((IdPage::NO_ID, 1), |id| (id >> 6, 1 << (id & 63)));
        let page = &mut self.notes.threads[event.thread as usize].open_page;
        if page.number != number || (page.used & bit != 0 && event.id.is_some()) {
            let full = std::mem::replace(page, IdPage::empty(event.thread, number));
            self.notes.id_pages.extend((full.used != 0).then_some(full));
        }
        page.used |= bit;
        page.first_start = page.first_start.min(event.start_ns);
        page.last_start = page.last_start.max(event.start_ns);
    }

    /// The local thread of a record, whose time is `ts` if it has one.
    #[inline(always)]
    pub(super) fn thread(&mut self, fields: &impl Fields, ts: Option<i64>) -> u32 {
        let host = fields.key(if fields.has(Role::HostHash) { Role::HostHash } else { Role::HostName });
        let host = host.unwrap_or_default();
        let spelled = fields.key(Role::PidAndTid);
        if let Some(spelled) = spelled
            && let Some((last_spelled, last_host, thread)) = self.last_thread
            && last_spelled.same(spelled) & last_host.same(host)
        {
            return thread;
        }
        let (pid, tid) = (fields.int(Role::Pid).unwrap_or(NULL), fields.int(Role::Tid).unwrap_or(NULL));
        let key = ThreadKey { pid, tid, host };
        let thread = match self.threads.get(&key) {
            Some(&thread) => thread,
            None => self.new_thread(key, fields.key(Role::HostHash), fields.text(Role::HostName)),
        };
        let first_ts = &mut self.notes.threads[thread as usize].first_ts;
        *first_ts = first_ts.or(ts);
        self.last_thread = first_ts.and(spelled).map(|spelled| (spelled, host, thread));
        thread
    }

    #[cold]
    fn new_thread(&mut self, key: ThreadKey, hash: Option<Key>, name: Option<&[u8]>) -> u32 {
        let host = match (hash, name) {
            (Some(hash), _) => HostRef::Hash(hash),
            (None, Some(name)) => HostRef::Name(escape_invalid_utf8(name, r"\x").into()),
            (None, None) => HostRef::Unknown,
        };
        let thread = self.notes.threads.len() as u32;
        let (pid, tid) = (dft_model::known(key.pid), dft_model::known(key.tid));
        self.notes.threads.push(ThreadNote { pid, tid, host, first_ts: None, open_page: IdPage::empty(thread, 0) });
        self.threads.insert(key, thread);
        self.threads_of_pid.entry(key.pid).or_default().push(key);
        thread
    }

    /// Makes this pid's next records begin new local threads.
    pub(super) fn renew_threads(&mut self, pid: Option<i64>) {
        for key in self.threads_of_pid.remove(&pid.unwrap_or(NULL)).unwrap_or_default() {
            self.threads.remove(&key);
        }
        self.last_thread = None;
    }

    pub(super) fn declare(&mut self, declared: Declared) {
        if let Declared::Host { pid, .. } = declared {
            self.renew_threads(pid);
        } else {
            (self.threads, self.threads_of_pid, self.last_thread) = Default::default();
        }
        self.notes.declarations.push((self.notes.threads.len(), declared));
    }

    #[inline(always)]
    pub(super) fn file(&mut self, fields: &impl Fields) -> Option<u32> {
        let Some(hash) = fields.key(Role::FileHash) else {
            return fields.text(Role::FileName).map(|path| self.spelled(path));
        };
        Some(match self.last_hash {
            Some((last, name)) if last.same(hash) => name,
            _ => self.hashed(hash, fields.text(Role::FileHash)?),
        })
    }

    fn add_name(&mut self, text: &[u8]) -> u32 {
        self.names.push(&escape_invalid_utf8(text, r"\x"));
        self.names.len() as u32 - 1
    }

    pub(super) fn define(&mut self, hash: Key, text: &[u8]) -> u32 {
        let name = self.add_name(text);
        self.by_hash.insert(hash, name);
        self.last_hash = Some((hash, name));
        name
    }

    pub(super) fn hashed(&mut self, hash: Key, spelling: &[u8]) -> u32 {
        if let Some(&name) = self.by_hash.get(&hash) {
            self.last_hash = Some((hash, name));
            return name;
        }
        let name = self.define(hash, spelling);
        self.notes.names.foreign.push((name, hash));
        name
    }

    pub(super) fn spelled(&mut self, text: &[u8]) -> u32 {
        if let Some(&name) = self.spelled.get(text) {
            return name;
        }
        let name = self.add_name(text);
        self.spelled.insert(text.into(), name);
        name
    }
}
