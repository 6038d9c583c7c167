//! Aligned tables that shed their least important columns to fit a terminal.

use std::{borrow::Cow, fmt::Write, iter};

use crate::printable::printable;
use anstyle::{AnsiColor, Style};
use unicode_width::UnicodeWidthStr;

const GAP: usize = 2;
/// One long entry in the last column wraps, and does not cost every row a column.
const LAST_COLUMN_BUDGET: usize = 20;
/// Enough for the part of a cloud node's name that tells it from others.
const LEAST_NAME_WIDTH: usize = 18;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Tone {
    #[default]
    Plain,
    Heading,
    Good,
    Caution,
    Bad,
}

/// Text that is safe to show.
#[derive(Clone, Default)]
pub struct Cell {
    text: String,
    pub tone: Tone,
}

impl Cell {
    pub fn new(text: impl Into<String>, tone: Tone) -> Self {
        let text = text.into();
        let escaped = if let Cow::Owned(escaped) = printable(&text) {
            Some(escaped)
        } else {
            None
        };
        Self {
            text: escaped.unwrap_or(text),
            tone,
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn write(&self, out: &mut String, colour: bool) {
        let style = match self.tone {
            Tone::Heading if colour => Style::new().bold(),
            Tone::Good if colour => AnsiColor::Green.on_default(),
            Tone::Caution if colour => AnsiColor::Yellow.on_default(),
            Tone::Bad if colour => AnsiColor::Red.on_default(),
            _ => return out.push_str(&self.text),
        };
        write!(out, "{style}{}{style:#}", self.text).unwrap_or_default();
    }
}

/// Nothing is shown as `-`, so that every row has the same number of words.
impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::new(if text.is_empty() { "-".into() } else { text }, Tone::Plain)
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

pub struct Column {
    pub header: Cell,
    pub cells: Vec<Cell>,
    pub width: usize,
    pub right_aligned: bool,
    /// The higher this is, the sooner the column goes. At 0 it stays.
    spare: u8,
    is_bar: bool,
    is_cuttable: bool,
}

impl Column {
    pub fn new<T, C: Into<Cell>>(header: &str, rows: &[T], cell: impl Fn(&T) -> C) -> Self {
        let header = Cell::new(header, Tone::Heading);
        let cells = Vec::from_iter(rows.iter().map(|row| cell(row).into()));
        let width = cells
            .iter()
            .chain([&header])
            .map(|cell| cell.text.width())
            .max()
            .unwrap_or(0);
        Self {
            header,
            cells,
            width,
            right_aligned: false,
            spare: 0,
            is_bar: false,
            is_cuttable: false,
        }
    }

    pub fn number<T, C: Into<Cell>>(header: &str, rows: &[T], cell: impl Fn(&T) -> C) -> Self {
        Self {
            right_aligned: true,
            ..Self::new(header, rows, cell)
        }
    }

    /// Bars are for eyes: they go first, and are never written to a pipe.
    pub fn bar<T>(header: &str, rows: &[T], cell: impl Fn(&T) -> Cell) -> Self {
        Self {
            spare: u8::MAX,
            is_bar: true,
            ..Self::new(header, rows, cell)
        }
    }

    pub fn spare(self, spare: u8) -> Self {
        Self { spare, ..self }
    }

    /// Names that lose their ends when dropping columns is not enough.
    pub fn cuttable(self) -> Self {
        Self {
            is_cuttable: true,
            ..self
        }
    }

    fn cut_to(&mut self, width: usize) {
        self.width = self.width.min(width);
        for cell in self
            .cells
            .iter_mut()
            .filter(|cell| cell.text.width() > width)
        {
            while !cell.text.is_empty() && cell.text.width() >= width {
                cell.text.pop();
            }
            cell.text.push('…');
        }
    }
}

#[derive(Default)]
pub struct Table(pub Vec<Column>);

impl Table {
    pub fn fitted(self, width: Option<usize>) -> Self {
        let mut table = self.without_bars_if(width.is_none());
        while width.is_some_and(|width| table.width() > width) {
            let spare = table
                .0
                .iter()
                .enumerate()
                .filter(|(_, column)| column.spare > 0);
            let Some((index, _)) = spare.max_by_key(|(_, column)| column.spare) else {
                break;
            };
            table.0.remove(index);
        }
        let mut excess = width.map_or(0, |width| table.width().saturating_sub(width));
        for column in table.0.iter_mut().rev().filter(|column| column.is_cuttable) {
            let cut = excess.min(column.width.saturating_sub(LEAST_NAME_WIDTH));
            column.cut_to(column.width - cut);
            excess -= cut;
        }
        table
    }

    /// As [`Self::fitted`], for a screen on which a long last column cannot wrap.
    pub fn confined(self, width: usize) -> Self {
        let mut table = self.fitted(Some(width));
        if let Some((last, others)) = table.0.split_last_mut() {
            last.cut_to(width.saturating_sub(span(others)));
        }
        table
    }

    pub(super) fn without_bars_if(mut self, condition: bool) -> Self {
        self.0.retain(|column| !(condition && column.is_bar));
        self
    }

    pub fn row_count(&self) -> usize {
        self.0.first().map_or(0, |column| column.cells.len())
    }

    pub(super) fn render(&self, with_headers: bool, colour: bool) -> String {
        let mut out = String::new();
        for row in with_headers
            .then_some(None)
            .into_iter()
            .chain((0..self.row_count()).map(Some))
        {
            let mut owed = 0;
            for column in &self.0 {
                let cell = row.map_or(&column.header, |row| &column.cells[row]);
                let padding = column.width - cell.text.width();
                let (before, after) = if column.right_aligned {
                    (padding, 0)
                } else {
                    (0, padding)
                };
                out.extend(iter::repeat_n(' ', owed + before));
                cell.write(&mut out, colour);
                owed = after + GAP;
            }
            out.push('\n');
        }
        out
    }

    fn width(&self) -> usize {
        let Some((last, others)) = self.0.split_last() else {
            return 0;
        };
        let last = if last.is_cuttable {
            last.width
        } else {
            last.width.min(LAST_COLUMN_BUDGET)
        };
        span(others) + last
    }
}

fn span(columns: &[Column]) -> usize {
    columns.iter().map(|column| column.width + GAP).sum()
}
