//! The anchor file and the global definitions.

use std::collections::BTreeMap;
use std::path::Path;

use dft_model::{Error, Layer, Map, Result, Text};

use super::encoding::{ChunkedFile, UNDEFINED, byte_order, size};
use crate::cursor::{Cursor, text};
use crate::inputs::Tally;

const MAX_CHUNK_BYTES: u64 = 16 << 20;
#[rustfmt::skip]
const PARADIGMS: [&str; 26] = [
    "region", "user", "compiler", "openmp", "mpi", "cuda", "measurement", "pthread", "hmpp", "ompss", "hardware",
    "gaspi", "upc", "shmem", "winthread", "qtthread", "acethread", "tbbthread", "openacc", "opencl", "mtapi",
    "sampling", "region", "hip", "kokkos", "openmp_target",
];

pub struct Anchor {
    pub event_chunk_bytes: u64,
    pub definition_chunk_bytes: u64,
}

pub fn is_anchor(bytes: &[u8]) -> bool {
    byte_order(bytes).is_some() && bytes[2..].starts_with(b"OTF2\0")
}

impl Anchor {
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self> {
        let mut cursor = Cursor::new(bytes, byte_order(bytes) == Some(true));
        let fields = (|| cursor.take(12).and(Some((cursor.u64()?, cursor.u64()?, cursor.u8()?, cursor.u8()?))))();
        let usable = |bytes| (32..=MAX_CHUNK_BYTES).contains(&bytes);
        let cause = match fields {
            None => "the OTF2 anchor ends before offset 30",
            Some((.., 2, _)) => "the archive is in SION containers; convert it to plain files with otf2-tools",
            Some((.., 2)) => "the archive is compressed, which OTF2 itself no longer reads",
            Some((events, definitions, ..)) if usable(events) && usable(definitions) => {
                return Ok(Self { event_chunk_bytes: events, definition_chunk_bytes: definitions });
            }
            Some(_) => "impossible chunk sizes at offset 12",
        };
        Err(Error::input(path, cause))
    }
}

#[derive(Clone, Copy, Default)]
pub struct Clock {
    pub ticks_per_second: u64,
    pub first_tick: u64,
    /// The time of the first tick since the Unix epoch; 0 where the archive does not say.
    pub origin_ns: i64,
}

pub struct Region {
    pub name: u32,
    pub cat: &'static str,
    pub is_io: bool,
}

pub struct TreeNode {
    pub name: u32,
    pub class: u32,
    pub parent: u32,
}

pub struct LocationGroup {
    pub is_accelerator: bool,
    pub node: u32,
    pub creator: u32,
}

pub struct Location {
    pub name: u32,
    pub is_stream: bool,
    pub events: u64,
    pub group: u32,
}

pub struct Group {
    pub role: u8,
    pub paradigm: u8,
    /// Whether events name peers by their index among all of the paradigm's locations.
    pub global_members: bool,
    pub members: Vec<u64>,
}

/// Names are string ids, and other fields refer to definitions by id.
#[derive(Default)]
pub struct Definitions {
    pub clock: Clock,
    strings: Map<u32, Text>,
    pub attributes: Map<u32, u32>,
    pub nodes: Map<u32, TreeNode>,
    /// The nodes whose processes share memory.
    pub hosts: Vec<u32>,
    pub location_groups: BTreeMap<u32, LocationGroup>,
    pub locations: BTreeMap<u64, Location>,
    pub regions: Map<u32, Region>,
    pub context_regions: Map<u32, u32>,
    pub groups: BTreeMap<u32, Group>,
    /// A communicator's group, and the second group of an inter-communicator.
    pub comms: Map<u32, (u32, Option<u32>)>,
    pub metric_names: Map<u32, u32>,
    pub metric_classes: Map<u32, Vec<u32>>,
    pub metric_instances: Map<u32, u32>,
    /// Each I/O paradigm's identification, and whether it is the operating system's own.
    io_paradigms: Map<u8, (u32, bool)>,
    pub files: Map<u32, u32>,
    /// Each handle's name, file and paradigm.
    pub handles: Map<u32, (u32, u32, u8)>,
    /// Stands for the content, to tell copies of an archive.
    pub fingerprint: u64,
}

impl Definitions {
    pub fn read(path: &Path, anchor: &Anchor, tally: &mut Tally) -> Result<Self> {
        let mut definitions = Self::default();
        let mut file = ChunkedFile::open(path, anchor.definition_chunk_bytes)?;
        file.definitions(|id, fields| definitions.define(id, fields))?;
        if definitions.clock.ticks_per_second == 0 || definitions.locations.is_empty() {
            return Err(match file.problems().next() {
                Some((_, detail)) => Error::Input(detail),
                None => Error::input(path, "the definitions have no clock or no locations"),
            });
        }
        file.problems().for_each(|(kind, detail)| tally.damage(kind, || detail));
        Ok(definitions)
    }

