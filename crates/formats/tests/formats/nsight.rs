use dft_formats::nsight::Nsight;
use dft_model::GpuStream;

use crate::{events, problems, read};

/// The global id 150994954 is pid 9 and tid 10.
pub const EXPORT: &str = "
    create table StringIds (id integer primary key, value text);
    insert into StringIds values (1, 'launch'), (2, 'saxpy'), (3, 'TOKEN=hunter2');
    create table TARGET_INFO_SESSION_START_TIME as select 1000 as utcEpochNs;
    create table TARGET_INFO_SYSTEM_ENV (name, value);
    insert into TARGET_INFO_SYSTEM_ENV values ('Hostname', 'n1'), ('DeviceEnvironment', 'TOKEN=hunter2');
    create table NVTX_EVENTS (start, end, eventType, text, textId, globalTid);
    insert into NVTX_EVENTS values (1, 9, 59, null, 2, 150994954), (2, null, 39, 'MPI Rank 5', null, 150994954),
        (3, null, 59, 'endless', null, 150994954);
    create table CUPTI_ACTIVITY_KIND_RUNTIME as select 2 start, 4 end, 150994954 globalTid, 1 nameId, 77 correlationId;
    create table CUPTI_ACTIVITY_KIND_KERNEL as
        select 5 start, 8 end, 150994944 globalPid, 1 deviceId, 7 streamId, 2 shortName, 77 correlationId;
    create view OSRT_API as select 1 start, 2 end, 150994954 globalTid, 3 nameId;";

#[test]
fn activities_become_events_and_the_environment_stays_out() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report.sqlite");
    rusqlite::Connection::open(&path).unwrap().execute_batch(EXPORT).unwrap();
    let recording = read(&Nsight, std::slice::from_ref(&path)).unwrap();
    assert_eq!(events(&recording, 1000), ["0 saxpy 1+8", "1 launch 2+2", "2 saxpy 5+3"]);
    let process = &recording.processes[0];
    assert_eq!((process.pid, process.host.as_deref(), process.rank.as_ref().unwrap().0), (Some(9), Some("n1"), 5));
    assert_eq!(
        (&*recording.gpu_streams, &recording.events[0].id.iter().skip(1).flatten().collect::<Vec<_>>()[..]),
        (&[GpuStream { thread: 2, device: Some(1) }][..], &[77, 77][..])
    );
    assert_eq!(problems(&recording), [("unmatched_enter", 1)]);
    assert!(!format!("{recording:?}").contains("hunter2"));

    // The kernels are on the last page.
    let content = std::fs::read(&path).unwrap();
    std::fs::write(&path, &content[..content.len() - 4096]).unwrap();
    let cut = read(&Nsight, std::slice::from_ref(&path)).unwrap();
    assert_eq!((cut.event_count(), problems(&cut).contains(&("truncated", 1))), (2, true));
    std::fs::write(&path, &content[..5000]).unwrap();
    assert!(read(&Nsight, &[path]).unwrap_err().to_string().contains("report.sqlite: "));
}
