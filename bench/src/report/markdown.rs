//! A document as Markdown, with GitHub's tables.

use super::document::{Block, ColumnKind, Document, Table, is_web_address};
use super::shell;
use crate::figures::printable;

pub fn render(document: &Document) -> String {
    let fact =
        |(label, text): &(String, String)| format!("- {}: {}\n", escape(label), escape(text));
    let blocks = document.blocks.iter().filter_map(|block| match block {
        Block::Heading(text) => Some(format!("## {}\n", escape(text))),
        Block::Subheading(text) => Some(format!("### {}\n", escape(text))),
        Block::Paragraph(text) => Some(escape(text) + "\n"),
        Block::Facts(list) => Some(list.iter().map(fact).collect()),
        Block::Table(rows) => Some(table(rows)),
        Block::Charts(..) => None,
        Block::Command(command) => Some(fenced("sh", &shell::fold(command))),
        Block::Code(text) => {
            Some(fenced("sql", &text.lines().map(printable).collect::<Vec<_>>().join("\n")))
        }
        Block::Link(address) if is_web_address(address) => Some(format!("<{address}>\n")),
        Block::Link(text) => Some(escape(text) + "\n"),
    });
    let answer = format!("**{}**\n", escape(&document.answer));
    [answer].into_iter().chain(blocks).collect::<Vec<_>>().join("\n")
}

/// Escapes only what could be markup where it stands, so that the source stays readable.
fn escape(text: &str) -> String {
    let text = printable(text.trim());
    let mut escaped = String::new();
    for (at, letter) in text.char_indices() {
        let (before, after) = (&text[..at], &text[at + letter.len_utf8()..]);
        let is_markup = match letter {
            '\\' | '`' | '*' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '$' | '#' | '@' => true,
            '_' => {
                !(before.ends_with(char::is_alphanumeric)
                    && after.starts_with(char::is_alphanumeric))
            }
            '-' | '+' => before.is_empty(),
            ':' => after.starts_with("//"),
            '.' | ')' => {
                before.ends_with("www")
                    || before.bytes().all(|byte| byte.is_ascii_digit())
                        && !after.starts_with(|next| next != ' ')
            }
            _ => false,
        };
        escaped.extend(is_markup.then_some('\\').into_iter().chain([letter]));
    }
    escaped
}

fn fenced(language: &str, code: &str) -> String {
    let longest = code.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{code}\n{fence}\n")
}

fn table(table: &Table) -> String {
    let line = |first: &str, cells: Vec<String>| format!("| {first} | {} |\n", cells.join(" | "));
    let rule = |kind| if kind == ColumnKind::Number { "--:" } else { "---" };
    let mut text = line("arm", table.columns.iter().map(|column| column.title.into()).collect());
    text += &line("---", table.columns.iter().map(|column| rule(column.kind).into()).collect());
    for group in &table.groups {
        let mut name = escape(&group.name);
        for row in &group.rows {
            let cells = row.cells.iter().map(|cell| escape(&cell.replace('\n', "; ")));
            text += &line(&std::mem::take(&mut name), cells.collect());
        }
    }
    text
}
