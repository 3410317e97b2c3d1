//! What differs between the two ABIs, and the questions that the tracer asks MPI.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::ffi::{CStr, c_int, c_void};

use super::support::Mutex;
use crate::symbol::find_function;
use crate::text::{self, Text};
use crate::{path, rebind};

/// A communicator, datatype, group, request or message: an `int` in MPICH, and a pointer in Open MPI.
pub type Handle = usize;

const MPICH_COMM_WORLD: Handle = 0x4400_0000;

static COMMUNICATORS: Mutex<BTreeMap<Handle, Arc<Communicator>>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Mpich,
    OpenMpi,
}

/// The part of an `MPI_Status` that is recorded.
pub struct Status {
    pub source: c_int,
    pub tag: c_int,
    pub bytes: i64,
    pub is_cancelled: bool,
}

impl Family {
    pub fn name(self) -> &'static str {
        self.choose("MPICH", "Open MPI")
    }

    pub fn choose<T>(self, mpich: T, open_mpi: T) -> T {
        if self == Self::Mpich { mpich } else { open_mpi }
    }

    /// `MPI_STATUS_IGNORE`, and `MPI_STATUSES_IGNORE` too.
    pub fn ignored_status(self) -> usize {
        self.choose(1, 0)
    }

    pub fn in_place(self) -> usize {
        self.choose(usize::MAX, 1)
    }

    /// The size of an `MPI_Status`, in `int`s.
    pub fn status_len(self) -> usize {
        self.choose(5, 6)
    }

    /// `field` gives each `int` of the structure.
    pub fn status(self, field: impl Fn(usize) -> c_int) -> Status {
        let joined = |low: c_int, high: c_int| i64::from(low as u32) | i64::from(high) << 32;
        match self {
            Self::Mpich => {
                let bytes = joined(field(0), field(1) >> 1);
                Status { source: field(2), tag: field(3), bytes, is_cancelled: field(1) & 1 != 0 }
            }
            Self::OpenMpi => Status {
                source: field(0),
                tag: field(1),
                bytes: joined(field(4), field(5)),
                is_cancelled: field(3) != 0,
            },
        }
    }
}

pub struct Communicator {
    /// The same in all its members, and in its duplicates: a hash of their world ranks.
    pub id: i64,
    /// The world rank of each rank that a call can name; negative for one from another job.
    pub peers: Vec<c_int>,
    /// This process's rank, unless the communicator joins two groups.
    pub own_rank: Option<usize>,
}

impl Communicator {
    /// `None` for `MPI_PROC_NULL` and the like.
    pub fn world_rank(&self, rank: c_int) -> Option<i64> {
        self.peers.get(usize::try_from(rank).ok()?).filter(|rank| **rank >= 0).map(|&rank| rank.into())
    }
}

/// The MPI that the program has initialised. A handle that MPI stores fills the low half of a zeroed word.
pub struct Mpi {
    pub family: Family,
    /// Some address in its library.
    pub address: usize,
    pub world_rank: c_int,
    world: Handle,
    comm_rank: extern "C" fn(Handle, &mut c_int) -> c_int,
    comm_test_inter: extern "C" fn(Handle, &mut c_int) -> c_int,
    comm_group: extern "C" fn(Handle, &mut Handle) -> c_int,
    comm_remote_group: extern "C" fn(Handle, &mut Handle) -> c_int,
    group_size: extern "C" fn(Handle, &mut c_int) -> c_int,
    group_translate_ranks: extern "C" fn(Handle, c_int, *const c_int, Handle, *mut c_int) -> c_int,
    group_free: extern "C" fn(&mut Handle) -> c_int,
    type_size: extern "C" fn(Handle, &mut i64) -> c_int,
}

