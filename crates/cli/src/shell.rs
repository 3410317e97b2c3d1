//! The interactive SQL shell.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;

use clap::ValueEnum;
use dft_analyzer::{Session, Trace, tables};
use dft_model::Error;
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Context, Editor};

use crate::Failure;
use crate::console::{Console, say};
use crate::print::{self, Format, Grid};

const HELP: &str = "\
End a statement with a semicolon. Tab completes tables and columns.
.tables          list the tables
.schema [TABLE]  show the columns of one table, or of all
.format FORMAT   print rows as table, csv or json
.quit            leave; so does Ctrl-D";

struct Words(Vec<String>);

impl Completer for Words {
    type Candidate = String;

    fn complete(&self, line: &str, cursor: usize, _: &Context) -> rustyline::Result<(usize, Vec<String>)> {
        let start = line[..cursor].trim_end_matches(|c: char| c.is_alphanumeric() || c == '_').len();
        let start = if &line[..start] == "." { 0 } else { start };
        Ok((start, self.0.iter().filter(|word| word.starts_with(&line[start..cursor])).cloned().collect()))
    }
}

impl rustyline::hint::Hinter for Words {
    type Hint = String;
}
impl rustyline::highlight::Highlighter for Words {}
impl rustyline::validate::Validator for Words {}
impl rustyline::Helper for Words {}

impl Words {
    fn of(session: &Session) -> Self {
        let engine = session.engine();
        let mut words = engine.table_names();
        for schema in engine.table_names().iter().filter_map(|table| engine.schema(table).ok()) {
            words.extend(schema.fields().iter().map(|field| field.name().clone()));
        }
        words.extend([".tables", ".schema", ".format", ".help", ".quit"].map(String::from));
        words.sort();
        words.dedup();
        Self(words)
    }
}

fn history_file() -> Option<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".local/state")))?;
    let folder = state.join("dft-analyze");
    std::fs::create_dir_all(&folder).ok().map(|()| folder.join("history"))
}

/// Cuts the first finished statement off `text`. A semicolon in a string, name or comment does not end one.
fn take_statement(text: &mut String) -> Option<String> {
    let mut closer: Option<&str> = None;
    let (end, _) = text.char_indices().find(|&(at, _)| {
        let rest = &text[at..];
        match closer {
            Some(wanted) => closer = closer.filter(|_| !rest.starts_with(wanted)),
            None => {
                let pairs = [("'", "'"), ("\"", "\""), ("--", "\n"), ("/*", "*/")];
                closer = pairs.iter().find(|(opener, _)| rest.starts_with(opener)).map(|&(_, closer)| closer);
                return rest.starts_with(';');
            }
        }
        false
    })?;
    let statement = text[..end].to_owned();
    *text = text[end + 1..].trim_start().to_owned();
    Some(statement)
}

struct Shell<'a> {
    console: &'a Console,
    session: Session,
    format: Format,
}

impl Shell<'_> {
    fn query(&self, sql: &str) -> Result<(), Failure> {
        let rows = self.console.with_progress(|| self.session.query(sql))?;
        self.console.print(|out| print::rows(self.format, &rows.schema, rows.batches, out))
    }

    fn dot_command(&mut self, line: &str) -> Result<(), Failure> {
        let engine = self.session.engine();
        let doc = |table: &str| tables::docs().find(|doc| doc.name == table);
        let mut grid = Grid::default();
        match line.trim_end_matches(';').split_whitespace().collect::<Vec<_>>()[..] {
            [".tables"] => {
                for table in engine.table_names() {
                    let about = doc(&table).and_then(|doc| doc.doc.split_inclusive(". ").next()).unwrap_or_default();
                    grid.push([table, about.into()]);
                }
            }
            [".schema", ref named @ ..] => {
                let all = engine.table_names();
                for table in if named.is_empty() { all.iter().map(String::as_str).collect() } else { named.to_vec() } {
                    grid.push([table.into()]);
                    for (index, field) in engine.schema(table)?.fields().iter().enumerate() {
                        let about = doc(table).and_then(|doc| doc.columns.get(index)).map_or("", |column| column.doc);
                        grid.push([format!("  {}", field.name()), tables::type_name(field.data_type()), about.into()]);
                    }
                }
            }
            [".format", format] => self.format = Format::from_str(format, true).map_err(Error::Usage)?,
            [".help"] => HELP.lines().for_each(|line| grid.push([line.into()])),
            _ => return Err(Error::Usage(format!("unknown command {line}; try .help")).into()),
        }
        self.console.print(|out| Ok(grid.write("", out)?))
    }
}

pub fn run(console: &Console, trace: Arc<Trace>) -> Result<(), Failure> {
    if trace.cluster().is_none() {
        console.work(&trace, || trace.job())?;
    }
    let mut shell = Shell { console, session: Session::new(trace)?, format: console.format };
    let failed = |error: ReadlineError| Failure::Output(std::io::Error::other(error));
    let config = Config::builder().completion_type(CompletionType::List).build();
    let mut editor: Editor<Words, FileHistory> = Editor::with_config(config).map_err(failed)?;
    let interactive = std::io::stdin().is_terminal();
    let history = interactive.then(history_file).flatten();
    if interactive {
        console.cancel_on(&[signal_hook::consts::SIGINT])?;
        editor.set_helper(Some(Words::of(&shell.session)));
        // There is no history on first use.
        let _ = history.as_ref().map(|history| editor.load_history(history));
        eprintln!("{HELP}");
    }
    // A script stops at its first error; a person gets to try again.
    let outcome = |result: Result<(), Failure>| match result {
        Err(Failure::Analysis(error)) if interactive => {
            say("error", &error.to_string());
            console.progress.set_cancelled(false);
            Ok(())
        }
        other => other,
    };
    let mut pending = String::new();
    loop {
        let line = match editor.readline(if pending.is_empty() { "dft> " } else { "...> " }) {
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => {
                pending.clear();
                continue;
            }
            Err(ReadlineError::Eof) if pending.is_empty() || interactive => return Ok(()),
            Err(ReadlineError::Eof) => return shell.query(&pending),
            Err(error) => return Err(failed(error)),
        };
        let mut remember = |entry: &str| {
            let _ = editor.add_history_entry(entry);
            let _ = history.as_ref().map(|history| editor.append_history(history));
        };
        match line.trim() {
            ".quit" | ".exit" | ".q" if pending.is_empty() => return Ok(()),
            command if pending.is_empty() && command.starts_with('.') => {
                remember(command);
                outcome(shell.dot_command(command))?;
            }
            text if pending.is_empty() && (text.is_empty() || text.starts_with("--")) => {}
            _ => pending.extend([&line, "\n"]),
        }
        while let Some(statement) = take_statement(&mut pending).filter(|statement| !statement.trim().is_empty()) {
            remember(&format!("{statement};"));
            outcome(shell.query(&statement))?;
        }
    }
}
