//! Seeded property tests: however the work is cut up and whichever path decodes a line, the result is the same.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::PathBuf;
use std::sync::Arc;

use dft_model::{Aggregate, Columns, Progress, Recording};
use fastrand::Rng;
use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::TempDir;

use crate::decode::{Builder, Decoder};
use crate::scan::Tuning;
use crate::shape::Shapes;
use crate::text::{PADDING, Padded};
use crate::{OnePass, RunFacts, Scan};

/// One split, one piece, and serde_json for every line.
const REFERENCE: Tuning =
    Tuning { split_bytes: Some(u64::MAX), piece_bytes: 1 << 24, chunk_rows: usize::MAX, shapes: false };

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn number(random: &mut Rng) -> String {
    let digits = random.choice([1, 1, 2, 3, 5, 8, 9, 16, 17, 19]).unwrap();
    random.u64(..10_u64.pow(digits)).to_string()
}

fn odd_value(random: &mut Rng) -> String {
    let values = [
        "-1",
        "1.5",
        "2.0",
        "1e3",
        "null",
        "true",
        "\"\"",
        "\"7\"",
        "\"07\"",
        "\"train\"",
        "[1,20]",
        "{\"b\":1,\"a\":\"x1\"}",
        "-0.25E+2",
        "\"-1\"",
        "\"2.5\"",
        "[ ]",
        r#"[1.5, {"k": [null, "]\u00e9"]}]"#,
        r#""\"}\/\ud83d""#,
    ];
    let texts =
        ["\"a b\"", "\"caf\u{e9}\"", "\"tab\\t\"", "\"q\\\"\"", "18446744073709551615", "99999999999999999999999"];
    pick(random, &[&values[..], &texts[..]].concat()).into()
}

/// A time, at times with a fraction or an exponent.
fn time(random: &mut Rng, whole: u64, is_fractional: bool) -> String {
    match random.u8(..8) {
        0 if is_fractional => format!("{}e1", whole / 10),
        1..6 if is_fractional => format!("{whole}.{}", number(random)),
        _ => whole.to_string(),
    }
}

