use dft_formats::projections::Projections;

use crate::{events, gzip, problems, read};

pub const STS: &str = "VERSION 11.0\nPROCESSORS 1\nTOTAL_EPS 1\nENTRY CHARE 0 \"run()\" 0 0\nEND\n";
pub const LOG: &str = "PROJECTIONS-RECORD\n6 10\n2 4 0 20 5 0 64\n3 0 0 25 5 0 0\n7 30\n";

#[test]
fn entries_pair_up_and_messages_find_their_receiver() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, content: &[u8]| std::fs::write(folder.path().join(name), content).unwrap();
    let sts = "VERSION 11.0\r\nPROCESSORS 3\r\nTOTAL_EPS 2\r\nENTRY CHARE 0 \"run(int n)\" 0 0\r\nENTRY CHARE 1 old(Msg* m) 3 2\r\n\
               EVENT 4 phase one\r\nEND\r\n";
    write("a.prj.sts", sts.as_bytes());
    write(
        "a.prj.0.log",
        b"PROJECTIONS-RECORD\n6 10\n1 2 0 12 5 0 64 0\n20 2 1 13 6 0 8 0 3\n100 4 14 9 0 0\n100 4 16 9 0 0\n7 30",
    );
    write(
        "a.prj.1.log.gz",
        &gzip(b"PROJECTIONS-RECORD 4\n2 4 0 20 5 0 64\n3 0 0 25 5 0 0\n2 4 1 26 6 0 8\n3 0 1 27 6 0 0\n14 2"),
    );
    let recording = read(&Projections, &[folder.path().join("a.prj.sts")]).unwrap();
    let expected =
        ["0 Computation 10000+20000", "0 phase one 14000+2000", "1 run(int n) 20000+5000", "1 old(Msg* m) 26000+1000"];
    assert_eq!(events(&recording, 0), expected);
    let messages: Vec<_> = recording.messages.iter().map(|m| (m.receiver, m.bytes, m.recv_ns)).collect();
    assert_eq!(messages, [(Some(1), 64, Some(20_000)), (None, 8, None)]);
    assert_eq!(problems(&recording), [("truncated", 1), ("logs_missing", 1)]);
}

#[test]
fn a_run_reads_the_same_however_it_is_saved() {
    let saved: [fn(&str) -> Vec<u8>; 5] = [
        |text| text.into(),
        |text| format!("\u{feff}{}\r\n\x1a", text.replace('\n', " \r\n")).into(),
        |text| text.replace("PROJECTIONS-RECORD\n", "").trim_end().into(),
        |text| text.replace('\n', "\r").into(),
        |text| gzip(text.as_bytes()),
    ];
    let plain = ["a.sts", "a.0.log"];
    let names = [plain, plain, ["A.STS", "A.0.LOG"], plain, ["a.sts.gz", "a.0.log.GZ"]];
    for (save, names) in saved.into_iter().zip(names) {
        let folder = tempfile::tempdir().unwrap();
        let [sts, log] = names.map(|name| folder.path().join(name));
        std::fs::write(&sts, save(STS)).unwrap();
        std::fs::write(log, save(LOG)).unwrap();
        let recording = read(&Projections, &[sts]).unwrap();
        assert_eq!(events(&recording, 0), ["0 Computation 10000+20000", "0 run() 20000+5000"]);
        assert_eq!(problems(&recording), []);
    }
}
