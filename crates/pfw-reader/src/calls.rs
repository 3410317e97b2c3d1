//! What a call's name and category say about it.

use dft_model::{Layer, Op};

/// The layer and operation of a call, or None if it is not I/O.
pub fn classify(cat: &str, name: &str) -> Option<(Layer, Op)> {
    let layer = layer_of(cat)?;
    let op = match layer {
        Layer::Posix | Layer::Stdio => libc_op(name)?,
        _ => library_op(&name.to_ascii_lowercase()),
    };
    Some((layer, op))
}

pub(crate) fn layer_of(cat: &str) -> Option<Layer> {
    Some(match &*cat.to_ascii_lowercase() {
        "posix" => Layer::Posix,
        "stdio" => Layer::Stdio,
        "mpiio" | "mpi-io" | "mpi_io" => Layer::Mpiio,
        "hdf5" => Layer::Hdf5,
        "pnetcdf" => Layer::Pnetcdf,
        "dfs" => Layer::Dfs,
        "daos" => Layer::Daos,
        _ => return None,
    })
}

/// A libc name without the decorations of its large-file, fortified and unlocked forms.
fn base_name(name: &str) -> &str {
    let decorations = ["_chk", "_2", "_unlocked", "64v2", "64"];
    let name = name.trim_start_matches('_').trim_start_matches("isoc99_").trim_start_matches("isoc23_");
    decorations.iter().fold(name, |name, suffix| name.strip_suffix(suffix).unwrap_or(name))
}

fn libc_op(name: &str) -> Option<Op> {
    Some(match base_name(name) {
        "read" | "pread" | "readv" | "preadv" | "preadv2" | "fread" | "fgets" | "fgetc" | "getc" | "getline"
        | "getdelim" | "fscanf" | "vfscanf" => Op::Read,
        "write" | "pwrite" | "writev" | "pwritev" | "pwritev2" | "fwrite" | "fputs" | "fputc" | "putc" | "fprintf"
        | "vfprintf" | "dprintf" | "vdprintf" => Op::Write,
        "open" | "openat" | "openat2" | "creat" | "fopen" | "freopen" | "fdopen" | "mkstemp" | "mkostemp"
        | "mkstemps" | "mkostemps" | "tmpfile" => Op::Open,
        "close" | "fclose" => Op::Close,
        "lseek" | "fseek" | "fseeko" | "fsetpos" | "rewind" | "ftell" | "ftello" | "fgetpos" => Op::Seek,
        "stat" | "lstat" | "fstat" | "fstatat" | "statx" | "xstat" | "lxstat" | "fxstat" | "fxstatat" | "access"
        | "faccessat" => Op::Stat,
        "fsync" | "fdatasync" | "sync" | "syncfs" | "sync_file_range" | "msync" | "fflush" => Op::Sync,
        // Process control shares the category, but waiting for a child is not time spent in I/O.
        "fork" | "vfork" | "clone" | "exit" | "Exit" | "system" | "posix_spawn" | "pipe" | "pipe2" => return None,
        name if name.starts_with("exec") || name.starts_with("wait") => return None,
        name if name.ends_with(".read") => Op::Read,
        name if name.ends_with(".write") => Op::Write,
        _ => Op::Meta,
    })
}

fn library_op(name: &str) -> Op {
    const WORDS: [(&str, Op); 9] = [
        ("read", Op::Read),
        ("write", Op::Write),
        ("open", Op::Open),
        ("create", Op::Open),
        ("close", Op::Close),
        ("seek", Op::Seek),
        ("sync", Op::Sync),
        ("flush", Op::Sync),
        ("stat", Op::Stat),
    ];
    // HDF5's property lists, types and dataspaces are also created and closed, but are not in a file.
    if ["h5p", "h5t", "h5s"].iter().any(|prefix| name.starts_with(prefix)) {
        return Op::Meta;
    }
    WORDS.iter().find(|(word, _)| name.contains(word)).map_or(Op::Meta, |&(_, op)| op)
}

/// What a call's `ret` argument counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Returns {
    Bytes,
    /// Items of `size` bytes each.
    Items,
    Position,
    Status,
}

impl Returns {
    pub fn of(name: &str, io: Option<(Layer, Op)>) -> Self {
        match (io, base_name(name)) {
            (Some((Layer::Posix, Op::Read | Op::Write)), _) => Self::Bytes,
            (Some((Layer::Stdio, _)), "fread" | "fwrite") => Self::Items,
            (Some((Layer::Stdio, _)), "fprintf" | "vfprintf" | "dprintf" | "getline" | "getdelim") => Self::Bytes,
            (Some(_), "lseek" | "ftell" | "ftello") => Self::Position,
            _ => Self::Status,
        }
    }
}
