//! The header and the regions of a log.

use std::path::Path;

use dft_model::{Error, Map, Result, Text};

use super::streams::{Compression, Streams};
use crate::cursor::{Cursor, padded_text, text};
use crate::inputs::Tally;

const MAGIC: i64 = 6_567_223;

/// Modules in the order of their header slots, each with the log version that introduced its slot.
const SLOTS: [(&str, u32); 18] = [
    ("NULL", 300),
    ("POSIX", 300),
    ("MPI-IO", 300),
    ("H5F", 300),
    ("H5D", 320),
    ("PNETCDF_FILE", 300),
    ("PNETCDF_VAR", 341),
    ("BG/Q", 300),
    ("LUSTRE", 300),
    ("STDIO", 300),
    ("DXT_POSIX", 300),
    ("DXT_MPIIO", 300),
    ("MDHIM", 300),
    ("APXC", 320),
    ("APMPI", 320),
    ("HEATMAP", 320),
    ("DFS", 341),
    ("DAOS", 341),
];

#[derive(Clone, Copy)]
pub struct Region {
    pub offset: u64,
    pub length: u64,
}

impl Region {
    pub fn ends_after(self, file_length: usize) -> bool {
        self.length > 0 && self.offset.saturating_add(self.length) > file_length as u64
    }
}

pub struct Module {
    pub name: Text,
    pub version: u32,
    pub partial: bool,
    pub region: Region,
}

pub struct Container<'a> {
    pub bytes: &'a [u8],
    pub version: Text,
    /// The version without its dot, such as 341.
    pub number: u32,
    pub big_endian: bool,
    pub compression: Compression,
    job: Region,
    names: Region,
    pub modules: Vec<Module>,
}

pub struct Job {
    pub uid: i64,
    pub id: i64,
    pub nprocs: i64,
    pub start_ns: i64,
    pub end_ns: Option<i64>,
    pub lib_version: Option<Text>,
    pub fork_parent: Option<i64>,
    pub command: Text,
    /// File system types and mount points.
    pub mounts: Vec<(Text, Text)>,
}

/// Whether a log is big-endian; `None` if the bytes are no log.
pub fn byte_order(bytes: &[u8]) -> Option<bool> {
    [false, true].into_iter().find(|&big| bytes.get(8..).and_then(|rest| Cursor::new(rest, big).i64()) == Some(MAGIC))
}

impl<'a> Container<'a> {
    pub fn parse(path: &Path, bytes: &'a [u8]) -> Result<Self> {
        let fail = |cause: String| Error::input(path, cause);
        let big_endian = byte_order(bytes)
            .ok_or_else(|| fail("no Darshan header at offset 0; the log may never have been finished".into()))?;
        let version: Text = padded_text(&bytes[..8]).into();
        let number = match &*version {
            "3.00" => 300,
            "3.10" => 310,
            "3.20" => 320,
            "3.21" => 321,
            "3.41" => 341,
            _ => return Err(fail(format!("Darshan log version {version} is not supported, only 3.00 to 3.41"))),
        };
        let cut_off = || fail(format!("the file ends at offset {}, within the Darshan header", bytes.len()));
        let code = *bytes.get(16).ok_or_else(cut_off)?;
        let compression = *Compression::ALL
            .get(usize::from(code))
            .ok_or_else(|| fail(format!("unknown compression {code} at offset 16")))?;
        let (job, names, modules) = regions(Cursor::new(bytes, big_endian), number).ok_or_else(cut_off)?;
        Ok(Self { bytes, version, number, big_endian, compression, job, names, modules })
    }

