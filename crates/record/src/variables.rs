//! The environment variables that turn the tracer on.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, PathBuf};

use anyhow::{Result, ensure};

use crate::Args;
use crate::run::Run;

pub type Variables = Vec<(&'static str, OsString)>;

/// The variables that say which files to trace. Without options, the user's own stay in force.
pub fn scope(args: &Args) -> Result<Variables> {
    let mut variables = Variables::new();
    let mut included = folders(args.only.iter().chain(&args.include))?;
    if args.all_files {
        included.push("all".into());
    } else if args.only.is_empty() && !included.is_empty() {
        included.push(std::env::var_os("DFTRACER_DATA_DIR").unwrap_or_else(|| "default".into()));
    }
    for (name, entries) in [("DFTRACER_DATA_DIR", included), ("DFTRACER_EXCLUDE_DIR", folders(&args.exclude)?)] {
        if !entries.is_empty() {
            variables.push((name, entries.join(":".as_ref())));
        }
    }
    Ok(variables)
}

fn folders<'a>(given: impl IntoIterator<Item = &'a PathBuf>) -> Result<Vec<OsString>> {
    let entry = |folder: &PathBuf| {
        // The last slash keeps a folder that the program has yet to make from being taken as a mere prefix.
        let entry = path::absolute(folder)?.join("").into_os_string();
        ensure!(!entry.as_bytes().contains(&b':'), "cannot choose {}: its path has a colon", folder.display());
        Ok(entry)
    };
    given.into_iter().map(entry).collect()
}

pub fn for_run(run: &Run, scope: Variables) -> Result<Variables> {
    let library = dft_tracer::library::unpack(Some(&run.private_folder()))?;
    // Sanitizers and allocators that are preloaded already expect to come first. Another tracer would count twice.
    let others = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    let others = others.as_bytes().split(|byte| b": ".contains(byte));
    let is_tracer = |entry: &[u8]| entry.ends_with(b"libdft_tracer.so") || entry.ends_with(b"libdftracer_preload.so");
    let is_kept = |entry: &&[u8]| !entry.is_empty() && !is_tracer(entry);
    let mut preload: Vec<_> =
        others.filter(is_kept).map(|entry| std::ffi::OsStr::from_bytes(entry).to_owned()).collect();
    preload.push(library.clone().into());
    let mut variables = vec![
        ("DFTRACER_INIT", "PRELOAD".into()),
        ("DFTRACER_LOG_FILE", path::absolute(&run.folder)?.join("trace").into()),
        ("DFTRACER_RUN_ID", run.id.as_str().into()),
        ("DFTRACER_LIBRARY", library.into()),
    ];
    variables.extend(scope);
    variables.push(("LD_PRELOAD", preload.join(":".as_ref())));
    Ok(variables)
}

pub fn as_shell_commands(variables: &Variables) -> Vec<u8> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-:+,@".contains(byte);
    let mut commands = b"export DFTRACER_ENABLE=1\n".to_vec();
    for (name, value) in variables {
        let quote: &[u8] = if value.as_bytes().iter().all(is_plain) { b"" } else { b"'" };
        let escaped = value.as_bytes().split(|&byte| byte == b'\'').collect::<Vec<_>>().join(&br"'\''"[..]);
        commands.extend([b"export ", name.as_bytes(), b"=", quote, &escaped, quote, b"\n"].concat());
    }
    commands
}
