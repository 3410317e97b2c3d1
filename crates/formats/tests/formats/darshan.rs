use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use dft_formats::darshan::Darshan;
use dft_model::{Layer, Recording};

use crate::darshan_writer::Field::{Float, Int, Text};
use crate::darshan_writer::{LogWriter, START_NS};
use crate::{events, gzip, problems, read_files};

pub fn sample(log: LogWriter) -> LogWriter {
    (log.posix_reads(1, -1, 4, 3 << 20, 2.0).posix_reads(2, 1, 1, 1 << 20, 1.0))
        .dxt(1, 1, &[(0, 5, 3.0, 3.5)], &[(10, 20, 1.0, 1.25)])
        .dxt(2, 1, &[], &[(0, 7, 2.0, 2.000000001)])
}

fn read_log(log: &LogWriter) -> Recording {
    read_files(&Darshan, &[("a.darshan", &log.bytes())]).unwrap()
}

/// Reads logs of single processes, each given as a job id, a pid, a start and an end.
fn runs_of(logs: &[(i64, i64, i64, i64)]) -> Vec<Option<String>> {
    let file = |&(jobid, pid, start, end)| {
        let log = LogWriter { jobid, start, end: Some(end), nprocs: 1, ..LogWriter::default() };
        (format!("me_app_id{jobid}-{pid}_1-2-{start}-4_1.darshan"), log.posix_reads(1, 0, pid, 1, 1.0).bytes())
    };
    let files: Vec<_> = logs.iter().map(file).collect();
    let files: Vec<_> = files.iter().map(|(name, bytes)| (name.as_str(), bytes.as_slice())).collect();
    let recording = read_files(&Darshan, &files).unwrap();
    recording.processes.iter().map(|process| process.run.as_deref().map(String::from)).collect()
}

#[test]
fn every_container_gives_the_same_records() {
    for version in ["3.00", "3.10", "3.20", "3.21", "3.41"] {
        for (big_endian, compression) in [false, true].into_iter().flat_map(|big| [0, 1, 2].map(|code| (big, code))) {
            let log = LogWriter { version, big_endian, compression, partial_slots: 2, ..LogWriter::default() };
            let recording = read_log(&sample(log));
            let expected = [
                "1 read 1000000000+250000000 /data/a 20B @10",
                "1 read 2000000000+1 /data/b 7B @0",
                "1 write 3000000000+500000000 /data/a 5B @0",
            ];
            assert_eq!(events(&recording, START_NS), expected, "{version} {big_endian} {compression}");
            let totals: Vec<_> = recording.counters.iter().map(|c| (c.reads, c.bytes_read, c.read_ns)).collect();
            assert_eq!(
                totals,
                [(Some(4), Some(3 << 20), Some(2_000_000_000)), (Some(1), Some(1 << 20), Some(1_000_000_000))]
            );
            // Rank 1's second, and a second of the slowest rank on the shared file, for 4 MiB.
            let posix = &recording.darshan.modules[0];
            assert_eq!(
                (posix.agg_time_by_slowest, posix.agg_perf_by_slowest, posix.partial),
                (Some(2.0), Some(2.0), true)
            );
            assert_eq!(problems(&recording)[0], ("partial", 1));
            assert_eq!((&*recording.darshan.logs[0].command, &*recording.darshan.mounts[0].mount), ("app -n", "/data"));
        }
    }
}

#[test]
fn shared_records_have_no_rank_and_idle_ranks_are_listed() {
    let recording = read_log(&sample(LogWriter::default()));
    let processes =
        recording.processes.iter().map(|p| (p.shared, p.rank.as_ref().map(|rank| rank.0), p.host.as_deref()));
    assert_eq!(
        processes.collect::<Vec<_>>(),
        [(true, None, None), (false, Some(1), Some("n1")), (false, Some(0), None)]
    );
    assert!(recording.processes.iter().all(|process| process.counted && process.run.is_none()));
}

#[test]
fn old_modules_fill_the_columns_of_today() {
    let log = LogWriter::default().counters((1, 2, 79), [1, 0], &[(1, Int(5)), (5, Int(-1))]).counters(
        (5, 1, 4),
        [1, 0],
        &[(0, Int(2)), (1, Int(3))],
    );
    let recording = read_log(&log);
    let cell = |table: usize, name| {
        recording.raw_records[table]
            .batch
            .column_by_name(name)
            .unwrap()
            .as_primitive::<Int64Type>()
            .iter()
            .next()
            .unwrap()
    };
    assert_eq!([cell(0, "posix_reads"), cell(0, "posix_mmaps"), cell(0, "posix_dups")], [Some(5), None, None]);
    assert_eq!(cell(1, "pnetcdf_file_opens"), Some(5));
}

#[test]
fn streams_among_the_first_posix_records_are_stdio() {
    let recording =
        read_log(&LogWriter::default().counters((1, 1, 83), [1, 0], &[(6, Int(1)), (7, Int(3)), (13, Int(90))]));
    let totals = &recording.counters[0];
    assert_eq!(
        (totals.layer, totals.opens, totals.reads, totals.bytes_read),
        (Layer::Stdio, Some(1), Some(3), Some(90))
    );
    assert_eq!(recording.darshan.modules[0].records, Some(0));
}

#[test]
fn dxt_with_threads_and_without_counters() {
    let segment = |start: f64, pthread| [Int(0), Int(8), Float(start), Float(start + 1.0), Int(pthread)];
    let header = [Int(1), Int(0), Int(0), Text("n1", 64), Int(0), Int(2)];
    let recording =
        read_log(&LogWriter::default().record(10, 2, &[&header[..], &segment(0.0, 5), &segment(0.5, 6)].concat()));
    let tids: Vec<_> = recording.events[0].thread.iter().map(|thread| recording.threads[thread as usize].tid).collect();
    assert_eq!(tids, [Some(5), Some(6)]);
    assert_eq!(recording.counters.iter().filter_map(|totals| totals.bytes_read).sum::<i64>(), 16);
}

