use std::path::{Path, PathBuf};

use dft_formats::hpctoolkit::HpcToolkit;

use crate::{events, problems, read};

/// A file that is built from the leaves up, so that every pointer is known when it is written.
struct FileWriter(Vec<u8>);

impl FileWriter {
    fn new(tag: &str) -> Self {
        Self([format!("HPCTOOLKIT{tag}\x04\0").as_bytes(), &[0; 128]].concat())
    }

    fn bytes(&mut self, bytes: &[u8]) -> u64 {
        self.0.extend(bytes);
        (self.0.len() - bytes.len()) as u64
    }

    fn words(&mut self, words: &[u64]) -> u64 {
        self.bytes(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())
    }

    fn section(&mut self, index: usize, words: &[u64]) {
        let offset = self.words(words);
        let size_and_offset = [8 * words.len() as u64, offset].map(u64::to_le_bytes);
        self.0[16 + 16 * index..][..16].copy_from_slice(size_and_offset.as_flattened());
    }
}

/// The entry point (context 1) calls `main` (2), which has a loop (3) that calls `work` (4).
pub fn write_database(folder: &Path) -> PathBuf {
    let mut meta = FileWriter::new("meta");
    let [entry, main, work, rank] =
        ["main thread\0", "main\0", "work\0", "RANK\0"].map(|name| meta.bytes(name.as_bytes()));
    let [main, work, kinds] = [main, work, rank].map(|name| meta.words(&[name]));
    let (function, is_loop) = (1 << 32 | 1 << 56, 1 << 48);
    let work = meta.words(&[0, 0, 4 | function, 0, work]);
    let inner_loop = meta.words(&[40, work, 3 | is_loop, 0]);
    let main = meta.words(&[32, inner_loop, 2 | function, 0, main]);
    let entries = meta.words(&[40, main, 1, entry]);
    meta.section(1, &[kinds, 1]);
    meta.section(3, &[entries, 1 | 32 << 16]);

    let mut profiles = FileWriter::new("prof");
    let tuple = profiles.words(&[1, 6 << 32, 0]);
    let first = profiles.words(&[0, 0, 0, 0, tuple, 0]);
    profiles.section(0, &[first, 1 | 48 << 32]);

    let mut trace = FileWriter::new("trce");
    let samples = [(100u64, 2u32), (110, 4), (120, 4), (130, 3), (140, 0), (150, 4)];
    let samples: Vec<u8> =
        samples.iter().flat_map(|(time, id)| [&time.to_le_bytes()[..], &id.to_le_bytes()].concat()).collect();
    let start = trace.0.len() as u64 + 56;
    let entries = trace.words(&[0, start, start + samples.len() as u64]);
    trace.section(0, &[entries, 1 | 24 << 32, 100, 160]);
    trace.bytes(&samples);
    for (name, file) in [("meta.db", meta), ("profile.db", profiles), ("trace.db", trace)] {
        std::fs::write(folder.join(name), file.0).unwrap();
    }
    folder.join("meta.db")
}

#[test]
fn samples_become_calls() {
    let folder = tempfile::tempdir().unwrap();
    let recording = read(&HpcToolkit, &[write_database(folder.path())]).unwrap();
    let expected =
        ["0 main thread 0+40", "0 main 0+40", "0 work 10+20", "0 main thread 50+10", "0 main 50+10", "0 work 50+10"];
    assert_eq!(events(&recording, 100), expected);
    assert_eq!((recording.processes[0].rank.as_ref().unwrap().0, problems(&recording)), (6, vec![]));
}
