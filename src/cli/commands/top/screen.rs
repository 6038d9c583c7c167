//! What `top` shows, and what its keys do.

use std::{cmp::Reverse, ops::Range};

use itertools::Itertools;
use ratatui::{
    Frame,
    crossterm::event::{KeyCode, KeyEvent, KeyModifiers},
    layout::{Constraint, Layout, Rect},
    style::{Style, Stylize},
    text::Line,
    widgets::{self, Block, Borders, Row},
};

use crate::{
    api,
    cli::{
        commands::{groups, nodes},
        render::{Cell, Column, Resource, Table, Tone, age, enum_word, plural},
    },
    client::Picture,
};

const SORTS: [&str; 5] = ["name", "free cpu", "free memory", "free devices", "status"];
const KEYS: &str = "←→ group  ↑↓ PgUp PgDn Home End scroll  s sort  / search  Esc clear  q quit";

#[derive(Default)]
pub struct Screen {
    pub nodes: Picture<api::Node>,
    pub groups: Vec<api::NodeGroup>,
    pub quit: bool,
    /// By id, so that the choice stays as other groups come and go. `None` is all of them.
    group: Option<String>,
    sort: usize,
    search: String,
    typing: bool,
    first_row: usize,
    rows_in_view: usize,
}

impl Screen {
    pub fn new(nodes: Picture<api::Node>) -> Self {
        Self {
            nodes,
            ..Self::default()
        }
    }

    pub fn press(&mut self, key: KeyEvent) {
        let row = self.first_row;
        // Whatever does not scroll changes the list, which then starts from its top.
        self.first_row = 0;
        match key.code {
            KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => self.quit = true,
            KeyCode::Char(letter) if self.typing => self.search.push(letter),
            KeyCode::Backspace if self.typing => {
                self.search.pop();
            }
            KeyCode::Enter => self.typing = false,
            KeyCode::Esc => {
                self.typing = false;
                self.search.clear();
            }
            KeyCode::Char('/') => self.typing = true,
            KeyCode::Char('q') => self.quit = true,
            KeyCode::Char('s') => self.sort = (self.sort + 1) % SORTS.len(),
            KeyCode::Right | KeyCode::Tab | KeyCode::Char('l') => self.step_group(1),
            KeyCode::Left | KeyCode::BackTab | KeyCode::Char('h') => {
                self.step_group(self.groups.len())
            }
            KeyCode::Down | KeyCode::Char('j') => self.first_row = row.saturating_add(1),
            KeyCode::Up | KeyCode::Char('k') => self.first_row = row.saturating_sub(1),
            KeyCode::PageDown | KeyCode::Char(' ') => {
                self.first_row = row.saturating_add(self.rows_in_view)
            }
            KeyCode::PageUp => self.first_row = row.saturating_sub(self.rows_in_view),
            KeyCode::End | KeyCode::Char('G') => self.first_row = usize::MAX,
            KeyCode::Home | KeyCode::Char('g') => {}
            _ => self.first_row = row,
        }
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>) {
        // A third of the screen, however many groups there are, so that the nodes below keep still.
        let group_rows = (frame.area().height / 3).clamp(2, 12);
        let [title, groups, nodes, keys] = frame.area().layout(&Layout::vertical([
            Constraint::Length(1),
            Constraint::Length(group_rows),
            Constraint::Fill(1),
            Constraint::Length(1),
        ]));
        frame.render_widget(text(&self.title()), title);
        self.draw_groups(frame, groups);
        self.draw_nodes(frame, nodes);
        let prompt = Cell::new(
            if self.typing {
                format!("/{}", self.search)
            } else {
                KEYS.into()
            },
            Tone::Plain,
        );
        frame.render_widget(text(&prompt).dim(), keys);
    }

    fn group_index(&self) -> Option<usize> {
        self.groups
            .iter()
            .position(|group| Some(&group.id) == self.group.as_ref())
    }

    /// The choices form a ring, in which "all" comes before the first group.
    fn step_group(&mut self, steps: usize) {
        let place =
            (self.group_index().map_or(0, |index| index + 1) + steps) % (self.groups.len() + 1);
        self.group = place
            .checked_sub(1)
            .map(|index| self.groups[index].id.clone());
    }