impl Mpi {
    /// `None` if the MPI in `scope` has another ABI.
    pub fn recognize(scope: *mut c_void) -> Option<Self> {
        // SAFETY: these are looked up only for their addresses.
        let address_in = |scope, name: &CStr| unsafe { find_function::<usize>(scope, name) };
        let address = address_in(scope, c"PMPI_Comm_rank")?;
        // MPICH also builds the standard ABI of MPI 5, which has other handles, from the same sources.
        let mut is_standard_abi = false;
        rebind::each_object(&mut |object| {
            is_standard_abi |= object.contains(address) && text::contains(object.name(), b"_abi");
        });
        // A program that names Open MPI's world holds the copy that is in use.
        let world_in = |scope| address_in(scope, c"ompi_mpi_comm_world");
        let (family, world) = match world_in(scope).map(|own| world_in(libc::RTLD_DEFAULT).unwrap_or(own)) {
            _ if is_standard_abi => return None,
            Some(world) => (Family::OpenMpi, world),
            None => address_in(scope, c"MPIR_Dup_fn").map(|_| (Family::Mpich, MPICH_COMM_WORLD))?,
        };
        // SAFETY: the fields have the types that the standard gives these functions.
        let mut mpi = unsafe {
            Self {
                family,
                address,
                world,
                world_rank: 0,
                comm_rank: find_function(scope, c"PMPI_Comm_rank")?,
                comm_test_inter: find_function(scope, c"PMPI_Comm_test_inter")?,
                comm_group: find_function(scope, c"PMPI_Comm_group")?,
                comm_remote_group: find_function(scope, c"PMPI_Comm_remote_group")?,
                group_size: find_function(scope, c"PMPI_Group_size")?,
                group_translate_ranks: find_function(scope, c"PMPI_Group_translate_ranks")?,
                group_free: find_function(scope, c"PMPI_Group_free")?,
                type_size: find_function(scope, c"PMPI_Type_size_x")?,
            }
        };
        mpi.world_rank = ask(|rank| (mpi.comm_rank)(world, rank));
        Some(mpi)
    }

    /// The bytes in `count` items of a datatype, which need not be valid if there are none.
    pub fn bytes(&self, count: i64, datatype: Handle) -> i64 {
        if count <= 0 { 0 } else { count.saturating_mul(ask(|size| (self.type_size)(datatype, size))) }
    }

    /// Describes a communicator that a call has just used with success.
    pub fn communicator(&self, handle: Handle) -> Arc<Communicator> {
        COMMUNICATORS.with(|known| known.get(&handle).cloned()).unwrap_or_else(|| {
            let own = self.world_ranks(handle, self.comm_group);
            let is_inter = ask::<c_int>(|flag| (self.comm_test_inter)(handle, flag)) != 0;
            let remote = is_inter.then(|| self.world_ranks(handle, self.comm_remote_group));
            let hash =
                |ranks: &Vec<c_int>| text::hash(&ranks.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>());
            let communicator = Arc::new(Communicator {
                id: ((hash(&own) ^ remote.as_ref().map_or(0, hash)) >> 33) as i64,
                own_rank: own.iter().position(|&rank| rank == self.world_rank && !is_inter),
                peers: remote.unwrap_or(own),
            });
            COMMUNICATORS.with(|known| known.insert(handle, communicator.clone()));
            communicator
        })
    }

    /// The handle may come back as another communicator.
    pub fn forget_communicator(handle: Handle) {
        COMMUNICATORS.with(|known| known.remove(&handle));
    }

    fn world_ranks(&self, communicator: Handle, group_of: extern "C" fn(Handle, &mut Handle) -> c_int) -> Vec<c_int> {
        let mut group = ask(|group| group_of(communicator, group));
        let mut world = ask(|group| (self.comm_group)(self.world, group));
        let size: c_int = ask(|size| (self.group_size)(group, size));
        let (ranks, mut translated) = ((0..size).collect::<Vec<_>>(), vec![-1; size.max(0) as usize]);
        (self.group_translate_ranks)(group, size, ranks.as_ptr(), world, translated.as_mut_ptr());
        (self.group_free)(&mut group);
        (self.group_free)(&mut world);
        translated
    }
}

fn ask<T: Default>(question: impl FnOnce(&mut T) -> c_int) -> T {
    let mut answer = T::default();
    question(&mut answer);
    answer
}

/// The search scope of each loaded library, newest first, since the caller is most likely the module just imported.
pub fn private_scopes() -> impl Iterator<Item = *mut c_void> {
    let mut paths = Vec::new();
    rebind::each_object(&mut |object| paths.push(Text::from_parts(&[object.path()])));
    paths.into_iter().rev().filter(|path| !path::file_name(path).is_empty()).filter_map(|path| {
        // SAFETY: the path is a C string, and this flag loads nothing.
        Some(unsafe { libc::dlopen(path.as_c_str().as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) })
            .filter(|it| !it.is_null())
    })
}