    pub fn string(&self, id: u32) -> Option<&Text> {
        self.strings.get(&id)
    }

    pub fn layer(&self, paradigm: u8) -> Option<Layer> {
        let &(name, is_system) = self.io_paradigms.get(&paradigm)?;
        match self.string(name)?.to_lowercase().replace(['-', '_', ' '], "").as_str() {
            "isoc" => Some(Layer::Stdio),
            "netcdf" => Some(Layer::Pnetcdf),
            name => name.parse().ok().or(is_system.then_some(Layer::Posix)),
        }
    }

    /// Fields that later versions appended are optional.
    fn define(&mut self, record: u8, mut fields: Cursor) -> Option<()> {
        self.fingerprint = crate::inputs::fingerprint((self.fingerprint, fields.rest));
        let f = &mut fields;
        match record {
            5 => {
                let (ticks_per_second, first_tick, _length) = (f.c64()?, f.c64()?, f.c64()?);
                let origin_ns = f.c64().and_then(size).filter(|&time| time < 1 << 62).unwrap_or(0);
                self.clock = Clock { ticks_per_second, first_tick, origin_ns };
            }
            8 => {
                let (id, identification, _name, _class, flags) = (f.u8()?, f.c32()?, f.c32()?, f.u8()?, f.c32()?);
                self.io_paradigms.insert(id, (identification, flags & 1 == 1));
            }
            10 => _ = self.strings.insert(f.c32()?, text(f.c_string()?).into()),
            11 => _ = self.attributes.insert(f.c32()?, f.c32()?),
            12 => _ = self.nodes.insert(f.c32()?, TreeNode { name: f.c32()?, class: f.c32()?, parent: f.c32()? }),
            13 => {
                let (id, _name, is_accelerator, node) = (f.c32()?, f.c32()?, f.u8()? == 2, f.c32()?);
                let creator = f.c32().unwrap_or(UNDEFINED);
                self.location_groups.insert(id, LocationGroup { is_accelerator, node, creator });
            }
            14 => {
                let (id, name, is_stream) = (f.c64()?, f.c32()?, f.u8()? == 2);
                self.locations.insert(id, Location { name, is_stream, events: f.c64()?, group: f.c32()? });
            }
            15 => {
                let (id, name, _description, _old_type) = (f.c32()?, f.c32()?, f.c32()?, f.u8()?);
                let (_file, _first_line, _last_line, _canonical_name) = (f.c32()?, f.c32()?, f.c32()?, f.c32());
                let (role, paradigm) = (f.u8(), f.u8().unwrap_or(0));
                let cat = PARADIGMS.get(usize::from(paradigm)).unwrap_or(&PARADIGMS[0]);
                self.regions.insert(id, Region { name, cat, is_io: matches!(role, Some(27 | 38)) });
            }
            18 => {
                let (id, _name, _old_type) = (f.c32()?, f.c32()?, f.u8()?);
                let members = (0..f.c32()?).map(|_| f.c64()).collect::<Option<_>>()?;
                let (role, paradigm, flags) = (f.u8().unwrap_or(0), f.u8().unwrap_or(0), f.c32().unwrap_or(0));
                self.groups.insert(id, Group { role, paradigm, global_members: flags & 1 == 1, members });
            }
            19 => _ = self.metric_names.insert(f.c32()?, f.c32()?),
            20 => _ = self.metric_classes.insert(f.c32()?, (0..f.u8()?).map(|_| f.c32()).collect::<Option<_>>()?),
            21 => _ = self.metric_instances.insert(f.c32()?, f.c32()?),
            22 | 43 => {
                let (id, _name, group) = (f.c32()?, f.c32()?, f.c32()?);
                self.comms.insert(id, (group, f.c32().filter(|_| record == 43)));
            }
            27 => {
                if let (node, 1) = (f.c32()?, f.u8()?) {
                    self.hosts.push(node);
                }
            }
            34 => _ = self.context_regions.insert(f.c32()?, f.c32()?),
            38 | 39 => _ = self.files.insert(f.c32()?, f.c32()?),
            40 => _ = self.handles.insert(f.c32()?, (f.c32()?, f.c32()?, f.u8()?)),
            _ => {}
        }
        Some(())
    }
}
