use dft_formats::csv::Csv;

use crate::{events, problems, read_files};

const RANGES: &str = "Start (ns),End (ns),Name,PID,TID\n1000000000001,1000000000009,\"a, b\",7,8\n";

#[test]
fn ranges_read_the_same_however_they_are_saved() {
    let saved = [
        RANGES.to_string(),
        format!("\u{feff}{},,,,\r\n", RANGES.replace('\n', "\r\n")),
        "Name;PID;TID;Start (ns);End (ns)\na, b;7;8;1000000000001;1000000000009".into(),
        "Start (ns)\tEnd (ns)\tName\tPID\tTID\n1000000000001\t1000000000009\ta, b\t7\t8\n\n".into(),
    ];
    for text in saved {
        let recording = read_files(&Csv, &[("nvtx.csv", text.as_bytes())]).unwrap();
        assert_eq!(
            (events(&recording, 0), problems(&recording)),
            (vec!["0 a, b 1000000000001+8".into()], vec![]),
            "{text}"
        );
    }
}

#[test]
fn rounded_and_short_rows_are_damage() {
    let text = format!("{RANGES}1.00000E+12,1.00001E+12,c,7,8\n5,6,d");
    let recording = read_files(&Csv, &[("nvtx.csv", text.as_bytes())]).unwrap();
    assert_eq!((recording.event_count(), problems(&recording)), (1, vec![("malformed", 2)]));
    assert!(recording.problems[0].detail.starts_with("line 3 "));
}

#[test]
fn edges_pair_up_within_a_process() {
    let text = "Timestamp (s), Event Type, Name, Process, Attributes\n0, Enter, main(), 0,\n0.5, Enter, main(), 1,\n\
                0.75, Instant, MpiSend, 1,\"{'receiver': 0, 'msg_length': 64}\"\n1.000000001, Leave, main(), 0,\n\
                2, Leave, main(), 1,\n";
    let recording = read_files(&Csv, &[("pipit.csv", text.as_bytes())]).unwrap();
    assert_eq!(events(&recording, 0), ["0 main() 0+1000000001", "1 main() 500000000+1500000000"]);
    let message = recording.messages[0];
    assert_eq!((message.sender, message.receiver, message.bytes, message.send_ns), (Some(1), Some(0), 64, 750_000_000));
}
