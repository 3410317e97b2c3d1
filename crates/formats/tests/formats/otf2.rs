//! `fixtures/make_otf2.py` shows what the archive holds.

use std::path::{Path, PathBuf};

use dft_formats::otf2::Otf2;
use dft_model::{GpuStream, InstantRole, Op, Recording};

use crate::{events, files_under, problems, read};

/// Copies the fixture into `folder`, and returns its anchor.
pub fn copy_archive(folder: &Path) -> PathBuf {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/otf2");
    std::fs::create_dir_all(folder.join("run.1")).unwrap();
    for file in files_under(&fixture) {
        std::fs::copy(&file, folder.join(file.strip_prefix(&fixture).unwrap())).unwrap();
    }
    folder.join("run.1.otf2")
}

fn read_changed(change: impl FnOnce(&Path)) -> (Recording, i64) {
    let folder = tempfile::tempdir().unwrap();
    let anchor = copy_archive(folder.path());
    change(&folder.path().join("run.1"));
    let recording = read(&Otf2, &[anchor]).unwrap();
    let origin_ns = recording.processes[0].origin_ns.unwrap();
    (recording, origin_ns)
}

#[test]
fn regions_and_io_become_events() {
    let (recording, origin_ns) = read_changed(|_| {});
    let expected = [
        "0 main 0+100000",
        "0 open 10000+2000 /data/in",
        "0 pread 20000+10000 /data/in 60B @4096",
        "0 write 31000+4000 /data/in 8B",
        "0 write 36000+1000 <STDOUT> 5B",
        "0 MPI_Allreduce 70000+10000",
        "1 main 0+100000",
        "2 solve 21000+110000",
        "3 axpy 15000+30000",
    ];
    assert_eq!(events(&recording, origin_ns), expected);
    let op = |row: usize| recording.kinds[recording.events[0].kind.at(row) as usize].op();
    assert_eq!((op(3), op(4)), (Some(Op::Write), None), "what goes to a stream is not the job's I/O");
    assert_eq!(recording.events[0].args.get(0), r#"{"Note":"a \"b\""}"#);
    assert_eq!(problems(&recording), [("unmatched_enter", 1), ("unmatched_leave", 1), ("unmatched_send", 1)]);
    let unmatched = recording.instants.iter().filter(|instant| instant.role != InstantRole::Point);
    assert_eq!(unmatched.map(|instant| &*instant.name).collect::<Vec<_>>(), ["endless", "stray"]);
}

#[test]
fn messages_match_by_communicator_tag_and_order_of_posting() {
    let (recording, origin_ns) = read_changed(|_| {});
    let messages = recording.messages.iter().map(|message| {
        (
            message.sender.unwrap(),
            message.receiver.unwrap(),
            message.bytes,
            message.recv_ns.map(|ns| (ns - origin_ns) / 1000),
        )
    });
    let expected = [
        (0, 1, 111, Some(52)),
        (0, 1, 222, Some(51)),
        (0, 1, 333, Some(50)),
        (0, 2, 444, Some(54)),
        (0, 2, 555, None),
        (1, 2, 666, Some(76)),
    ];
    assert_eq!(messages.collect::<Vec<_>>(), expected);
    let collective = recording.collectives[0];
    assert_eq!(
        (collective.op, collective.root, collective.bytes_sent, collective.end_ns - collective.start_ns),
        ("allreduce", None, Some(16), 8000)
    );
    let send = recording.instants.iter().find(|instant| &*instant.name == "MpiSend").unwrap();
    assert_eq!(send.args, r#"{"receiver":1,"communicator":0,"msg_tag":7,"msg_length":111}"#);
}

#[test]
fn a_gpu_belongs_to_the_process_that_uses_it() {
    let (recording, _) = read_changed(|_| {});
    let processes = recording.processes.iter().map(|p| (p.host.as_deref().unwrap(), p.rank.as_ref().unwrap().0));
    assert_eq!(processes.collect::<Vec<_>>(), [("n0", 0), ("n0", 1), ("n1", 2)]);
    assert_eq!(
        (&*recording.gpu_streams, recording.process_of(3)),
        (&[GpuStream { thread: 3, device: Some(3) }][..], 0)
    );
    assert_eq!((&*recording.samples[0].name, recording.samples[0].value), ("power", 1.5));
}

#[test]
fn a_cut_off_location_keeps_its_finished_calls() {
    let (recording, origin_ns) = read_changed(|folder| {
        let bytes = std::fs::read(folder.join("0.evt")).unwrap();
        std::fs::write(folder.join("0.evt"), &bytes[..bytes.len() - 8]).unwrap();
    });
    assert_eq!((recording.event_count(), events(&recording, origin_ns)[0].as_str()), (8, "0 open 10000+2000 /data/in"));
    assert!(recording.problems[0].detail.contains("0.evt is cut off at offset"), "{:?}", recording.problems);
}

#[test]
fn a_lost_location_is_named() {
    for file in ["1.evt", "1.def"] {
        let (recording, _) = read_changed(|folder| std::fs::remove_file(folder.join(file)).unwrap());
        assert_eq!((recording.event_count(), recording.problems[0].kind), (8, "location_lost"));
        assert!(recording.problems[0].detail.contains(file));
    }
}

#[test]
fn a_copy_counts_once_and_another_archive_is_another_run() {
    let folder = tempfile::tempdir().unwrap();
    let anchors = ["a", "b"].map(|name| copy_archive(&folder.path().join(name)));
    assert_eq!(read(&Otf2, &anchors).unwrap().event_count(), 9);
    let mut anchor = std::fs::read(&anchors[1]).unwrap();
    anchor[55] ^= 1;
    std::fs::write(&anchors[1], anchor).unwrap();
    let both = read(&Otf2, &anchors).unwrap();
    assert_ne!(both.processes[0].run, both.processes[3].run);
    assert_eq!(both.messages.last().unwrap().send_thread, 5);
}
