//! The events of one location.

use std::path::Path;

use dft_model::{Columns, Error, Event, Kind, Map, Recording, Request, Result, Sample, Strings, Text};

use super::definitions::{Anchor, Definitions};
use super::encoding::{ChunkEnd, ChunkedFile, Value, each_record};
use super::io::{PendingIo, wraps_io};
use super::local::{Local, table};
use super::messages::Traffic;
use super::topology::Topology;
use crate::cursor::Cursor;
use crate::inputs::Tally;
use crate::nesting::Nesting;

/// Local region ids below this are looked up in an array.
const DENSE_REGIONS: usize = 1 << 14;

/// What one location adds. Its recording calls the location thread 0.
#[derive(Default)]
pub struct LocationData {
    pub recording: Recording,
    pub traffic: Traffic,
    pub tally: Tally,
    pub span: Option<(i64, i64)>,
    pub pid: Option<i64>,
    pub command: Option<Text>,
    pub ended: bool,
    /// `None` if the location has no file of definitions.
    pub has_mappings: Option<bool>,
}

#[derive(Clone, Copy)]
struct Region {
    kind: u32,
    /// The same for all regions of one name.
    name: u32,
    wraps_io: bool,
}

pub struct LocationReader<'a> {
    pub definitions: &'a Definitions,
    pub topology: &'a Topology<'a>,
    pub local: Local,
    pub columns: Columns,
    pub rank: Option<u32>,
    pub data: LocationData,
    pub nesting: Nesting,
    pub now: i64,
    pub io: PendingIo,
    pub peers: Map<u32, (u32, super::topology::Peers<'a>)>,
    id: u64,
    dense_regions: Vec<Option<Region>>,
    regions: Map<u32, Region>,
    region_names: Strings,
    metrics: Map<u32, Vec<Option<Text>>>,
    metric_cat: Text,
}

pub fn read(
    (folder, id): (&Path, u64),
    (anchor, definitions, topology): (&Anchor, &Definitions, &Topology),
    request: &Request,
    buffer: &mut Vec<u8>,
) -> Result<LocationData> {
    let location = &definitions.locations[&id];
    let mut reader = LocationReader {
        definitions,
        topology,
        local: Local::new(definitions.clock),
        columns: request.columns,
        rank: topology.rank_of(topology.process_of(location.group)),
        data: LocationData::default(),
        nesting: Nesting::new(request.columns, 0),
        now: definitions.clock.origin_ns,
        io: PendingIo::default(),
        peers: Map::default(),
        id,
        dense_regions: Vec::new(),
        regions: Map::default(),
        region_names: Strings::default(),
        metrics: Map::default(),
        metric_cat: "metric".into(),
    };
    let (definitions_path, events_path) = (folder.join(format!("{id}.def")), folder.join(format!("{id}.evt")));
    if location.events == 0 && !events_path.exists() {
        return Ok(reader.data);
    }
    let mut read_files = || {
        if definitions_path.exists() {
            reader.local.read(&definitions_path, anchor.definition_chunk_bytes)?;
            reader.data.has_mappings = Some(reader.local.has_mappings());
        }
        reader.read_events(ChunkedFile::open(&events_path, anchor.event_chunk_bytes)?, request, buffer)
    };
    match read_files() {
        Err(Error::Cancelled) => return Err(Error::Cancelled),
        Err(error) => reader.data.tally.damage("location_lost", || error.to_string()),
        Ok(()) => {}
    }
    let LocationReader { mut data, nesting, io, .. } = reader;
    nesting.finish(&mut data.recording, &mut data.tally, &format!("location {id}: "));
    io.finish(&mut data.tally, id);
    Ok(data)
}

