//! What a report says, apart from how it is laid out.

use crate::results::{Part, Results, Verdict};

pub struct Document<'a> {
    /// One sentence, which comes first.
    pub answer: String,
    pub blocks: Vec<Block<'a>>,
}

pub enum Block<'a> {
    Heading(String),
    Subheading(String),
    Paragraph(String),
    /// Short labels, each with its text.
    Facts(Vec<(String, String)>),
    Table(Table),
    /// Charts, which only the HTML format draws.
    Charts(Topic, &'a Results, &'a Part),
    /// A command line for `sh`.
    Command(String),
    /// The text of a script.
    Code(String),
    /// The address of a source.
    Link(String),
}

#[derive(Clone, Copy)]
pub enum Topic {
    Verdicts,
    Reasons,
}

/// Rows of short cells. Names can be of any length, so they head groups of rows instead.
pub struct Table {
    pub columns: Vec<Column>,
    pub groups: Vec<RowGroup>,
}

#[derive(Clone, Copy)]
pub struct Column {
    pub title: &'static str,
    pub kind: ColumnKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ColumnKind {
    Number,
    /// A few words, such as a verdict.
    Verdict,
    /// Phrases, one to a line. Only a table's last column may be of this kind.
    Remarks,
}

pub struct RowGroup {
    pub name: String,
    pub rows: Vec<Row>,
}

pub struct Row {
    /// One cell for each column.
    pub cells: Vec<String>,
    pub verdict: Option<Verdict>,
}

/// Whether a format may make a link of this text. Any other scheme could run a script.
pub(super) fn is_web_address(text: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_graphic() && !"<>\"".contains(letter);
    (text.starts_with("https://") || text.starts_with("http://")) && text.chars().all(is_plain)
}

impl Table {
    /// A table of one group, which has no name.
    pub fn plain(
        columns: &[(&'static str, ColumnKind)],
        rows: impl IntoIterator<Item = Vec<String>>,
    ) -> Self {
        let rows = rows.into_iter().map(|cells| Row { cells, verdict: None }).collect();
        Self::new(columns, vec![RowGroup { name: String::new(), rows }])
    }

    /// Leaves out the groups and columns that have nothing in them.
    pub fn new(columns: &[(&'static str, ColumnKind)], mut groups: Vec<RowGroup>) -> Self {
        groups.retain(|group| !group.rows.is_empty());
        let columns = columns.iter().map(|&(title, kind)| Column { title, kind }).collect();
        let mut table = Self { columns, groups };
        for index in (0..table.columns.len()).rev() {
            if table.rows().all(|row| row.cells[index].is_empty()) {
                table.columns.remove(index);
                for row in table.groups.iter_mut().flat_map(|group| &mut group.rows) {
                    row.cells.remove(index);
                }
            }
        }
        table
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = &Row> {
        self.groups.iter().flat_map(|group| &group.rows)
    }
}

/// The closing section of a report that holds no comparison: its command and latchlab's commit.
pub fn how_to_repeat(command: Option<&str>, commit: Option<&str>) -> Vec<Block<'static>> {
    let mut blocks = vec![Block::Heading("To repeat this".into())];
    blocks.extend(command.map(|command| Block::Command(command.into())));
    blocks.push(Block::Facts(vec![("commit".into(), commit.unwrap_or("unknown").into())]));
    blocks
}
