use std::path::Path;

use dft_formats::chrome::{Chrome, EXPORT_OPENING, read_in_blocks};
use dft_model::{Candidate, Columns, Format, GpuStream, Recording};
use serde_json::{Value, json};

use crate::{events, gzip, problems, read_files, request};

pub const PYTORCH: &str = r#"{"schemaVersion": 1, "distributedInfo": {"backend": "nccl", "rank": 3}, "env": "TOKEN=hunter2",
"traceEvents": [
  {"ph": "X", "cat": "cuda_runtime", "name": "launch", "pid": 40, "tid": 7, "ts": 4203669604595.407, "dur": 1.5,
   "args": {"correlation": 12}},
  {"ph": "X", "cat": "kernel", "name": "k<\"a\">", "pid": 0, "tid": 7, "ts": 4203669604600, "dur": 2e1,
   "args": {"grid": [1, 2], "correlation": 12, "bandwidth": inf}},
  {"ph": "s", "id": 12, "pid": 40, "tid": 7, "ts": 4203669604595.407, "name": "ac2g"},
  {"ph": "C", "name": "memory", "pid": 40, "tid": 7, "ts": 4203669604596, "args": {"used": 2.5}},
  {"ph": "M", "name": "process_name", "pid": 40, "tid": 0, "args": {"name": "python"}},
  {"ph": "M", "name": "process_name", "pid": 1, "tid": 0, "args": {"name": "an idle GPU"}},
  {"ph": "X", "cat": "Trace", "name": "PyTorch Profiler (0)", "pid": "Spans", "tid": "PyTorch Profiler",
   "ts": 4203669604590, "dur": 40}
], "host_name": "n1", "baseTimeNanoseconds": 1735632360000000000}"#;

fn read_text(text: impl AsRef<[u8]>) -> Recording {
    read_files(&Chrome, &[("trace.json", text.as_ref())]).unwrap()
}