    fn title(&self) -> Cell {
        let snapshot = self.nodes.snapshot().cloned().unwrap_or_default();
        if let Some(cause) = self.nodes.stale_cause() {
            return Cell::new(
                format!(
                    "STALE, as of {} ago; retrying after: {cause}",
                    age(snapshot.confirm_time)
                ),
                Tone::Bad,
            );
        }
        let source = enum_word(snapshot.source().as_str_name(), "SOURCE_");
        let available = self.nodes.iter().filter(|node| node.available).count();
        let nodes = plural(self.nodes.iter().len() as i64, "node", "nodes");
        let groups = plural(self.groups.len() as i64, "group", "groups");
        Cell::new(
            format!(
                "{} ({source}): {available} of {nodes} available, in {groups}",
                snapshot.cluster
            ),
            Tone::Heading,
        )
    }

    fn draw_groups(&self, frame: &mut Frame<'_>, area: Rect) {
        let table = groups::table(&self.groups, false).confined(area.width.into());
        let mut state = widgets::TableState::new().with_selected(self.group_index());
        frame.render_stateful_widget(
            widget(&table, 0..self.groups.len()).row_highlight_style(Style::new().reversed()),
            area,
            &mut state,
        );
    }

    fn draw_nodes(&mut self, frame: &mut Frame<'_>, area: Rect) {
        let in_group = |node: &&api::Node| self.group.as_ref().is_none_or(|id| *id == node.group);
        let mut nodes = self
            .nodes
            .iter()
            .filter(in_group)
            .filter(|node| node.name.contains(&self.search))
            .collect_vec();
        nodes.sort_by_cached_key(|node| Reverse(rank(node, SORTS[self.sort])));
        self.rows_in_view = area.height.saturating_sub(2).into();
        self.first_row = self
            .first_row
            .min(nodes.len().saturating_sub(self.rows_in_view));
        let end = nodes.len().min(self.first_row + self.rows_in_view);

        let matching = if self.search.is_empty() {
            String::new()
        } else {
            format!(" matching {}", self.search)
        };
        let group = self.group.as_deref().unwrap_or("all groups");
        let first = end.min(self.first_row + 1);
        let title = format!(
            "{group}: nodes {first}-{end} of {}{matching}, by {} ",
            nodes.len(),
            SORTS[self.sort]
        );
        // All rows decide the columns, so that these keep still while scrolling.
        let table = nodes::table(&nodes, false).confined(area.width.into());
        let title = Cell::new(title, Tone::Heading);
        frame.render_widget(
            widget(&table, self.first_row..end)
                .block(Block::new().borders(Borders::TOP).title(text(&title))),
            area,
        );
    }
}

fn rank(node: &api::Node, sort: &str) -> i64 {
    let devices = || {
        Resource::extended([&node.free])
            .into_iter()
            .filter(|resource| resource.is_device())
    };
    match sort {
        "free cpu" => Resource::CPU.of(&node.free),
        "free memory" => Resource::MEMORY.of(&node.free),
        "free devices" => devices()
            .map(|device| device.of(&node.free))
            .max()
            .unwrap_or(i64::MIN),
        "status" => i64::from(!node.available),
        _ => 0,
    }
}

fn text(cell: &Cell) -> Line<'_> {
    let line = Line::raw(cell.text());
    match cell.tone {
        Tone::Plain => line,
        Tone::Heading => line.bold(),
        Tone::Good => line.green(),
        Tone::Caution => line.yellow(),
        Tone::Bad => line.red(),
    }
}

fn widget(table: &Table, rows: Range<usize>) -> widgets::Table<'_> {
    fn aligned<'a>(column: &Column, cell: &'a Cell) -> Line<'a> {
        if column.right_aligned {
            text(cell).right_aligned()
        } else {
            text(cell)
        }
    }
    let rows = rows.map(|row| {
        Row::new(
            table
                .0
                .iter()
                .map(|column| aligned(column, &column.cells[row])),
        )
    });
    let header = Row::new(table.0.iter().map(|column| aligned(column, &column.header)));
    widgets::Table::new(rows, table.0.iter().map(|column| column.width as u16))
        .header(header)
        .column_spacing(2)
}
