//! No change to a file makes a reader panic, and no cut goes unnoticed.

use std::path::Path;

use dft_formats::{chrome::Chrome, csv::Csv, darshan::Darshan, hpctoolkit::HpcToolkit};
use dft_formats::{nsight::Nsight, otf2::Otf2, projections::Projections};
use dft_model::{Format, Severity};

use crate::darshan_writer::LogWriter;
use crate::{files_under, gzip, read};

/// Damages `file`, which is `input` or belongs to it. Its last `spare` bytes carry nothing.
fn assault(format: &dyn Format, input: &Path, file: &Path, spare: usize) {
    let original = std::fs::read(file).unwrap();
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..60 {
        let length = random.usize(..original.len() - spare);
        std::fs::write(file, &original[..length]).unwrap();
        if let Ok(recording) = read(format, &[input.into()]) {
            let noticed = recording.problems.iter().any(|problem| problem.severity == Severity::Damage);
            assert!(noticed, "{} cut at {length}", file.display());
        }
        let mut bytes = original.clone();
        for _ in 0..3 {
            bytes[random.usize(..original.len())] = [0, 0x7f, 0xff, random.u8(..)][random.usize(..4)];
        }
        std::fs::write(file, bytes).unwrap();
        let _ = read(format, &[input.into()]);
    }
    std::fs::write(file, original).unwrap();
}

#[test]
fn readers_survive_cuts_and_changed_bytes() {
    let folder = tempfile::tempdir().unwrap();
    let anchor = crate::otf2::copy_archive(folder.path());
    for file in files_under(folder.path()).iter().filter(|file| **file != anchor) {
        assault(&Otf2, &anchor, file, 1);
    }
    let meta = crate::hpctoolkit::write_database(folder.path());
    for (name, spare) in [("meta.db", 6), ("profile.db", 4), ("trace.db", 0)] {
        assault(&HpcToolkit, &meta, &folder.path().join(name), spare);
    }
    let [sts, log] = ["a.sts", "a.0.log"].map(|name| folder.path().join(name));
    std::fs::write(&sts, crate::projections::STS).unwrap();
    std::fs::write(&log, crate::projections::LOG).unwrap();
    assault(&Projections, &sts, &sts, 1);
    // A cut within the last number cannot be told from a missing line end.
    assault(&Projections, &sts, &log, 2);
    let path = folder.path().join("input");
    rusqlite::Connection::open(&path).unwrap().execute_batch(crate::nsight::EXPORT).unwrap();
    assault(&Nsight, &path, &path, 0);
    std::fs::write(&path, gzip(b"Timestamp (ns),Event Type,Name\n1,Enter,a\n2,Leave,a\n")).unwrap();
    assault(&Csv, &path, &path, 0);
    for compression in 0..3 {
        let log = crate::darshan::sample(LogWriter { compression, ..LogWriter::default() }).heatmap(0, 0.1, &[1, 2]);
        std::fs::write(&path, log.bytes()).unwrap();
        assault(&Darshan, &path, &path, 0);
    }
    std::fs::write(&path, crate::chrome::PYTORCH).unwrap();
    assault(&Chrome, &path, &path, 0);
}