#[test]
fn lustre_components_and_heatmaps() {
    let component = |size, count| [Int(size), Int(count), Int(0), Int(0), Int(0), Int(-1), Int(0), Text("fast", 16)];
    let fields = [&[Int(1), Int(0), Int(2), Int(2)][..], &component(1024, 2), &component(-1, 0), &[Int(7), Int(8)]];
    let recording = read_log(&LogWriter::default().record(8, 2, &fields.concat()).heatmap(1, 0.2, &[3, 4]));
    let text = |name| recording.raw_records[0].batch.column_by_name(name).unwrap().as_string_view().value(0);
    assert_eq!(text("lustre_ost_ids"), "[7,8]");
    assert_eq!(text("lustre_components").matches(r#""pool":"fast""#).count(), 1);
    let map = &recording.heatmaps[0];
    assert_eq!(
        (map.layer, map.start_ns, map.bin_ns, &*map.read, &*map.written),
        (Layer::Posix, START_NS, 200_000_000, &[3, 4][..], &[0, 0][..])
    );
}

#[test]
fn doubts_are_named_and_do_not_stop_the_rest() {
    let log = LogWriter { end: None, ..LogWriter::default() }.posix_reads(1, 0, 1, 10, -3.0).record(12, 1, &[Int(0)]);
    let recording = read_log(&log);
    assert_eq!(problems(&recording), [("module_skipped", 1), ("bad_timer", 1), ("unfinished", 1)]);
    assert_eq!(recording.problems[0].detail, "the MDHIM module (version 1) is not decoded");
    assert_eq!((recording.counters[0].bytes_read, recording.counters[0].read_ns), (Some(10), None));
}

#[test]
fn logs_are_grouped_into_jobs() {
    let job = |name: &str| Some(name.to_string());
    assert_eq!(runs_of(&[(5, 100, 0, 1), (5, 101, 50, 51)]), [None, None], "one scheduler's job");
    assert_eq!(runs_of(&[(5, 100, 0, 9), (6, 101, 1, 2)]), [job("5"), job("6")], "two at once");
    assert_eq!(
        runs_of(&[(100, 100, 0, 5), (101, 101, 4, 9), (102, 102, 8, 12)]),
        [None, None, None],
        "overlapping pids"
    );
    assert_eq!(runs_of(&[(100, 100, 0, 5), (100, 101, 7, 9)]), [None, None], "a fork that outlives its parent");
    assert_eq!(runs_of(&[(100, 100, 0, 5), (101, 101, 5, 9)]), [job("100"), job("101")], "one after the other");
    assert_eq!(runs_of(&[(7, 7, 0, 5), (7, 7, 60, 65)]), [job("7"), job("7-2")], "a pid used again");
}

#[test]
fn copies_and_unreadable_logs_are_left_out() {
    let log = sample(LogWriter::default()).bytes();
    let files = [("a.darshan", &log[..]), ("a.darshan.gz", &gzip(&log)), ("b.darshan_partial", &[0; 500])];
    let recording = read_files(&Darshan, &files).unwrap();
    assert_eq!((recording.event_count(), problems(&recording)), (3, vec![("duplicate", 1), ("unreadable", 1)]));
    let error = read_files(&Darshan, &[("a.darshan", &log[..100])]).unwrap_err().to_string();
    assert!(error.ends_with("a.darshan: the file ends at offset 100, within the Darshan header"), "{error}");
}

#[test]
fn damage_keeps_what_is_intact() {
    let mut log = sample(LogWriter::default()).bytes();
    let recording = read_files(&Darshan, &[("cut", &log[..log.len() - 12])]).unwrap();
    assert_eq!(
        (recording.counters.len(), recording.event_count(), problems(&recording)),
        (2, 2, vec![("truncated", 1)])
    );
    *log.last_mut().unwrap() ^= 1;
    let recording = read_files(&Darshan, &[("bad checksum", &log)]).unwrap();
    assert_eq!((recording.event_count(), problems(&recording)), (2, vec![("corrupt", 1)]));
    let absurd = [Int(1), Int(0), Int(0), Text("n1", 64), Int(1 << 60), Int(0), Int(0), Int(0), Int(0), Int(0)];
    let recording = read_log(&LogWriter { nprocs: 1 << 50, ..LogWriter::default() }.record(10, 1, &absurd));
    assert_eq!((recording.event_count(), problems(&recording)), (0, vec![("bad_record", 1), ("ranks_not_listed", 1)]));
}

#[test]
fn a_record_can_span_streams_and_batches() {
    let reads: Vec<_> = (0..200_000).map(|index| (index, 1, index as f64, index as f64)).collect();
    let mut log = LogWriter::default().dxt(1, 0, &[], &reads).dxt(2, 1, &[], &reads[..5]);
    let content: Vec<u8> = log.records.drain(..).flat_map(|record| record.2).collect();
    log.records = content.chunks(999_999).map(|part| (10, 1, part.to_vec())).collect();
    let recording = read_log(&log);
    let offsets = recording.events.iter().flat_map(|chunk| chunk.offset.iter().flatten());
    assert!(offsets.eq((0..200_000).chain(0..5)));
    assert_eq!((recording.darshan.modules[0].records, problems(&recording)), (Some(2), vec![]));
}
