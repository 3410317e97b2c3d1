use dft_formats::csv::Csv;
use dft_model::{Candidate, Format, Recording};

use crate::{events, gzip, problems, read_files};

const HEADER: &str = "Start (ns),End (ns),Name,PID,TID\n";
const ROW: &str = "1000000000001,1000000000009,\"a, b\",7,8\n";

fn read_text(text: &str) -> Recording {
    read_files(&Csv, &[("table.csv", text.as_bytes())]).unwrap()
}

#[test]
fn ranges_read_the_same_however_they_are_saved() {
    let table = format!("{HEADER}{ROW}");
    let separated = |delimiter: &str, start: &str, end: &str| {
        format!("Name|PID|TID|Start (ns)|End (ns)\n\"a, b\"|7|8|{start}|{end}").replace('|', delimiter)
    };
    let saved = [
        table.clone(),
        format!("\u{feff}{},,,,\r\n", table.replace('\n', "\r\n")),
        table.replace('\n', "\r"),
        table.to_lowercase(),
        table.replace(" (", "("),
        format!(
            "Generating SQLite file r.sqlite from r.nsys-rep\nProcessing [r.sqlite] with [nvtx.py]...\n\n{table}\n"
        ),
        format!("{table}\u{feff}{HEADER}"),
        format!("{}{ROW}", HEADER.replace('\n', ",ParentId\n")),
        format!("{HEADER}{}", ROW.replace('\n', ",,\n")),
        "Start (us),End (s),Name,PID,TID\n1000000000.001,1000.000000009,\"a, b\",7.0,8.0".into(),
        format!("sep=;\n{}", separated(";", "1000000000001", "1000000000009,00")),
        separated("\t", "1000000000001", "1000000000009,0"),
        separated(",", "\"1,000,000,000,001\"", "1.000000000009E+12"),
        separated(";", "1.000.000.000.001", "1\u{a0}000\u{a0}000\u{a0}000\u{a0}009"),
    ];
    for text in saved {
        assert!(Csv.recognises(&Candidate { path: "table.csv".as_ref(), head: text.as_bytes() }), "{text}");
        let recording = read_text(&text);
        let expected = (vec!["0 a, b 1000000000001+8".into()], vec![]);
        assert_eq!((events(&recording, 0), problems(&recording)), expected, "{text}");
    }
}

#[test]
fn other_numbers_settle_whether_a_point_groups_digits() {
    let table = |rows: &str| read_text(&format!("Start (us);End (us);Name;PID;TID\n{rows}"));
    assert_eq!(events(&table("1.250;1.250.000;a;1;1\n"), 0), ["0 a 1250000+1248750000"]);
    assert_eq!(events(&table("1.250;2.5;a;1;1\n"), 0), ["0 a 1250+1250"]);
    assert_eq!(
        table("1.250;2.500;a;1;1\n").problems[0].detail,
        "line 2 is left out: '1.250' under Start (us) could be a fraction or thousands; save it ungrouped"
    );
}

#[test]
fn a_faulty_row_is_named_with_its_cause() {
    let faults = [
        ("1.00000E+12,1.00001E+12,c,7,8\n", "'1.00000E+12' under Start (ns) was rounded by a spreadsheet"),
        ("5,#N/A,c,7,8\n", "'#N/A' under End (ns) is not a number"),
        ("5,4,c,7,8\n", "'4' under End (ns) is before the start"),
        ("5,6,c,d,7,8\n", "it has 6 cells, and the header 5"),
        ("5,6,c,7", "it has 4 cells, and the header 5"),
    ];
    for (row, cause) in faults {
        let recording = read_text(&format!("A title\n{HEADER}{ROW}{row}"));
        assert_eq!((recording.event_count(), problems(&recording)), (1, vec![("malformed", 1)]));
        let detail = &recording.problems[0].detail;
        assert!(detail.starts_with(&format!("line 4 is left out: {cause}")), "{detail}");
    }
    let error = read_files(&Csv, &[("a.csv", HEADER.replace(",TID", "").as_bytes())]).unwrap_err().to_string();
    assert!(error.ends_with("a.csv: the header in line 1 lacks the column TID"), "{error}");
}

