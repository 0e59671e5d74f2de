//! Folds a command line so that it means the same when it is pasted into `sh`.

use textwrap::core::display_width;

use crate::figures::is_unprintable;

/// The columns that a folded command may fill. The rest of a text report is as wide.
pub const WIDTH: usize = 78;
const INDENT: &str = "  ";
/// Leaves room to close a quote and add a backslash.
const ROOM: usize = WIDTH - 2;

#[derive(Clone, Copy, PartialEq)]
enum Quote {
    None,
    Single,
    Double,
}

/// Text that cannot be split, and the quote that is open before it.
struct Piece(String, Quote);

pub fn fold(command: &str) -> String {
    let mut folded = String::new();
    let column = |folded: &str| display_width(folded.rsplit('\n').next().unwrap_or(""));
    let words = words(command);
    let width = |word: &[Piece]| word.iter().map(|piece| display_width(&piece.0)).sum::<usize>();
    let is_flag = |word: &[Piece]| word[0].0 == "-";
    for (index, word) in words.iter().enumerate() {
        if index > 0 {
            // A flag stays with its value.
            let value = words.get(index + 1).filter(|next| is_flag(word) && !is_flag(next));
            let wanted = width(word) + value.map_or(0, |value| 1 + width(value));
            let is_long_value = is_flag(&words[index - 1]) && !is_flag(word);
            let least = if is_long_value && INDENT.len() + wanted > ROOM { 1 } else { wanted };
            if column(&folded) + 1 + least > ROOM {
                folded.extend([" \\\n", INDENT]);
            } else {
                folded.push(' ');
            }
        }
        for Piece(text, quote) in word {
            if column(&folded) + display_width(text) > ROOM {
                // An indent would split the word, and single quotes would keep the backslash.
                folded += if *quote == Quote::Single { "'\\\n'" } else { "\\\n" };
            }
            folded += text;
        }
    }
    folded
}

fn words(command: &str) -> Vec<Vec<Piece>> {
    let (mut words, mut word, mut quote) = (Vec::new(), Vec::new(), Quote::None);
    let mut letters = command.chars().peekable();
    while let Some(letter) = letters.next() {
        let (mut text, before) = (letter.to_string(), quote);
        match (letter, quote) {
            (' ', Quote::None) => {
                words.push(std::mem::take(&mut word));
                continue;
            }
            ('\'', Quote::None) => quote = Quote::Single,
            ('"', Quote::None) => quote = Quote::Double,
            ('\'', Quote::Single) | ('"', Quote::Double) => quote = Quote::None,
            ('\\', Quote::None | Quote::Double) => {
                text.extend(letters.next_if(|&next| !is_unprintable(next)));
            }
            ('\n', _) => {}
            _ if is_unprintable(letter) => {
                let octal: String = text.bytes().map(|byte| format!("\\{byte:03o}")).collect();
                text = match quote {
                    Quote::None => format!("\"$(printf '{octal}')\""),
                    Quote::Single => format!("'\"$(printf '{octal}')\"'"),
                    Quote::Double => format!("$(printf '{octal}')"),
                };
            }
            _ => {}
        }
        word.push(Piece(text, before));
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    words
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn the_shell_reads_the_same_words_from_the_folded_line() {
        let mut random = fastrand::Rng::with_seed(1);
        let letters: Vec<_> = "aaaaaaaa-  '\"\\$`\n\t\x1b漢\u{202e}".chars().collect();
        for _ in 0..40 {
            let mut word = |letters: &[char]| -> String {
                (0..random.usize(..120)).map(|_| letters[random.usize(..letters.len())]).collect()
            };
            let words = [word(&letters), "--flag".into(), word(&['x']), word(&['y', ' '])];
            let quoted = shlex::try_join(words.iter().map(String::as_str)).unwrap();
            let folded = fold(&format!("printf '%s|' {quoted}"));
            for line in folded.split('\n') {
                assert!(display_width(line) <= WIDTH && !line.contains(is_unprintable), "{line:?}");
            }
            let printed = Command::new("sh").args(["-c", &folded]).output().unwrap().stdout;
            assert_eq!(String::from_utf8(printed).unwrap(), words.join("|") + "|", "{folded}");
        }
    }
}