#[test]
fn a_pytorch_trace_is_one_process_with_its_streams() {
    let recording = read_text(PYTORCH);
    let expected = ["0 launch 5407+1500", "1 k<\"a\"> 10000+20000", "2 PyTorch Profiler (0) 0+40000"];
    assert_eq!(events(&recording, 1_735_632_360_000_000_000 + 4_203_669_604_590_000), expected);
    let [process] = &recording.processes[..] else { panic!("{:?}", recording.processes) };
    let facts = (process.pid, process.rank.as_ref().unwrap().0, process.host.as_deref(), process.command.as_deref());
    assert_eq!(facts, (Some(40), 3, Some("n1"), Some("python")));
    assert_eq!(recording.threads.iter().map(|thread| thread.tid).collect::<Vec<_>>(), [Some(7), Some(-2), None]);
    assert_eq!(recording.gpu_streams, [GpuStream { thread: 1, device: Some(0) }]);
    assert_eq!([0, 1].map(|row| recording.events[0].id.get(row)), [Some(12); 2]);
    assert_eq!(recording.events[0].args.get(1), r#"{"grid":[1,2],"correlation":12,"bandwidth":"inf"}"#);
    assert_eq!((&*recording.samples[0].name, recording.samples[0].value), ("memory.used", 2.5));
    assert_eq!(problems(&recording), []);
    assert!(!format!("{recording:?}").contains("hunter2"));
}

#[test]
fn whole_numbers_may_be_written_as_floats_and_null_names_nothing() {
    let floats =
        [("\": 40,", "\": 40.0,"), ("\": 3}", "\": 3.0}"), ("\": 12", "\": 12.0"), ("32360000000000", "32360e9")];
    let recording = read_text(floats.iter().fold(PYTORCH.to_string(), |text, (from, to)| text.replace(from, to)));
    assert_eq!(events(&recording, 0), events(&read_text(PYTORCH), 0));
    let process = &recording.processes[0];
    assert_eq!((process.pid, process.rank.as_ref().unwrap().0, recording.events[0].id.get(0)), (Some(40), 3, Some(12)));
    let nulls = read_text(r#"[{"ph":"X","name":"null","cat":null,"pid":null,"tid":null,"ts":1,"dur":1}]"#);
    assert_eq!((&*nulls.kinds[0].name, &*nulls.kinds[0].cat, &nulls.processes[0].command), ("null", "", &None));
}

#[test]
fn begin_and_end_events_pair_up_in_order_of_time() {
    let recording = read_text(
        r#"[{"ph":"E","pid":1,"tid":1,"ts":9}, {"ph":"B","name":"outer","pid":1,"tid":1,"ts":1,"args":{"step":4}},
        {"ph":"B","name":"inner","pid":1,"tid":1,"ts":2}, {"ph":"B","name":"endless","pid":2,"tid":1,"ts":2},
        {"ph":"E","name":"inner","pid":1,"tid":1,"ts":3}, {"ph":"E","name":"stray","pid":1,"tid":1,"ts":4},"#,
    );
    assert_eq!(events(&recording, 0), ["0 outer 1000+8000", "0 inner 2000+1000"]);
    assert_eq!((recording.processes.len(), recording.events[0].tags[0].step), (2, Some(4)));
    assert_eq!(problems(&recording), [("unmatched_enter", 1), ("unmatched_leave", 1)]);
}

#[test]
fn times_are_exact() {
    let cases = [
        ("1712195495519957.412", 1_712_195_495_519_957_412),
        ("1.712195495519957412E15", 1_712_195_495_519_957_412),
        ("\"12.5\"", 12_500),
        ("0.0005", 1),
        ("68.00000000000001", 68_000),
        ("-1.25", -1250),
    ];
    for (text, expected) in cases {
        assert_eq!(
            read_text(format!(r#"[{{"ph":"X","ts":{text},"dur":1}}]"#)).events[0].start.all()[..],
            [expected],
            "{text}"
        );
    }
    assert_eq!(problems(&read_text(r#"[{"ph":"X","ts":1e30,"dur":1}]"#)), [("no_timestamp", 1)]);
}

#[test]
fn any_block_size_agrees_with_a_plain_json_parser() {
    let mut random = fastrand::Rng::with_seed(1);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.json");
    // These look like the places where one event ends and the next begins.
    let names = ["plain", "a}, {\"ph\": \"X\"", "\\", "é\n", "]}", "},{"];
    for round in 0..60 {
        let event = |ts: i64| {
            let (name, word) = (names[random.usize(..6)], names[random.usize(..6)]);
            let args = [json!({}), json!({ word: word }), json!({"list": [{"a": 1}, {"ph": "X", "ts": 1}]})];
            json!({"name": name, "ph": "X", "ts": ts, "dur": 1, "pid": 1, "tid": 1, "args": args[random.usize(..3)]})
        };
        let written: Vec<Value> = (0..40).map(event).collect();
        let trace =
            json!({"traceEvents": written, "more": [{"a": 1}, {"ph": "X", "ts": 1}], "distributedInfo": {"rank": 1}});
        std::fs::write(&path, if round % 2 == 0 { format!("{trace}") } else { format!("{trace:#}") }).unwrap();
        let (_, recording) = read_in_blocks(&path, random.usize(1..400), &request(Columns::ALL)).unwrap();
        let expected = written.iter().map(|event| {
            format!("0 {} {}+1000", event["name"].as_str().unwrap(), event["ts"].as_i64().unwrap() * 1000)
        });
        assert_eq!(events(&recording, 0), expected.collect::<Vec<_>>());
        let args = recording.events.iter().flat_map(|chunk| chunk.args.iter());
        assert!(args.eq(written.iter().map(|event| event["args"].to_string())));
        assert_eq!((problems(&recording), recording.processes[0].rank.is_some()), (vec![], true));
    }
}

#[test]
fn damage_costs_only_the_events_that_it_touches() {
    let cut = read_text(&PYTORCH[..PYTORCH.find("\"grid\"").unwrap()]);
    assert_eq!((cut.event_count(), problems(&cut)), (1, vec![("truncated", 1)]));
    let unescaped = read_text(PYTORCH.replace(r#"\"a\""#, "\"a"));
    assert_eq!((unescaped.event_count(), problems(&unescaped)), (2, vec![("malformed", 1)]));
    assert_eq!(
        unescaped.problems[0].detail,
        format!("the event at offset {} is not valid JSON", PYTORCH.find(r#"{"ph": "X", "cat": "kernel""#).unwrap())
    );
    let twice = read_text(PYTORCH.repeat(2));
    assert_eq!((twice.event_count(), problems(&twice)), (3, vec![("malformed", 1)]));
    let packed = gzip(PYTORCH.as_bytes());
    assert_eq!(problems(&read_text(&packed[..packed.len() - 4])), [("truncated", 1)]);
}

#[test]
fn copies_count_once_however_they_are_saved() {
    let windows = format!("\u{feff}{}", PYTORCH.replace('\n', "\r\n"));
    let other_rank = PYTORCH.replace("\"rank\": 3", "\"rank\": 4");
    let packed = gzip(PYTORCH.as_bytes());
    let files = [("a", PYTORCH.as_bytes()), ("a.gz", &packed), ("b", windows.as_bytes()), ("c", other_rank.as_bytes())];
    let recording = read_files(&Chrome, &files).unwrap();
    assert_eq!((recording.event_count(), problems(&recording)), (6, vec![("duplicate", 1); 2]));
}

#[test]
fn only_chrome_traces_are_recognised() {
    let recognises =
        |name: &str, head: &str| Chrome.recognises(&Candidate { path: Path::new(name), head: head.as_bytes() });
    let event = r#"{"name":"a","ph":"X","ts":1}"#;
    assert!(recognises("trace", PYTORCH) && recognises("trace", &format!("[{event},{event}")));
    assert!(recognises("t.json", r#"{"schemaVersion": 1, "deviceProperties": [{"id"#));
    assert!(recognises("t.json", &format!(r#"{EXPORT_OPENING}}},"traceEvents":[{{"cat":"dftracer""#)));
    assert!(!recognises("t.pfw.gz", &format!("[{event}]")) && !recognises("t.json", &format!("[\n{event}\n{event}")));
    assert!(!recognises("t.json", r#"[{"name":"start","cat":"dftracer","ph":"X","ts":1},"#));
    assert!(!recognises("t.json", r#"{"note": "traceEvents"}"#) && !recognises("t.json", "[1, 2]"));
}
