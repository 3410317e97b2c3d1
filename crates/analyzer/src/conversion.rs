//! Prepares a job from other formats to be written as `.pfw`.

use std::fmt::Write;

use dft_model::{CHUNK_ROWS, Columns, Error, Event, EventChunk, Result, Set};

use crate::calls::{Call, Stacks};
use crate::{Inputs, Job, units};

const SOURCES_OPENING: &str = r#"{"converted_from":""#;
/// As many as fit the head of a file.
const LISTED_SOURCES: usize = 1000;

/// Lists the inputs of other formats in a header's first record. The reader of `.pfw` finds repeats of its own
/// format by their events, but cannot know these.
pub(crate) fn with_sources(header: String, inputs: &Inputs) -> String {
    let foreign = inputs.files.iter().filter(|input| input.format != "pfw").take(LISTED_SOURCES);
    let checksums: Vec<String> = foreign.map(|input| input.checksum.to_string()).collect();
    match header.strip_prefix('{').filter(|_| !checksums.is_empty()) {
        Some(rest) => format!("{SOURCES_OPENING}{}\",{rest}", checksums.join(" ")),
        None => header,
    }
}

/// What [`with_sources`] listed, given the head of a file.
pub(crate) fn sources_of(head: &[u8]) -> Vec<u32> {
    let list = head.strip_prefix(SOURCES_OPENING.as_bytes()).and_then(|rest| rest.split(|&byte| byte == b'"').next());
    String::from_utf8_lossy(list.unwrap_or_default()).split(' ').filter_map(|checksum| checksum.parse().ok()).collect()
}

/// The job as `.pfw` can hold it, and what it cannot. `None` if the job is all from `.pfw`.
pub(crate) fn to_pfw(job: &Job) -> Result<Option<(Job, Vec<String>)>> {
    let is_foreign = |thread: u32| job.sources[job.process(thread).source as usize].format != "pfw";
    if !(0..job.threads.len() as u32).any(is_foreign) {
        return Ok(None);
    }
    if job.event_count() == 0 {
        return Err(Error::Missing(
            ".pfw holds timed calls, and the inputs have none; Darshan traces them only with DXT".into(),
        ));
    }
    let rewritten =
        Stacks::new(job).map(|thread, calls| if is_foreign(thread) { rewrite(job, thread, calls) } else { Vec::new() });
    let mut converted = job.clone();
    converted.retain_events(|_, chunk| chunk.thread.iter().map(|thread| !is_foreign(thread)).collect());
    let recording = converted.recording_mut();
    recording.events.extend(rewritten.into_iter().flatten());
    recording.samples.retain(|sample| sample.value.is_finite());

    // In `.pfw` only the pid tells the processes of a host apart.
    let mut taken: Set<i64> = recording.processes.iter().filter_map(|process| process.pid).collect();
    let mut spare = 1i64 << 22..;
    for process in recording.processes.iter_mut().filter(|process| process.pid.is_none() && !process.shared) {
        let rank = process.rank.as_ref().map(|&(rank, _)| rank);
        process.pid = rank.into_iter().chain(&mut spare).find(|&pid| taken.insert(pid));
    }
    let real = job.members().next().map_or(0, |(index, _)| index as u32);
    for thread in recording.threads.iter_mut().filter(|thread| job.processes[thread.process as usize].shared) {
        thread.process = real;
    }
    Ok(Some((converted, losses(job))))
}

/// One thread's events, with bytes and offsets among their arguments, where `.pfw` has them.
fn rewrite(job: &Job, thread: u32, calls: &[Call]) -> Vec<EventChunk> {
    // Of two events over one interval, `.pfw` has the inner one first.
    let ordered: Vec<&Call> =
        calls.chunk_by(|a, b| (a.start, a.dur) == (b.start, b.dur)).flat_map(|same| same.iter().rev()).collect();
    let chunk = |calls: &[&Call]| {
        let mut out = EventChunk::with_capacity(calls.len(), Columns::ALL);
        for call in calls {
            let (chunk, row) = (&job.events[call.chunk as usize], call.row as usize);
            let event = Event {
                thread,
                kind: call.kind,
                start_ns: call.start,
                dur_ns: call.dur,
                file: chunk.file.get(row),
                ..Event::default()
            };
            out.push(event, Columns::ALL);
            out.args.push_with(|text| {
                let args = chunk.args.get(row);
                text.push_str(&args[..args.len() - 1]);
                for (key, value) in [("bytes", chunk.bytes.at(row)), ("offset", chunk.offset.get(row))] {
                    let comma = if text.ends_with('{') { "" } else { "," };
                    value.into_iter().for_each(|value| _ = write!(text, r#"{comma}"{key}":{value}"#));
                }
                text.push('}');
            });
        }
        out
    };
    ordered.chunks(CHUNK_ROWS).map(chunk).collect()
}

fn losses(job: &Job) -> Vec<String> {
    let kinds = [
        (job.messages.len(), "message"),
        (job.collectives.len(), "collective operation"),
        (job.instants.len(), "instant record"),
        (job.counters.len(), "Darshan counter record"),
        (job.heatmaps.len(), "heatmap"),
    ];
    let lost: Vec<String> =
        kinds.iter().filter(|kind| kind.0 > 0).map(|&(count, noun)| units::counted(count as i64, noun)).collect();
    let busy: Set<u32> = Stacks::new(job).threads().into_iter().collect();
    let shares_tids = busy.iter().map(|&thread| job.threads[thread as usize]).collect::<Set<_>>().len() < busy.len();
    let notes = [
        (
            shares_tids || !job.crossed_threads.is_empty(),
            ".pfw has one well-nested call stack for each thread, so some self times will differ".into(),
        ),
        (!lost.is_empty(), format!(".pfw cannot hold {}, which are left out", lost.join(", "))),
        (!job.counters.is_empty(), "totals of the merged trace cover only the reads and writes that DXT traced".into()),
        (
            !job.gpu_streams.is_empty(),
            ".pfw cannot hold which threads are GPU streams; they become plain threads".into(),
        ),
        (
            job.members().any(|(_, process)| process.pid.is_none()),
            "processes without a pid get their rank as one".into(),
        ),
    ];
    notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect()
}