/// A process's trace in one of the dialects, with the oddities that real ones have.
fn process_text(random: &mut Rng, pid: u32, lines: usize) -> String {
    let (quote, integer_phases, spaced) =
        (if random.u8(..4) == 0 { "\"" } else { "" }, random.bool(), random.u8(..5) == 0);
    let [is_fractional, stray_commas, many_names] = [(); 3].map(|()| random.u8(..4) == 0);
    let hash_quote = pick(random, &["\"", ""]);
    let (complete, metadata) = if integer_phases { ("1", "4") } else { ("\"X\"", "\"M\"") };
    let line_end = pick(random, &["\n", "\n", "\r\n", ",\n", " \n\n  "]);
    let host = format!("\"hhash\":{hash_quote}{}{hash_quote}", 100 + pid % 2);
    let mut text = String::from(if integer_phases { "" } else { "[\n" });
    let describe = |record: &str, name: &str, value: String| {
        format!(
            r#"{{"name":"{record}","cat":"dftracer","pid":{pid},"tid":{pid},"ph":{metadata},"args":{{{host},"name":"{name}","value":{value}}}}}"#
        )
    };
    text += &(describe("HH", &format!("node{}", pid % 2), (100 + pid % 2).to_string()) + line_end);
    let mut ts = 1_700_000_000_000_000_u64;
    if random.u8(..3) == 0 {
        text += &(describe("CM", "time_metric", "\"NS\"".into()) + line_end);
        ts *= 1000;
    }
    for id in 0..lines {
        let hash = format!("{hash_quote}{}{hash_quote}", random.u32(1..12).pow(5));
        let mut line = if random.u8(..6) == 0 {
            describe(
                "FH",
                &format!("/data/{}{}", pick(random, &["a", "b c", "\u{e9}", "new\nline"]), number(random)),
                hash,
            )
        } else {
            ts += random.u64(..2000);
            let region = format!("{}{}", pick(random, &["f", "f", "\u{e9} ", r#"\"q\""#]), number(random));
            let (cat, name) = match random.usize(..if many_names { 30 } else { 5 }) {
                index @ ..4 => {
                    [("POSIX", "read"), ("POSIX", "pwrite64"), ("POSIX", "lseek"), ("STDIO", "fread")][index]
                }
                4 => ("app", "step"),
                _ => (pick(random, &["app", "py"]), &*region),
            };
            let (phase, keys) = match random.u8(..12) {
                0 => (if integer_phases { "3" } else { "\"C\"" }, ["dft_cnt", "ret_sum", "dur", "ret_min", "size"]),
                1 => (if integer_phases { "2" } else { "\"C\"" }, ["value", "load", "step", "name", "note"]),
                _ => (complete, ["note", "ret", "size", "offset", "epoch"]),
            };
            let mut args = host.clone();
            for key in keys.into_iter().take(random.usize(1..=5)) {
                let value =
                    if random.u8(..8) == 0 { odd_value(random) } else { format!("{quote}{}{quote}", number(random)) };
                write!(args, ",\"{key}\":{value}").unwrap();
            }
            let dur = random.u64(..1200);
            let fields = [
                ("id", id.to_string()),
                ("pid", pid.to_string()),
                ("tid", random.u64(1..3).to_string()),
                ("ts", time(random, ts, is_fractional)),
                ("dur", time(random, dur, is_fractional)),
            ];
            let fields = fields.map(|(key, value)| format!("\"{key}\":{quote}{value}{quote}")).join(",");
            let stray = if stray_commas { "," } else { "" };
            format!(
                r#"{{"name":"{name}","cat":"{cat}",{fields},"ph":{phase},"args":{{{args},"fhash":{hash}{stray}}}}}"#
            )
        };
        if spaced {
            line = line.replace("\":", "\": ");
        }
        text += &(line + line_end);
    }
    text + if integer_phases { "" } else { "]" }
}

fn mutate(random: &mut Rng, text: &mut Vec<u8>) {
    for _ in 0..text.len() / 400 {
        let (at, byte) = (random.usize(..text.len()), random.choice(*b"\"\\{}[],:0019-.e \n\t\0\xff\xc3x").unwrap());
        match random.u8(..3) {
            0 => text[at] = byte,
            1 => text.insert(at, byte),
            _ => drop(text.remove(at)),
        }
    }
}

/// Members end anywhere, also within a line.
fn gzip(random: &mut Rng, text: &[u8]) -> Vec<u8> {
    let mut members = Vec::new();
    for part in text.chunks(random.choice([90, 700, 5000, 1 << 20]).unwrap()) {
        let mut member = GzEncoder::new(&mut members, Compression::new(random.u32(1..7)));
        member.write_all(part).unwrap();
        member.finish().unwrap();
    }
    members
}

fn write_files(files: &[Vec<u8>]) -> (TempDir, Vec<PathBuf>) {
    let folder = TempDir::new().unwrap();
    let paths: Vec<PathBuf> = (0..files.len()).map(|index| folder.path().join(format!("{index}.pfw"))).collect();
    paths.iter().zip(files).for_each(|(path, bytes)| std::fs::write(path, bytes).unwrap());
    (folder, paths)
}

fn random_tuning(random: &mut Rng) -> Tuning {
    let mut size = |sizes: [usize; 4]| random.choice(sizes).unwrap();
    let split_bytes = Some(size([61, 997, 9973, 1 << 30]) as u64);
    Tuning {
        split_bytes,
        piece_bytes: size([7, 300, 4096, 1 << 18]),
        chunk_rows: size([1, 10, 100, 1 << 16]),
        shapes: true,
    }
}

/// Everything that a user can see of a recording, line by line.
fn spelled(recording: &Recording) -> Vec<String> {
    let mut lines = Vec::new();
    for chunk in &recording.events {
        for row in 0..chunk.len() {
            let thread = recording.threads[chunk.thread.at(row) as usize];
            let process = &recording.processes[thread.process as usize];
            let tags = chunk.tags.iter().find(|tags| tags.row as usize == row).map(|tags| (tags.epoch, tags.step));
            lines.push(format!(
                "{:?} {:?} {:?} {:?} {}",
                (&process.host, process.pid, thread.tid, &recording.kinds[chunk.kind.at(row) as usize]),
                (chunk.id.get(row), chunk.start.at(row), chunk.dur.at(row), chunk.bytes.at(row), chunk.offset.get(row)),
                (chunk.failed[row], tags),
                chunk.file.get(row).map(|file| recording.files.get(file)),
                chunk.args.get(row),
            ));
        }
    }
    let of_thread = |thread: u32| (recording.threads[thread as usize].tid, recording.process_of(thread));
    lines.extend(recording.aggregates.iter().map(|aggregate| {
        let Aggregate { thread, kind, file, start_ns, calls, dur_ns, bytes, lower_bound, args } = aggregate;
        let names = (of_thread(*thread), &recording.kinds[*kind as usize], file.map(|file| recording.files.get(file)));
        format!("{names:?} {:?} {args}", (start_ns, calls, dur_ns, bytes, lower_bound))
    }));
    lines.extend(recording.samples.iter().map(|s| format!("{:?}", (of_thread(s.thread), s.time_ns, &s.name, s.value))));
    // A hash that is lacking is counted once in each split that uses it.
    let exact = recording.problems.iter().filter(|problem| !problem.kind.ends_with("_hash"));
    lines.extend(exact.map(|problem| format!("{} {} {}", problem.kind, problem.count, problem.detail)));
    lines
}

fn read(paths: &[PathBuf], tuning: Tuning, threads: usize) -> Vec<String> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
    spelled(&pool.install(|| Scan::tuned(paths, Columns::ALL, tuning)?.read(&Progress::default())).unwrap().0)
}

#[track_caller]
fn assert_same(found: &[String], expected: &[String], seed: u64) {
    found.iter().zip(expected).for_each(|(found, expected)| assert_eq!(found, expected, "seed {seed}"));
    assert_eq!(found.len(), expected.len(), "seed {seed}");
}

#[test]
fn the_fast_path_equals_the_general_parser_however_the_work_is_cut() {
    for seed in 0..150 {
        let random = &mut Rng::with_seed(seed);
        let mut text = (1..4).map(|pid| process_text(random, pid, 150)).collect::<String>().into_bytes();
        if seed % 3 > 0 {
            mutate(random, &mut text);
        }
        let (_folder, paths) = write_files(&[text.clone(), gzip(random, &text)]);
        let expected = read(&paths[..1], REFERENCE, 1);
        assert!(expected.len() > 150, "seed {seed} leaves too few events to show anything");
        for path in paths.chunks(1) {
            assert_same(&read(path, random_tuning(random), random.usize(1..5)), &expected, seed);
        }
    }
}

#[test]
fn awkward_lines_take_the_fast_path() {
    let line = |name: &str, times: &str, phase: u8, args: &str| {
        format!(r#"{{"name":"{name}","cat":"app","pid":1,"tid":1,{times},"ph":{phase},"args":{{{args}}}}}"#)
    };
    let event = |args: String| line("f", r#""ts":1,"dur":2"#, 1, &args);
    let cases: [&dyn Fn(usize) -> String; 9] = [
        &|n| line(&format!("step {n}"), r#""ts":1,"dur":2"#, 1, ""),
        &|n| line("f", &format!(r#""ts":{n}.{n},"dur":1e-{}"#, n % 3), 1, ""),
        &|n| line("read", r#""ts":1"#, 3, &format!(r#""dft_cnt":{n},"dur_sum":{n}"#)),
        &|n| line("cpu", r#""ts":1"#, 2, &format!(r#""load":0.{n}"#)),
        &|n| event(format!(r#""ret":{n},"#)),
        &|n| event(format!(r#""text":"a \"b\" {n}\n","step":"s{n}""#)),
        &|n| event(format!(r#""size":{:?}"#, vec![n; n % 50])),
        &|n| event((0..100).map(|key| format!(r#""k{key}":{n}"#)).collect::<Vec<_>>().join(",")),
        &|n| {
            event(
                (0..9).map(|key| format!(r#""k{key}":{}"#, ["1", "null"][n >> key & 1])).collect::<Vec<_>>().join(","),
            )
        },
    ];
    for case in cases {
        let (mut shapes, mut builder) = (Shapes::default(), Builder::new(Columns::ALL, Default::default()));
        let lesson = (0..300).map(|n| case(n) + "\n").collect::<String>();
        let padded = |text: &str| [text.as_bytes(), &[0; PADDING]].concat();
        let mut decoder = Decoder { path: "".as_ref(), shapes: Some(&mut shapes), builder: &mut builder };
        decoder.decode(Padded { bytes: &padded(&lesson), len: lesson.len() }).unwrap();
        for line in (300..600).map(case) {
            let found = shapes.find(&padded(&line), &mut [0; _]).map(|found| found.len);
            assert_eq!(found, Some(line.len()), "{line}");
        }
    }
}

#[test]
fn a_cut_gzip_file_gives_a_prefix_of_its_events_and_one_problem() {
    for seed in 0..100 {
        let random = &mut Rng::with_seed(seed);
        let text = process_text(random, 1, 300).replace("\"fhash\"", "\"other\"");
        let whole = gzip(random, text.as_bytes());
        let cut = whole[..random.usize(1..whole.len())].to_vec();
        let mut intact = Vec::new();
        let clean_end =
            std::io::Read::read_to_end(&mut flate2::read::MultiGzDecoder::new(&cut[..]), &mut intact).is_ok();
        let (_folder, paths) = write_files(&[intact, cut]);
        let events = |lines: Vec<String>| lines.into_iter().partition::<Vec<_>, _>(|line| line.starts_with('('));
        let (found, problems) = events(read(&paths[1..], random_tuning(random), 2));
        assert_same(&found, &events(read(&paths[..1], REFERENCE, 1)).0, seed);
        assert!(
            clean_end || problems.iter().any(|problem| problem.starts_with("truncated")),
            "seed {seed}: {problems:?}"
        );
    }
}

#[test]
fn a_scan_and_its_facts_survive_serialisation() {
    for seed in 0..20 {
        let random = &mut Rng::with_seed(seed);
        let texts: Vec<String> = (1..4).map(|pid| process_text(random, pid, 120)).collect();
        // The last input repeats the first, and hashes cross files.
        let files = [gzip(random, texts[0].as_bytes()), texts[1].clone().into_bytes(), texts.concat().into_bytes()];
        let (_folder, paths) = write_files(&files);
        let mut scan = Scan::tuned(&paths, Columns::ALL, random_tuning(random)).unwrap();
        let (recording, facts) = scan.read(&Progress::default()).unwrap();
        assert!(recording.problems.iter().any(|problem| problem.kind == "duplicate_input"));

        let sent = serde_json::to_string(&(scan, facts)).unwrap();
        let (scan, facts): (Scan, RunFacts) = serde_json::from_str(&sent).unwrap();
        let events: Vec<_> =
            (0..scan.splits().len()).flat_map(|split| scan.read_split(split, &facts).unwrap()).collect();
        assert!(events == recording.events, "seed {seed}");
    }
}

#[test]
fn one_pass_is_confirmed_exactly_when_it_was_right() {
    for seed in 0..60 {
        let random = &mut Rng::with_seed(seed);
        let mut texts: Vec<String> = (1..4).map(|pid| process_text(random, pid, 100)).collect();
        match seed % 4 {
            1 => texts.push(texts[0].clone()),
            2 => texts[1] = texts[1].repeat(2),
            3 => texts[2] = texts[2].replace("\"NS\"", "\"MS\""),
            _ => {}
        }
        let (_folder, paths) = write_files(&texts.into_iter().map(String::into_bytes).collect::<Vec<_>>());
        let mut scan = Scan::tuned(&paths, Columns::default(), random_tuning(random)).unwrap();
        let pass = OnePass::new(scan.clone(), Arc::default());
        let mut streamed = Vec::new();
        for index in 0..pass.split_count() {
            let mut split = pass.open(index).unwrap();
            while split.advance().unwrap() {
                streamed.extend_from_slice(&split.chunk().dur.all());
            }
        }
        let settled: Vec<i64> = scan
            .read(&Progress::default())
            .unwrap()
            .0
            .events
            .into_iter()
            .flat_map(|chunk| chunk.dur.all().into_owned())
            .collect();
        assert_eq!(pass.confirm().is_some(), streamed == settled, "seed {seed}");
    }
}