    pub fn streams(&self, region: Region) -> Streams<'a> {
        let clamp = |offset: u64| offset.min(self.bytes.len() as u64) as usize;
        let stored = &self.bytes[clamp(region.offset)..clamp(region.offset.saturating_add(region.length))];
        Streams::new(stored, region.offset, region.ends_after(self.bytes.len()), self.compression)
    }

    /// All of a region's intact content.
    pub fn inflate(&self, region: Region, what: &str, tally: &mut Tally) -> Vec<u8> {
        let mut streams = self.streams(region);
        let content = streams.next(usize::MAX);
        streams.report(what, self.bytes.len(), tally);
        content
    }

    pub fn job(&self, path: &Path, tally: &mut Tally) -> Result<Job> {
        let content = self.inflate(self.job, "job", tally);
        parse_job(Cursor::new(&content, self.big_endian), self.number).ok_or_else(|| {
            Error::input(path, format!("the job record at offset {} is cut off or corrupt", self.job.offset))
        })
    }

    /// Each record id's name.
    pub fn names(&self, tally: &mut Tally) -> Map<u64, String> {
        let content = self.inflate(self.names, "name", tally);
        let mut cursor = Cursor::new(&content, self.big_endian);
        let mut names = Map::default();
        while !cursor.is_empty() {
            let id = cursor.u64();
            let name = match self.number {
                300 => cursor.u32().and_then(|length| cursor.take_items(length, 1)).map(|name| name.rest),
                _ => cursor.c_string(),
            };
            let (Some(id), Some(name)) = (id, name) else {
                tally.damage("bad_record", || format!("the names at offset {} end within a name", self.names.offset));
                break;
            };
            names.entry(id).or_insert_with(|| text(name).into_owned());
        }
        names
    }
}

/// The job region, the name region and the modules that a header lists.
fn regions(mut header: Cursor, number: u32) -> Option<(Region, Region, Vec<Module>)> {
    let file_length = header.rest.len() as u64;
    let (slots, partial) = if number >= 341 {
        header.take(24)?;
        (64, header.u64()?)
    } else {
        header.take(20)?;
        (16, header.u32()?.into())
    };
    let mut region = || Some(Region { offset: header.u64()?, length: header.u64()? });
    let names = region()?;
    let regions: Vec<Region> = (0..slots).map(|_| region()).collect::<Option<_>>()?;
    let mut known = SLOTS.iter().filter(|(_, since)| number >= *since);
    let mut modules = Vec::new();
    for (slot, &region) in regions.iter().enumerate() {
        let (version, name) = (header.u32()?, known.next());
        if region.length > 0 {
            let name = name.map_or_else(|| format!("module {slot}").into(), |(name, _)| Text::from(*name));
            modules.push(Module { name, version, partial: partial >> slot & 1 == 1, region });
        }
    }
    let offset = file_length - header.rest.len() as u64;
    let end = [names].iter().chain(&regions).map(|region| region.offset).find(|&offset| offset > 0);
    Some((Region { offset, length: end.unwrap_or(file_length).saturating_sub(offset) }, names, modules))
}

fn parse_job(mut cursor: Cursor, number: u32) -> Option<Job> {
    let uid = cursor.i64()?;
    let mut time = || {
        let seconds = cursor.i64()?;
        let nanoseconds = if number >= 341 { cursor.i64()? } else { 0 };
        seconds.checked_mul(1_000_000_000)?.checked_add(nanoseconds).filter(|time| (0..1 << 62).contains(time))
    };
    let (start_ns, end_ns) = (time()?, time()?);
    let (nprocs, id) = (cursor.i64().filter(|&nprocs| nprocs >= 0)?, cursor.i64()?);
    let metadata = padded_text(cursor.take(1024)?.rest);
    let entry = |key| metadata.lines().filter_map(|line| line.split_once('=')).find(|entry| entry.0 == key);
    let rest = padded_text(cursor.rest);
    // A command line can hold newlines of its own, as `python -c` does.
    fn mount(line: &str) -> Option<(&str, &str)> {
        line.split_once('\t').filter(|(fs_type, path)| !fs_type.is_empty() && path.starts_with('/'))
    }
    let mut lines = rest.split('\n').peekable();
    let command: Vec<&str> = std::iter::from_fn(|| lines.next_if(|line| mount(line).is_none())).collect();
    Some(Job {
        uid,
        id,
        nprocs,
        start_ns,
        end_ns: (end_ns >= start_ns && end_ns > 0).then_some(end_ns),
        lib_version: entry("lib_ver").map(|entry| entry.1.into()),
        fork_parent: entry("fork_parent").and_then(|entry| entry.1.parse().ok()),
        command: command.join("\n").trim().into(),
        mounts: lines.filter_map(mount).map(|(fs_type, path)| (fs_type.into(), path.into())).collect(),
    })
}
