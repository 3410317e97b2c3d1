//! Real files against the figures of each format's own tools. Runs when `DFT_CORPUS` names the corpus.

use std::path::{Path, PathBuf};

use dft_formats::{chrome::Chrome, darshan::Darshan, otf2::Otf2};
use dft_model::{Op, Recording, Set, Severity};
use serde_json::{Value, json};

use crate::{files_under, read};

/// Each `expected.json` of a format, with its folder.
fn cases(format: &str) -> Vec<(PathBuf, Value)> {
    let Some(corpus) = std::env::var_os("DFT_CORPUS") else { return Vec::new() };
    let files =
        files_under(&Path::new(&corpus).join(format)).into_iter().filter(|file| file.ends_with("expected.json"));
    files
        .map(|file| (file.parent().unwrap().into(), serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap()))
        .collect()
}

/// Compares every member of `found` that `expected` has too.
fn assert_agrees(found: &Value, expected: &Value, case: &str) {
    for (key, found) in found.as_object().unwrap().iter().filter(|(key, _)| expected.get(key).is_some()) {
        let close = |want: f64| found.as_f64().is_some_and(|found| (found - want).abs() <= want.abs() * 1e-9);
        let want = &expected[key];
        assert!(
            found == want || want.is_f64() && close(want.as_f64().unwrap()),
            "{case}: {key} is {found}, not {want}"
        );
    }
}

fn count_of(recording: &Recording, kind: &str) -> i64 {
    recording.problems.iter().filter(|problem| problem.kind == kind).map(|problem| problem.count).sum()
}

/// The number and the bytes of the events of one operation, whose category begins as given.
fn transfers(recording: &Recording, cat: &str, op: Op) -> (usize, i64) {
    let rows = recording.events.iter().flat_map(|chunk| chunk.kind.iter().zip(chunk.bytes.iter()));
    let rows = rows.filter(|row| {
        let kind = &recording.kinds[row.0 as usize];
        kind.op() == Some(op) && kind.cat.starts_with(cat)
    });
    rows.fold((0, 0), |(count, sum), (_, bytes)| (count + 1, sum + bytes.unwrap_or(0)))
}

#[test]
fn darshan() {
    for (folder, logs) in cases("darshan") {
        for (name, expected) in logs.as_object().unwrap() {
            let recording = read(&Darshan, &[folder.join(name)]).unwrap();
            assert!(recording.problems.iter().all(|problem| problem.severity != Severity::Damage), "{name}");
            let log = &recording.darshan.logs[0];
            let (second, end_ns) = (1_000_000_000, log.end_ns.unwrap());
            let found = json!({
                "log_version": log.log_version, "lib_version": log.lib_version, "byte_order": log.byte_order,
                "compression": log.compression, "nprocs": recording.processes.iter().filter(|p| !p.shared).count(),
                "jobid": log.jobid, "uid": log.uid, "name_records": log.name_records,
                "start_time_sec": log.start_ns / second, "start_time_nsec": log.start_ns % second,
                "end_time_sec": end_ns / second, "end_time_nsec": end_ns % second,
            });
            assert_agrees(&found, expected, name);
            assert!((log.run_ns.unwrap() as f64 / 1e9 - expected["run_time"].as_f64().unwrap()).abs() < 1e-6, "{name}");
            assert_eq!(recording.darshan.modules.len(), expected["modules"].as_object().unwrap().len(), "{name}");
            for module in &recording.darshan.modules {
                let expected = &expected["modules"][&*module.module];
                let segments = |op| transfers(&recording, module.module.trim_start_matches("DXT_"), op).0;
                let found = json!({
                    "version": module.version, "partial": module.partial, "records": module.records,
                    "shared_records": module.shared_records, "files": module.files, "bytes_read": module.bytes_read,
                    "bytes_written": module.bytes_written, "agg_time_by_slowest": module.agg_time_by_slowest,
                    "agg_perf_by_slowest": module.agg_perf_by_slowest, "read_segments": segments(Op::Read),
                    "write_segments": segments(Op::Write),
                });
                assert!(expected.is_object(), "{name} has no {}", module.module);
                assert_agrees(&found, expected, &format!("{name} {}", module.module));
                for (layer, expected) in expected["layers"].as_object().into_iter().flatten() {
                    let maps =
                        recording.heatmaps.iter().filter(|map| layer[8..].eq_ignore_ascii_case(map.layer.name()));
                    let read: i64 = maps.clone().flat_map(|map| &map.read).sum();
                    let written: i64 = maps.flat_map(|map| &map.written).sum();
                    assert_agrees(&json!({"bytes_read": read, "bytes_written": written}), expected, name);
                }
            }
        }
    }
}

