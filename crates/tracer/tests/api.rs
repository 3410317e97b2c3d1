//! The Rust API, tried in a child process so that tracing does not outlive the test.

use std::process::Command;
use std::{env, fs};

use serde_json::Value;

#[test]
#[ignore = "the test below runs this in a process of its own"]
fn marked_program() {
    assert!(dft_tracer::init(Some("traces/t".as_ref()), Some("data")).unwrap());
    dft_tracer::metadata("model", "small");
    for number in 0..2 {
        let (_epoch, _step) = (dft_tracer::epoch(number), dft_tracer::step(7));
        let mut region = dft_tracer::region("app", "work").arg("rows", 1).arg("rate", 0.5).arg("table", "a\"b");
        fs::write("data/f", "12345").unwrap();
        region.set("rows", 10);
    }
    dft_tracer::finalize();
}

#[test]
fn marks_and_io_share_one_file_with_or_without_preloading() {
    for is_preloaded in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("data")).unwrap();
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--ignored", "marked_program"]).current_dir(&folder).env("XDG_CACHE_HOME", folder.path());
        child.envs([("DFTRACER_ENABLE", "1"), ("DFTRACER_TRACE_COMPRESSION", "0"), ("DFTRACER_LOG_FILE", "traces/t")]);
        if is_preloaded {
            child.env("LD_PRELOAD", concat!(env!("OUT_DIR"), "/libdft_tracer.so"));
        }
        assert!(child.output().unwrap().status.success());

        let files: Vec<_> = fs::read_dir(folder.path().join("traces")).unwrap().flatten().collect();
        assert_eq!(files.len(), 1);
        let text = fs::read_to_string(files[0].path()).unwrap();
        let records: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let values = |name: &str, key: &str| -> Vec<String> {
            records
                .iter()
                .filter(|record| record["name"] == name)
                .map(|record| record["args"][key].to_string())
                .collect()
        };
        assert_eq!(values("epoch", "epoch"), ["0", "1"]);
        assert_eq!(values("step", "step"), ["7", "7"]);
        assert_eq!(values("write", "ret"), ["5", "5"]);
        assert_eq!([values("work", "rows"), values("work", "rate")], [["10", "10"], ["0.5", "0.5"]]);
        assert_eq!(values("work", "table")[0], r#""a\"b""#);
        assert!(values("work", "source")[0].contains("tests/api.rs:"));
        assert_eq!(values("CM", "value"), [r#""NS""#, r#""small""#]);
    }
}
