//! The section on what was read, and what was wrong with it.

use dft_analyzer::darshan::of_run;
use dft_model::{DarshanLog, Result};

use super::{Block, Facts};

/// Words in the name of an option or variable whose value must not travel with a page.
const SECRETS: [&str; 10] =
    ["token", "secret", "password", "passwd", "pass", "key", "apikey", "credentials", "auth", "authorization"];

pub(super) fn inputs(&Facts { job, .. }: &Facts) -> Result<Vec<Block>> {
    let mut logs = of_run(job, &job.darshan.logs, |log| &log.source);
    logs.iter_mut().for_each(|log: &mut DarshanLog| log.command = without_secrets(&log.command).into());
    let log_columns = [
        "source=log",
        "jobid=job",
        "uid=user",
        "nprocs=processes",
        "start_ns",
        "end_ns",
        "run_ns=run time",
        "lib_version=Darshan",
        "log_version=format",
        "command",
    ];
    let modules = of_run(job, &job.darshan.modules, |module| &module.source);
    let mut module_columns =
        vec!["module", "version", "partial", "stored_bytes=size", "records", "shared_records=shared", "files"];
    module_columns.extend((logs.len() > 1).then_some("source=log"));
    Ok(vec![
        Block::table("Problems", &job.problems, &["severity", "kind", "count", "source=input", "detail"], "problems"),
        Block::table("Darshan logs", &logs, &log_columns, "darshan_logs"),
        Block::table("Darshan modules", &modules, &module_columns, "darshan_modules"),
    ])
}

/// A command line in which passwords, tokens and keys are hidden, as pages are made to be sent to others.
pub(super) fn without_secrets(command: &str) -> String {
    let is_secret = |name: &str| {
        let mut words = name.trim_end_matches(['"', '\'']).rsplit(|c: char| !c.is_alphanumeric());
        let last_word = words.next().unwrap_or_default().to_lowercase();
        SECRETS.contains(&&*last_word) || SECRETS[..3].iter().any(|secret| last_word.ends_with(secret))
    };
    let mut follows_secret = false;
    let hide = |word: &str| {
        let is_option = word.starts_with('-') && !word.contains('=') && is_secret(word);
        // A header of a request, or a key in JSON or YAML.
        let is_label = word.strip_suffix(':').is_some_and(is_secret);
        let is_scheme = follows_secret && ["bearer", "basic", "token"].contains(&&*word.to_lowercase());
        let is_value = std::mem::replace(&mut follows_secret, is_option || is_label || is_scheme);
        if is_value && !word.starts_with("--") {
            return "***".into();
        }
        if let Some((at, _)) = word.match_indices(['=', ':']).find(|&(at, _)| !is_label && is_secret(&word[..at])) {
            return format!("{}***", &word[..=at]);
        }
        let login = word.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?.1)));
        login.map_or(word.into(), |(scheme, address)| format!("{scheme}://***@{address}"))
    };
    command.split(' ').map(hide).collect::<Vec<String>>().join(" ")
}
