//! Cuts a script into commands, and joins each `\if` to its branches. Errors have the file's line.

use latchlab_sql::source::{Kind, Lexer, Token};
use latchlab_sql::{Error, Result, Unsupported};

use super::command::{Command, CommandAction, MetaCommand};
use super::template::{Template, begins_statement};
use super::variables::Names;
use super::{MAX_NESTING, too_deep};

/// The tokens of each statement in a command, where `\;` separates the statements.
type Parts<'a> = Vec<Vec<Token<'a>>>;

enum Piece<'a> {
    Sql(Parts<'a>),
    /// A meta-command's line number, and the text after its backslash.
    Meta(u32, String),
}

/// Parses a script into its commands, the names of its variables, and the unsupported constructs
/// that show without compiling.
///
/// Follows pgbench's `ParseScript` in `src/bin/pgbench/pgbench.c`.
#[doc(alias = "ParseScript")]
pub(super) fn read(file: &str, text: &str) -> Result<(Vec<Command>, Names, Unsupported)> {
    let (pieces, has_semicolon) = cut(text)?;
    let mut reader = Reader { file, ..Reader::default() };
    for piece in pieces {
        match piece {
            Piece::Sql(parts) if !has_semicolon && reader.old_lines(&parts[0])? => {}
            Piece::Sql(parts) => reader.sql(&parts)?,
            Piece::Meta(line, text) => match reader.meta(line, &text) {
                Err(error) if error.is_unsupported() => reader.unsupported.note(file, line, &error),
                read => read.map_err(|error| error.at_line(line))?,
            },
        }
    }
    if let Some(open) = reader.open.last() {
        return Err(Error::refused("\\if has no \\endif").at_line(open.line));
    }
    if reader.commands.is_empty() && reader.unsupported.is_empty() {
        return Err(Error::refused("the script has no commands"));
    }
    Ok((reader.commands, reader.names, reader.unsupported))
}

/// Splits a script into SQL commands and meta-commands. Also returns whether any statement ends in
/// a semicolon.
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
    /// The position, among the commands, of this `\if`'s latest branch.
    branch: usize,
}

#[derive(Default)]
struct Reader<'a> {
    file: &'a str,
    unsupported: Unsupported,
    commands: Vec<Command>,
    names: Names,
    open: Vec<OpenIf>,
}

impl Reader<'_> {
    fn push(&mut self, line: u32, text: &str, action: CommandAction) {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        self.commands.push(Command { line, text, action });
    }

    fn sql(&mut self, parts: &[Vec<Token<'_>>]) -> Result<()> {
        let mut templates = Vec::new();
        for part in parts {
            match Template::parse(part, &mut self.names) {
                Err(error) if error.is_unsupported() => self.unsupported.note(self.file, 1, &error),
                parsed => templates.push(parsed?),
            }
        }
        let action = CommandAction::Sql(templates, None);
        let shown = |part: &Vec<Token<'_>>| -> String {
            part.iter().map(|token| if token.is_blank() { " " } else { token.text }).collect()
        };
        let text = parts.iter().map(shown).collect::<Vec<_>>().join(" \\; ");
        self.push(parts[0][0].line, &text, action);
        Ok(())
    }

    /// Reads each line of `tokens` as a statement, as pgbench did before 9.6, if the lines look
    /// like separate statements. Returns whether it did so.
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
        let action = match MetaCommand::parse(text, &mut self.names)? {
            MetaCommand::Action(action) => action,
            MetaCommand::Capture(capture) => {
                let last = self.commands.last_mut().map(|command| &mut command.action);
                let Some(CommandAction::Sql(_, unused @ None)) = last else {
                    return Err(Error::refused("\\gset and \\aset must follow a statement"));
                };
                *unused = Some(capture);
                return Ok(());
            }
        };
        let place = self.commands.len();
        match action {
            CommandAction::Branch { is_first: true, .. } if self.open.len() == MAX_NESTING => {
                return Err(too_deep());
            }
            CommandAction::Branch { is_first: true, .. } => {
                self.open.push(OpenIf { line, branch: place })
            }
            CommandAction::Branch { .. } | CommandAction::EndIf => {
                let no_if = || Error::refused(format_args!("\\{text:.40} has no \\if"));
                let open = self.open.pop().ok_or_else(no_if)?;
                let goes_on = !matches!(action, CommandAction::EndIf);
                if let CommandAction::Branch { condition, next, .. } =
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
