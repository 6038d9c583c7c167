//! Turning replies into text. All text from a cluster passes through here on its way to the terminal.

mod amounts;
mod structured;
mod table;
mod words;

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use anyhow::Result;
use clap::ValueEnum;
use prost::Name;

pub use self::{
    amounts::{Resource, bar},
    table::{Cell, Column, Table, Tone},
    words::{age, availability, enum_word, plural, taint, taints},
};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Wide,
    Json,
    Yaml,
}

#[derive(clap::Args)]
pub struct Output {
    /// JSON and YAML follow the API's JSON mapping
    #[arg(
        short = 'o',
        long = "output",
        value_name = "FORMAT",
        default_value = "table"
    )]
    pub format: Format,
    /// Leave out the header row
    #[arg(long)]
    no_headers: bool,
}

impl Output {
    pub fn is_structured(&self) -> bool {
        matches!(self.format, Format::Json | Format::Yaml)
    }

    pub fn is_wide(&self) -> bool {
        self.format == Format::Wide
    }

    pub fn table(&self, table: Table) -> String {
        let width = terminal_width();
        let table = if self.is_wide() {
            table.without_bars_if(width.is_none())
        } else {
            table.fitted(width)
        };
        table.render(!self.no_headers, uses_colour())
    }

    pub fn message(&self, message: &impl Name) -> Result<String> {
        structured::text(self.format, &structured::value(message)?)
    }

    /// `head` with `items` as its field `key`, converted one at a time.
    pub fn list<T: Name>(&self, head: &impl Name, key: &str, items: &[T]) -> Result<String> {
        structured::text(
            self.format,
            &structured::List {
                head: structured::value(head)?,
                key,
                items,
            },
        )
    }

    /// One line of JSON, or one YAML document.
    pub fn event(&self, message: &impl Name) -> Result<String> {
        structured::event(self.format, &structured::value(message)?)
    }

    /// Each reply or error under the name of where it came from.
    pub fn several<T: Name>(&self, replies: &[(String, Result<T, String>)]) -> Result<String> {
        let entry = |(name, reply): &(String, Result<T, String>)| match reply {
            Ok(reply) => {
                Ok(serde_json::json!({ "name": name, "reply": structured::value(reply)? }))
            }
            Err(error) => Ok(serde_json::json!({ "name": name, "error": error })),
        };
        structured::text(
            self.format,
            &replies.iter().map(entry).collect::<Result<Vec<_>>>()?,
        )
    }
}

/// `COLUMNS` if it is set, and otherwise nothing for a pipe or a file.
fn terminal_width() -> Option<usize> {
    let of_terminal = || {
        Some(
            ratatui::crossterm::terminal::size()
                .ok()
                .filter(|_| io::stdout().is_terminal())?
                .0
                .into(),
        )
    };
    std::env::var("COLUMNS")
        .ok()
        .and_then(|columns| columns.parse().ok())
        .or_else(of_terminal)
        .filter(|width| *width > 0)
}

fn uses_colour() -> bool {
    anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never
}

/// One line, in colour on a terminal.
pub fn line(cell: Cell) -> String {
    let mut line = String::new();
    cell.write(&mut line, uses_colour());
    line + "\n"
}

/// Returns whether anyone is still reading.
pub fn print(text: &str) -> io::Result<bool> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// Advice that is for a person, and so is left out of logs and pipes.
pub fn hint(message: impl Display) {
    if io::stderr().is_terminal() && io::stdout().is_terminal() {
        warn(format_args!("\n{message}"));
    }
}

/// Unlike `eprintln!`, this does not panic when nobody is reading.
pub fn warn(message: impl Display) {
    writeln!(io::stderr(), "{message}").ok();
}
