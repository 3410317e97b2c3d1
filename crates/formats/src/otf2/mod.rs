//! OTF2 archives, as Score-P, TAU and APEX write them. The anchor file stands for the archive.

mod definitions;
mod encoding;
mod instants;
mod io;
mod local;
mod location;
mod messages;
mod topology;

use std::path::{Path, PathBuf};

use definitions::{Anchor, Definitions};
use dft_model::{Candidate, Format, GpuStream, Process, Recording, Request, Result, Thread};
use location::LocationData;
use rayon::prelude::*;
use topology::Topology;

use crate::builder::thread_name;
use crate::inputs::{Tally, fingerprint, read_all, read_runs, recording_of};

const NAME: &str = "otf2";

pub struct Otf2;

impl Format for Otf2 {
    fn name(&self) -> &'static str {
        NAME
    }

    fn recognises(&self, candidate: &Candidate) -> bool {
        definitions::is_anchor(candidate.head)
    }

    fn read(&self, paths: &[PathBuf], request: &Request) -> Result<Recording> {
        read_runs(paths, request, |path| read_archive(path, request))
    }
}

fn read_archive(path: &Path, request: &Request) -> Result<(u64, Recording)> {
    let anchor_bytes = read_all(path)?;
    let anchor = Anchor::parse(path, &anchor_bytes)?;
    let mut tally = Tally::default();
    let definitions = Definitions::read(&path.with_extension("def"), &anchor, &mut tally)?;
    let topology = Topology::new(&definitions);
    let folder = path.with_extension("");
    let ids: Vec<u64> = definitions.locations.keys().copied().collect();
    let read = |buffer: &mut Vec<u8>, &id: &u64| {
        location::read((&folder, id), (&anchor, &definitions, &topology), request, buffer)
    };
    let locations: Vec<LocationData> = ids.par_iter().map_init(Vec::new, read).collect::<Result<_>>()?;

    let uses_mappings = locations.iter().any(|data| data.has_mappings == Some(true));
    let mut out = recording_of(path, NAME);
    let (mut processes, mut traffic) = (topology.processes.clone(), Vec::new());
    for ((id, location), mut data) in definitions.locations.iter().zip(locations) {
        if uses_mappings && data.has_mappings.is_none() && data.span.is_some() {
            let missing = folder.join(format!("{id}.def"));
            tally.damage("location_lost", || format!("{} is missing, so events cannot be named", missing.display()));
            data = LocationData::default();
        }
        let process = topology.process_of(location.group);
        describe(&mut processes[process], &data);
        let recording = &mut data.recording;
        // `out` has no processes yet, so absorbing leaves this index as it is.
        recording.threads.push(Thread { process: process as u32, tid: Some(*id as i64) });
        if location.is_stream {
            recording.gpu_streams.push(GpuStream { thread: 0, device: device_of(&definitions, location.group) });
        }
        let name = definitions.string(location.name).filter(|name| !name.is_empty());
        recording.metadata.extend(name.map(|name| thread_name(0, name.clone())));
        out.absorb(data.recording);
        tally.merge(data.tally);
        traffic.push(data.traffic);
    }
    out.processes = processes;
    out.messages = messages::match_messages(traffic, &mut tally);
    tally.report(&mut out);
    Ok((fingerprint((anchor_bytes, definitions.fingerprint, out.event_count())), out))
}

fn describe(process: &mut Process, data: &LocationData) {
    if let Some((first, last)) = data.span {
        process.start_ns = Some(process.start_ns.map_or(first, |start| start.min(first)));
        process.end_ns = process.end_ns.max(Some(last));
    }
    if data.command.is_some() {
        (process.command, process.pid, process.complete) = (data.command.clone(), data.pid, Some(data.ended));
    }
}

/// Score-P names a GPU's node in the system tree by its number.
fn device_of(definitions: &Definitions, location_group: u32) -> Option<i64> {
    let group = definitions.location_groups.get(&location_group).filter(|group| group.is_accelerator)?;
    definitions.string(definitions.nodes.get(&group.node)?.name)?.parse().ok()
}