#[test]
fn otf2() {
    for (folder, expected) in cases("otf2") {
        let case = folder.to_str().unwrap();
        let recording = read(&Otf2, &[folder.join(expected["anchor"].as_str().unwrap())]).unwrap();
        assert!(recording.problems.iter().all(|problem| problem.severity != Severity::Damage), "{case}");
        let found = json!({
            "locations": recording.threads.len(),
            "unmatched_enters": count_of(&recording, "unmatched_enter"),
            "unmatched_leaves": count_of(&recording, "unmatched_leave"),
            "improperly_nested_leaves": count_of(&recording, "crossed_regions"),
        });
        assert_agrees(&found, &expected, case);
        for (kind, count) in expected["events_by_kind"].as_object().unwrap() {
            let found = match kind.as_str() {
                "Enter" => recording.event_count() + count_of(&recording, "unmatched_enter") as usize,
                "Leave" => recording.event_count() + count_of(&recording, "unmatched_leave") as usize,
                "Metric" => continue,
                _ => recording.instants.iter().filter(|instant| *instant.name == **kind).count(),
            };
            assert_eq!(found, *count, "{case}: {kind}");
        }
        let messages = &recording.messages;
        assert!(messages.iter().all(|message| message.recv_ns.is_some()), "{case}");
        let bytes: i64 = messages.iter().map(|message| message.bytes).sum();
        assert_agrees(&json!({"count": messages.len(), "bytes": bytes}), &expected["messages"], case);
        for pair in expected["messages"]["by_world_rank"].as_array().into_iter().flatten() {
            let between =
                messages.iter().filter(|m| json!([m.sender, m.receiver]) == json!([pair["sender"], pair["receiver"]]));
            assert_eq!(between.map(|message| message.bytes).sum::<i64>(), pair["bytes"], "{case}");
        }
        let [read, write, sync] = [Op::Read, Op::Write, Op::Sync].map(|op| transfers(&recording, "", op));
        let io = json!({"read_count": read.0, "read_bytes": read.1, "write_count": write.0, "write_bytes": write.1, "flush_count": sync.0});
        assert_agrees(&io, &expected["io"], case);
    }
}

#[test]
fn chrome() {
    for (folder, expected) in cases("chrome") {
        let (case, files) = (folder.to_str().unwrap(), expected["files"].as_object().unwrap());
        let recording = read(&Chrome, &files.keys().map(|name| folder.join(name)).collect::<Vec<_>>()).unwrap();
        assert_eq!(recording.problems, [], "{case}");
        let ranks = recording.processes.iter().map(|process| json!(process.rank.as_ref().map(|rank| rank.0)));
        assert!(ranks.eq(files.values().map(|file| file["rank"].clone())), "{case}: {:?}", recording.processes);
        let kinds: Vec<_> = recording
            .events
            .iter()
            .flat_map(|chunk| chunk.kind.iter())
            .map(|kind| &recording.kinds[kind as usize])
            .collect();
        let threads = recording
            .events
            .iter()
            .flat_map(|chunk| chunk.thread.iter())
            .map(|thread| recording.threads[thread as usize]);
        let found = json!({
            "calls": kinds.len(),
            "regions": kinds.iter().map(|kind| &kind.name).collect::<Set<_>>().len(),
            "locations": threads.collect::<Set<_>>().len(),
        });
        assert_agrees(&found, &expected, case);
        for (cat, count) in expected["complete_events_by_category"].as_object().unwrap() {
            assert_eq!(kinds.iter().filter(|kind| *kind.cat == **cat).count(), *count, "{case}: {cat}");
        }
    }
}
