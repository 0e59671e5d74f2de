//! Cuts a script into commands, and joins each `\if` to its branches. Errors have the file's line.

use latchlab_sql::source::{Kind, Lexer, Token};
use latchlab_sql::{Error, Result};

use super::command::{Action, Command, Meta};
use super::template::{Template, begins_statement};
use super::variables::Names;
use super::{MAX_NESTING, too_deep};

/// SQL, in the parts that `\;` makes of it.
type Parts<'a> = Vec<Vec<Token<'a>>>;

enum Piece<'a> {
    Sql(Parts<'a>),
    /// A line, and what follows the backslash.
    Meta(u32, String),
}

pub(super) fn read(text: &str) -> Result<(Vec<Command>, Names)> {
    let (pieces, has_semicolon) = cut(text)?;
    let mut reader = Reader::default();
    for piece in pieces {
        match piece {
            Piece::Sql(parts) if !has_semicolon && reader.old_lines(&parts[0])? => {}
            Piece::Sql(parts) => reader.sql(&parts)?,
            Piece::Meta(line, text) => reader.meta(line, &text).map_err(|e| e.at_line(line))?,
        }
    }
    if let Some(open) = reader.open.last() {
        return Err(Error::refused("\\if has no \\endif").at_line(open.line));
    }
    if reader.commands.is_empty() {
        return Err(Error::refused("the script has no commands"));
    }
    Ok((reader.commands, reader.names))
}

/// Also tells whether any statement ends in a semicolon.
fn cut(text: &str) -> Result<(Vec<Piece<'_>>, bool)> {
    let mut lexer = Lexer::new(text);
    let (mut pieces, mut parts, mut part) = (Vec::new(), Parts::new(), Vec::new());
    let mut has_semicolon = false;
    loop {
        let token = lexer.next().map(Token::terminated).transpose()?;
        let kind = token.map(|token| token.kind);
        if !matches!(kind, None | Some(Kind::Semicolon | Kind::Backslash)) {
            part.extend(token);
            continue;
        }
        if !trim(&part).is_empty() {
            parts.push(trim(&part).to_vec());
        }
        part.clear();
        let joins = kind == Some(Kind::Backslash) && lexer.rest().starts_with(';');
        has_semicolon |= joins || kind == Some(Kind::Semicolon);
        if joins {
            lexer.next();
            continue;
        }
        if !parts.is_empty() {
            pieces.push(Piece::Sql(std::mem::take(&mut parts)));
        }
        let Some(token) = token else { return Ok((pieces, has_semicolon)) };
        if token.kind == Kind::Backslash {
            let mut text = lexer.take_line().to_owned();
            while text.ends_with('\\') {
                text.pop();
                text.extend([" ", lexer.take_line()]);
            }
            pieces.push(Piece::Meta(token.line, text));
        }
    }
}

fn trim<'a, 'b>(tokens: &'a [Token<'b>]) -> &'a [Token<'b>] {
    let start = tokens.iter().position(|token| !token.is_blank()).unwrap_or(0);
    &tokens[start..tokens.iter().rposition(|token| !token.is_blank()).map_or(0, |last| last + 1)]
}

/// An `\if` whose `\endif` is still to come.
struct OpenIf {
    line: u32,
    /// The place of its latest branch.
    branch: usize,
}

#[derive(Default)]
struct Reader {
    commands: Vec<Command>,
    names: Names,
    open: Vec<OpenIf>,
}

impl Reader {
    fn push(&mut self, line: u32, text: &str, action: Action) {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        self.commands.push(Command { line, text, action });
    }

    fn sql(&mut self, parts: &[Vec<Token<'_>>]) -> Result<()> {
        let templates = parts.iter().map(|part| Template::parse(part, &mut self.names));
        let action = Action::Sql(templates.collect::<Result<_>>()?, None);
        let shown = |part: &Vec<Token<'_>>| -> String {
            part.iter().map(|token| if token.is_blank() { " " } else { token.text }).collect()
        };
        let text = parts.iter().map(shown).collect::<Vec<_>>().join(" \\; ");
        self.push(parts[0][0].line, &text, action);
        Ok(())
    }

    /// Before 9.6 each line was a statement. Returns whether `tokens` were read in that way.
    fn old_lines(&mut self, tokens: &[Token<'_>]) -> Result<bool> {
        let lines = tokens.split(|token| token.text == "\n").map(trim);
        let lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
        if lines.len() < 2 || !lines.iter().all(|line| begins_statement(&line[0])) {
            return Ok(false);
        }
        let parses = |tokens| Template::parse(tokens, &mut Names::default()).is_ok();
        if parses(tokens) {
            if !lines.iter().all(|line| parses(line)) {
                return Ok(false);
            }
            let message = "this could be one statement or several; end each with a semicolon";
            return Err(Error::refused(message).at_line(tokens[0].line));
        }
        lines.into_iter().try_for_each(|line| self.sql(&[line.to_vec()])).map(|()| true)
    }

    fn meta(&mut self, line: u32, text: &str) -> Result<()> {
        let action = match Meta::parse(text, &mut self.names)? {
            Meta::Action(action) => action,
            Meta::Capture(capture) => {
                let last = self.commands.last_mut().map(|command| &mut command.action);
                let Some(Action::Sql(_, unused @ None)) = last else {
                    return Err(Error::refused("\\gset and \\aset must follow a statement"));
                };
                *unused = Some(capture);
                return Ok(());
            }
        };
        let place = self.commands.len();
        match action {
            Action::Branch { is_first: true, .. } if self.open.len() == MAX_NESTING => {
                return Err(too_deep());
            }
            Action::Branch { is_first: true, .. } => self.open.push(OpenIf { line, branch: place }),
            Action::Branch { .. } | Action::EndIf => {
                let no_if = || Error::refused(format_args!("\\{text:.40} has no \\if"));
                let open = self.open.pop().ok_or_else(no_if)?;
                let goes_on = !matches!(action, Action::EndIf);
                if let Action::Branch { condition, next, .. } =
                    &mut self.commands[open.branch].action
                {
                    if goes_on && condition.is_none() {
                        return Err(Error::refused(format_args!("\\{text:.40} follows \\else")));
                    }
                    *next = place;
                }
                self.open.extend(goes_on.then_some(OpenIf { branch: place, ..open }));
            }
            _ => {}
        }
        self.push(line, &format!("\\{text}"), action);
        Ok(())
    }
}
