//! Narrows a job to a window of time, with the calls that touch it.

use std::cmp::Reverse;

use dft_model::{Columns, Error, Event, EventChunk, Result};

use super::Lanes;
use crate::intervals::Interval;
use crate::{Filter, Job};

/// The window is closed, and in timestamps. With `clip`, calls are cut to it. The job must have all its columns.
pub fn slice(job: &Job, (start, end): Interval, clip: bool) -> Result<Job> {
    if start > end {
        return Err(Error::Usage("the time window ends before it starts".into()));
    }
    let origin = Lanes::of(job).origin_ns;
    let window = (start.saturating_add(origin), end.saturating_add(origin));
    let mut sliced = job.clone();
    sliced.retain_events(|_, chunk| {
        (0..chunk.len())
            .map(|row| job.aligned(chunk, row))
            .map(|(from, to)| from <= window.1 && to >= window.0)
            .collect()
    });
    // The filter would drop the events that start before the window, but is right for all other records.
    let mut events = std::mem::take(&mut sliced.recording_mut().events);
    let since_start = |time: i64| Some(time.saturating_sub(job.span.map_or(0, |span| span.0)));
    let (from_ns, to_ns) = (since_start(window.0), since_start(window.1.saturating_add(1)));
    sliced.apply(&Filter { from_ns, to_ns, ..Filter::default() })?;
    sliced.notes.clone_from(&job.notes);
    sliced.span = sliced.span.map(|(from, to)| (from.min(window.1), to.min(window.1)));
    if clip {
        events = separate_cut_regions(job, events, window);
        events.iter_mut().for_each(|chunk| cut(job, chunk, window));
    }
    sliced.recording_mut().events = events;
    Ok(sliced)
}

/// Cutting can give a region the very interval of one within it, and then the order of their rows says which is the
/// outer. So the regions to be cut move to chunks of their own, before or after the rest.
fn separate_cut_regions(job: &Job, mut events: Vec<EventChunk>, window: Interval) -> Vec<EventChunk> {
    let mut regions = Vec::new();
    for chunk in &mut events {
        let stays = |row| {
            let (from, to) = job.aligned(chunk, row);
            from >= window.0 && to <= window.1 || job.kinds[chunk.kind.at(row) as usize].io.is_some()
        };
        let stay: Vec<bool> = (0..chunk.len()).map(stays).collect();
        let moving = (0..chunk.len()).filter(|&row| !stay[row]);
        regions.extend(moving.map(|row| (event_at(chunk, row), chunk.args.get(row).to_owned())));
        if stay.contains(&false) {
            chunk.retain(&stay);
        }
    }
    let (mut before, mut after): (Vec<_>, Vec<_>) =
        regions.into_iter().partition(|(event, _)| job.process(event.thread).outer_first);
    before.sort_by_key(|(event, _)| (event.start_ns, Reverse(event.dur_ns)));
    after.sort_by_key(|(event, _)| (Reverse(event.start_ns), event.dur_ns));
    let [before, after] = [before, after].map(|regions| {
        let mut chunk = EventChunk::default();
        for (event, args) in regions {
            chunk.push(event, Columns::ALL);
            chunk.args.push(&args);
        }
        chunk
    });
    [before].into_iter().chain(events).chain([after]).filter(|chunk| !chunk.is_empty()).collect()
}

fn event_at(chunk: &EventChunk, row: usize) -> Event {
    let tags = chunk.tags.binary_search_by_key(&(row as u32), |tags| tags.row).ok().map(|index| chunk.tags[index]);
    Event {
        thread: chunk.thread.at(row),
        kind: chunk.kind.at(row),
        start_ns: chunk.start.at(row),
        dur_ns: chunk.dur.at(row),
        id: chunk.id.get(row),
        bytes: chunk.bytes.at(row),
        failed: chunk.failed[row],
        file: chunk.file.get(row),
        offset: chunk.offset.get(row),
        epoch: tags.and_then(|tags| tags.epoch),
        step: tags.and_then(|tags| tags.step),
    }
}

/// A read or write keeps the share of its bytes that falls in the window, as in a timeline, so bandwidths stay right.
fn cut(job: &Job, chunk: &mut EventChunk, window: Interval) {
    for row in 0..chunk.len() {
        let (from, to) = job.aligned(chunk, row);
        let (head, tail) = (window.0.max(from) - from, window.1.min(to) - from);
        if head == 0 && tail == chunk.dur.at(row) {
            continue;
        }
        let moves_data = job.kinds[chunk.kind.at(row) as usize].op().is_some_and(|op| op.moves_data());
        if let Some(bytes) = chunk.bytes.at(row).filter(|_| moves_data) {
            let moved_by =
                |time: i64| (i128::from(bytes) * i128::from(time) / i128::from(chunk.dur.at(row).max(1))) as i64;
            let (skipped, reached) = (moved_by(head), moved_by(tail));
            chunk.bytes.set(row, Some(reached - skipped));
            chunk.offset.set(row, chunk.offset.get(row).map(|offset| offset.saturating_add(skipped)));
        }
        chunk.start.set(row, chunk.start.at(row) + head);
        chunk.dur.set(row, tail - head);
    }
}