impl LocationReader<'_> {
    fn read_events(&mut self, mut file: ChunkedFile, request: &Request, buffer: &mut Vec<u8>) -> Result<()> {
        // A region with two timestamps takes about 24 bytes.
        self.nesting.expected_rows = file.length as usize / 24;
        while let Some(end) = file.next(buffer, |records| self.read_chunk(records))? {
            if matches!(end, ChunkEnd::Broken(_)) {
                self.nesting.abandon();
            }
            request.progress.advance(0)?;
        }
        file.problems().for_each(|(kind, detail)| self.data.tally.damage(kind, || detail));
        Ok(())
    }

    fn read_chunk(&mut self, records: Cursor) -> ChunkEnd {
        let mut pending = Cursor::default();
        let (mut first, mut last) = self.data.span.unwrap_or((i64::MAX, i64::MIN));
        let end = each_record(
            records,
            #[inline(always)]
            |id, records| {
                match id {
                    5 => {
                        self.now = self.local.nanoseconds(records.u64()?);
                        (first, last) = (first.min(self.now), last.max(self.now));
                        return Some(());
                    }
                    6 => return records.body().map(|attributes| pending = attributes),
                    12 => self.enter(records.c32()?, pending),
                    13 => self.leave(records.c32()?),
                    // These have one integer and no length.
                    16 | 17 | 20 | 21 | 24 | 28..=30 => {
                        let fields = *records;
                        records.c64()?;
                        self.other(id, fields, pending)?;
                    }
                    _ => self.other(id, records.body()?, pending)?,
                }
                pending = Cursor::default();
                Some(())
            },
        );
        self.data.span = (first <= last).then_some((first, last));
        end
    }

    #[inline(always)]
    fn region(&mut self, local: u32) -> Region {
        if let Some(&Some(region)) = self.dense_regions.get(local as usize) {
            return region;
        }
        let (region, local) = (self.global_region(self.local.global(table::REGION, local)), local as usize);
        if local < DENSE_REGIONS {
            self.dense_regions.resize(self.dense_regions.len().max(local + 1), None);
            self.dense_regions[local] = Some(region);
        }
        region
    }

    #[inline(never)]
    fn global_region(&mut self, id: u32) -> Region {
        *self.regions.entry(id).or_insert_with(|| {
            let defined = self.definitions.regions.get(&id);
            let name = defined.and_then(|region| self.definitions.string(region.name)).cloned().unwrap_or_else(|| {
                let location = self.id;
                self.data.tally.damage("undefined_region", || format!("location {location} uses region {id}"));
                format!("region {id}").into()
            });
            let wraps_io = defined.is_some_and(|region| region.is_io) || wraps_io(&name);
            let kind = Kind { name, cat: defined.map_or("region", |region| region.cat).into(), io: None };
            Region {
                kind: self.data.recording.kinds.intern(&kind),
                name: self.region_names.intern(&kind.name),
                wraps_io,
            }
        })
    }

    #[inline(always)]
    fn enter(&mut self, local: u32, attributes: Cursor) {
        let region = self.region(local);
        self.enter_region(region, attributes);
    }

    #[inline(always)]
    fn enter_region(&mut self, region: Region, attributes: Cursor) {
        let event = Event { kind: region.kind, start_ns: self.now, ..Event::default() };
        let args = (self.columns.args && !attributes.is_empty()).then(|| self.arguments(None, attributes));
        self.nesting.enter(region.name, region.wraps_io, event, args.as_deref().unwrap_or("{}"));
    }

    #[inline(always)]
    fn leave(&mut self, local: u32) {
        let region = self.region(local);
        self.leave_region(region);
    }

    #[inline(always)]
    fn leave_region(&mut self, region: Region) {
        if !self.nesting.leave(Some(region.name), self.now) {
            self.nesting.stray_exit(0, self.now, self.data.recording.kinds[region.kind as usize].name.clone());
        }
    }

    #[inline(never)]
    fn other(&mut self, id: u8, mut fields: Cursor, attributes: Cursor) -> Option<()> {
        if self.columns.args && !matches!(id, 31 | 66 | 67) {
            self.add_instant(id, fields, attributes);
        }
        match id {
            14..=23 | 85 | 86 | 89..=92 => self.communicate(id, fields)?,
            31 => self.sample(fields)?,
            66 | 67 => {
                let context = self.local.global(table::CALLING_CONTEXT, fields.c32()?);
                let region = self.global_region(*self.definitions.context_regions.get(&context)?);
                if id == 66 { self.enter_region(region, attributes) } else { self.leave_region(region) }
            }
            69..=82 => self.input_output(id, fields, attributes)?,
            83 => {
                let mut words = vec![fields.c32()?];
                words.extend((0..fields.c32()?).map_while(|_| fields.c32()));
                let words: Vec<&str> = words.into_iter().filter_map(|id| self.string(id)).collect();
                self.data.command = Some(words.join(" ").into());
                self.data.pid = self.attribute(attributes, "ProcessId");
            }
            84 => self.data.ended = true,
            _ => {}
        }
        Some(())
    }

    fn sample(&mut self, mut fields: Cursor) -> Option<()> {
        let (definitions, metric) = (self.definitions, self.local.global(table::METRIC, fields.c32()?));
        let names = self.metrics.entry(metric).or_insert_with(|| {
            let class = definitions.metric_instances.get(&metric).unwrap_or(&metric);
            let members = definitions.metric_classes.get(class).into_iter().flatten();
            members.map(|member| definitions.string(*definitions.metric_names.get(member)?).cloned()).collect()
        });
        for index in 0..usize::from(fields.u8()?) {
            let value = match (fields.u8()?, fields.c64()?) {
                (10, bits) => f64::from_bits(bits),
                (8, bits) => bits as i64 as f64,
                (_, bits) => bits as f64,
            };
            let Some(Some(name)) = names.get(index).cloned() else {
                self.data.tally.damage("undefined_metric", || format!("location {} uses metric {metric}", self.id));
                continue;
            };
            let cat = self.metric_cat.clone();
            self.data.recording.samples.push(Sample { thread: 0, time_ns: self.now, cat, name, value });
        }
        Some(())
    }

    pub fn string(&self, local: u32) -> Option<&str> {
        self.definitions.string(self.local.global(table::STRING, local)).map(|text| &**text)
    }

    /// The names and values in an attribute list.
    pub fn attributes(&self, mut list: Cursor) -> impl Iterator<Item = (&str, Value)> {
        let entries = (0..list.c32().unwrap_or(0)).map_while(move |_| Some((list.c32()?, list.value()?)));
        entries.filter_map(|(id, value)| {
            let name = self.definitions.attributes.get(&self.local.global(table::ATTRIBUTE, id))?;
            Some((&**self.definitions.string(*name)?, value))
        })
    }

    pub fn attribute(&self, list: Cursor, name: &str) -> Option<i64> {
        match self.attributes(list).find(|attribute| attribute.0 == name)?.1 {
            Value::Unsigned(value) => value.try_into().ok(),
            Value::Signed(value) => Some(value),
            _ => None,
        }
    }
}