#[test]
fn a_cut_off_gzip_file_gives_its_whole_rows() {
    let packed = gzip(format!("{HEADER}{ROW}").as_bytes());
    let recording = read_files(&Csv, &[("a.csv.gz", &packed[..packed.len() - 4])]).unwrap();
    assert_eq!((recording.event_count(), problems(&recording)), (1, vec![("truncated", 1)]));
}

#[test]
fn edges_pair_up_within_a_process() {
    let text = "Timestamp (s), Event Type, Name, Process, Attributes\n0, Enter, main(), 0,\n0.5, enter, main(), 1\n\
                0.75, Instant, MpiSend, 1,\"{'receiver': 0, 'msg_length': 64}\"\n1.000000001, Leave, main(), 0,\n\
                2, Leave, main(), 1,\n";
    let recording = read_text(text);
    assert_eq!(events(&recording, 0), ["0 main() 0+1000000001", "1 main() 500000000+1500000000"]);
    let message = recording.messages[0];
    assert_eq!((message.sender, message.receiver, message.bytes, message.send_ns), (Some(1), Some(0), 64, 750_000_000));
}

#[test]
fn attributes_are_read_as_python_prints_them() {
    let cases = [
        (r#"{'a': True, 'b': None, 'c': nan, 'd': -1e-05}"#, r#"{"a":true,"b":null,"c":null,"d":-0.00001}"#),
        (r#"{'a': "it's: None", 'b': 'say "\'"'}"#, r#"{"a":"it's: None","b":"say \"'\""}"#),
        (r#"{'a': (1,), 'b': np.int64(5)}"#, r#"{"a":[1],"b":5}"#),
        ("{'a': <Comm 0>}", r#"{"unparsed":"{'a': <Comm 0>}"}"#),
    ];
    for (cell, expected) in cases {
        let cell = cell.replace('"', "\"\"");
        let recording = read_text(&format!("Timestamp (ns),Event Type,Name,Attributes\n1,Instant,x,\"{cell}\"\n"));
        assert_eq!(recording.instants[0].args, expected);
    }
}

#[test]
fn no_changed_byte_makes_the_reader_panic() {
    let edges = "Timestamp (s);Event Type;Name;Attributes\n1.000,5E-01;Enter;é;{'a': (1,)}\n2;Instant;MpiSend;{}\n";
    let mut random = fastrand::Rng::with_seed(7);
    for round in 0..400 {
        let mut bytes = if round % 2 == 0 { edges.into() } else { format!("{HEADER}{ROW}").into_bytes() };
        let at = random.usize(..bytes.len());
        bytes[at] = random.choice(*b"\"'\\(),;.E-9 \n\0\xff").unwrap();
        let rows = bytes.split(|&byte| byte == b'\n').count();
        assert!(read_files(&Csv, &[("a.csv", &bytes)]).map_or(0, |recording| recording.event_count()) < rows);
    }
}

#[test]
fn a_long_table_loses_no_row_between_blocks_or_threads() {
    for calls in [2047, 2048, 150_000] {
        let call = |nth: usize| format!("{},Enter,f,{2}\n{},Leave,f,{2}\n", 10 * nth, 10 * nth + 3, nth % 3);
        let rows: String = (0..calls).map(call).collect();
        let recording = read_text(&format!("Timestamp (ns),Event Type,Name,Process\n{rows}x,Enter,f,0\n"));
        let durations: Vec<i64> = recording.events.iter().flat_map(|chunk| chunk.dur.iter()).collect();
        assert_eq!(durations, vec![3; calls]);
        assert!(recording.problems[0].detail.starts_with(&format!("line {} is left out", 2 * calls + 2)));
    }
}
