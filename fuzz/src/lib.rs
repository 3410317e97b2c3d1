//! Feeds arbitrary bytes to a reader, and checks that whatever it returns is sound.
//!
//! Run a target with `cargo fuzz run --sanitizer none NAME`, with real files in `corpus/NAME` to start from.

use std::sync::LazyLock;

use dft_model::{Candidate, Columns, Format, Recording, Request};

/// Separates the files of a format that has several, in the order in which its target names them.
const SEPARATOR: &[u8] = b"\n--next--\n";

static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| {
    // On one thread, the same input always covers the same code.
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().unwrap();
    tempfile::tempdir().unwrap()
});

/// Spreads `data` over the named files, and reads the first.
pub fn read(format: &dyn Format, names: &[&str], mut data: &[u8]) {
    let input = FOLDER.path().join(names[0]);
    let head = &data[..data.len().min(4096)];
    for name in names {
        let (end, path) = (memchr::memmem::find(data, SEPARATOR).unwrap_or(data.len()), FOLDER.path().join(name));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, &data[..end]).unwrap();
        data = data.get(end + SEPARATOR.len()..).unwrap_or_default();
    }
    format.recognises(&Candidate { path: &input, head });
    if let Ok(recording) = format.read(&[input], &Request { columns: Columns::ALL, ..Request::default() }) {
        check(&recording);
    }
}

fn check(recording: &Recording) {
    assert!(recording.threads.iter().all(|thread| (thread.process as usize) < recording.processes.len()));
    for chunk in &recording.events {
        for row in 0..chunk.len() {
            assert!((chunk.thread.at(row) as usize) < recording.threads.len());
            assert!((chunk.kind.at(row) as usize) < recording.kinds.len());
            assert!(chunk.file.get(row).is_none_or(|file| (file as usize) < recording.files.len()));
            assert!(chunk.dur.at(row) >= 0);
            let args = chunk.args.get(row);
            assert!(
                args.starts_with('{') && serde_json::from_str::<&serde_json::value::RawValue>(args).is_ok(),
                "{args}"
            );
        }
    }
}
