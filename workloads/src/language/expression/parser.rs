//! Parses an expression by precedence climbing.

use latchlab_sql::{Error, Result};

use super::Step;
use super::function::{Function, Operator};
use super::token::{ExprToken, ExprTokenKind};
use crate::language::scalar::Scalar;
use crate::language::variables::Names;
use crate::language::{MAX_NESTING, too_deep};

/// Operator precedence, from the loosest to the tightest. Unlike in C, all the bit operators share
/// one level.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Precedence {
    Whole,
    Or,
    And,
    Not,
    Is,
    Comparison,
    Bits,
    Sum,
    Product,
    Sign,
}

#[derive(Clone, Copy)]
enum Infix {
    Plain(Operator),
    /// pgbench evaluates `a > b` as `b < a`, so `b` draws its random numbers first.
    Mirrored(Operator),
    Lazy {
        decisive: bool,
    },
    Is,
}

const INFIXES: [(&str, Precedence, Infix); 22] = [
    ("or", Precedence::Or, Infix::Lazy { decisive: true }),
    ("and", Precedence::And, Infix::Lazy { decisive: false }),
    ("is", Precedence::Is, Infix::Is),
    ("isnull", Precedence::Is, Infix::Is),
    ("notnull", Precedence::Is, Infix::Is),
    ("=", Precedence::Comparison, Infix::Plain(Operator::Equal)),
    ("<>", Precedence::Comparison, Infix::Plain(Operator::Unequal)),
    ("!=", Precedence::Comparison, Infix::Plain(Operator::Unequal)),
    ("<", Precedence::Comparison, Infix::Plain(Operator::Less)),
    ("<=", Precedence::Comparison, Infix::Plain(Operator::AtMost)),
    (">", Precedence::Comparison, Infix::Mirrored(Operator::Less)),
    (">=", Precedence::Comparison, Infix::Mirrored(Operator::AtMost)),
    ("|", Precedence::Bits, Infix::Plain(Operator::BitOr)),
    ("#", Precedence::Bits, Infix::Plain(Operator::BitXor)),
    ("&", Precedence::Bits, Infix::Plain(Operator::BitAnd)),
    ("<<", Precedence::Bits, Infix::Plain(Operator::ShiftLeft)),
    (">>", Precedence::Bits, Infix::Plain(Operator::ShiftRight)),
    ("+", Precedence::Sum, Infix::Plain(Operator::Add)),
    ("-", Precedence::Sum, Infix::Plain(Operator::Subtract)),
    ("*", Precedence::Product, Infix::Plain(Operator::Multiply)),
    ("/", Precedence::Product, Infix::Plain(Operator::Divide)),
    ("%", Precedence::Product, Infix::Plain(Operator::Remainder)),
];

pub(super) fn parse(mut text: &str, names: &mut Names) -> Result<Vec<Step>> {
    let token = ExprToken::take(&mut text);
    let mut parser = Parser { token, rest: text, names, steps: Vec::new() };
    parser.expression(Precedence::Whole, 0)?;
    if parser.token.kind != ExprTokenKind::End {
        return Err(unexpected(parser.token, "an operator"));
    }
    Ok(parser.steps)
}

struct Parser<'a> {
    /// The next token, which `rest` follows.
    token: ExprToken<'a>,
    rest: &'a str,
    names: &'a mut Names,
    steps: Vec<Step>,
}

impl<'a> Parser<'a> {
    fn advance(&mut self) -> ExprToken<'a> {
        std::mem::replace(&mut self.token, ExprToken::take(&mut self.rest))
    }

    fn accept(&mut self, text: &str) -> bool {
        let is_there = self.token.is(text);
        if is_there {
            self.advance();
        }
        is_there
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        if self.accept(text) { Ok(()) } else { Err(unexpected(self.token, &format!("\"{text}\""))) }
    }

    /// Parses an operand, and then every operator that binds tighter than `floor`.
    fn expression(&mut self, floor: Precedence, mut depth: usize) -> Result<()> {
        let start = self.steps.len();
        self.operand(depth)?;
        let mut previous = floor;
        while let Some(&(_, level, infix)) =
            INFIXES.iter().find(|&&(text, level, _)| level > floor && self.token.is(text))
        {
            let token = self.advance();
            if level == Precedence::Comparison && previous == level {
                return Err(Error::refused("syntax error: comparisons cannot be chained"));
            }
            previous = level;
            let middle = self.steps.len();
            match infix {
                Infix::Plain(operator) => {
                    self.expression(level, depth)?;
                    self.steps.push(Step::Operator(operator));
                }
                Infix::Mirrored(operator) => {
                    self.expression(level, depth)?;
                    self.steps[start..].rotate_left(middle - start);
                    self.steps.push(Step::Operator(operator));
                    // The steps so far are now a nested operand, which each further `>` would move
                    // again. Counting them as nesting bounds that work.
                    depth += 1;
                }
                Infix::Lazy { decisive } => {
                    self.steps.push(Step::Skip(0));
                    self.expression(level, depth)?;
                    self.steps.push(Step::ExpectBoolean);
                    self.steps[middle] = Step::ShortCircuit { decisive, skip: self.since(middle) };
                }
                Infix::Is => self.test(token)?,
            }
        }
        Ok(())
    }

    /// How many steps follow the one at `place`.
    fn since(&self, place: usize) -> usize {
        self.steps.len() - place - 1
    }

    /// Parses the rest of a test that begins with `IS`, `ISNULL` or `NOTNULL`.
    fn test(&mut self, first: ExprToken<'_>) -> Result<()> {
        let is_negated = first.is("notnull") || (first.is("is") && self.accept("not"));
        let constant = if !first.is("is") || self.accept("null") {
            None
        } else if self.token.is("true") || self.token.is("false") {
            Some(self.advance().is("true"))
        } else {
            return Err(unexpected(self.token, "NULL, TRUE or FALSE"));
        };
        self.steps.push(Step::Is(constant));
        self.steps.extend(is_negated.then_some(Step::Call(Function::Not, 1)));
        Ok(())
    }

    fn operand(&mut self, depth: usize) -> Result<()> {
        if depth > MAX_NESTING {
            return Err(too_deep());
        }
        let (token, depth) = (self.advance(), depth + 1);
        let step = match (token.kind, token.text.to_ascii_lowercase().as_str()) {
            (ExprTokenKind::Number, text) => Step::Constant(number(text)?),
            (ExprTokenKind::Variable, _) => Step::Variable(self.names.intern(&token.text[1..])),
            (_, "null") => Step::Constant(Scalar::Null),
            (_, word @ ("true" | "false")) => Step::Constant(Scalar::Bool(word == "true")),
            (_, "case") => return self.case(depth),
            (_, "(") => {
                return self.expression(Precedence::Whole, depth).and_then(|()| self.expect(")"));
            }
            (_, "+") => return self.expression(Precedence::Sign, depth),
            // The least integer has no positive counterpart to negate.
            (_, "-") if self.accept("9223372036854775808") => Step::Constant(Scalar::Int(i64::MIN)),
            (_, "-") => {
                self.steps.push(Step::Constant(Scalar::Int(0)));
                self.expression(Precedence::Sign, depth)?;
                Step::Operator(Operator::Subtract)
            }
            (_, "~") => {
                self.steps.push(Step::Constant(Scalar::Int(!0)));
                self.expression(Precedence::Bits, depth)?;
                Step::Operator(Operator::BitXor)
            }
            (_, "not") => {
                self.expression(Precedence::Not, depth)?;
                Step::Call(Function::Not, 1)
            }
            (ExprTokenKind::Word, name) if self.accept("(") => self.call(name, depth)?,
            _ => return Err(unexpected(token, "a value")),
        };
        self.steps.push(step);
        Ok(())
    }

    fn call(&mut self, name: &str, depth: usize) -> Result<Step> {
        let (function, arguments) = Function::named(name)
            .ok_or_else(|| Error::refused(format_args!("there is no function \"{name}\"")))?;
        let mut count = 0;
        while !self.accept(")") {
            if count > 0 && !self.accept(",") {
                return Err(unexpected(self.token, "\",\" or \")\""));
            }
            self.expression(Precedence::Whole, depth)?;
            count += 1;
        }
        if !arguments.contains(&count) {
            return Err(Error::refused(format_args!("{name}() cannot take {count} arguments")));
        }
        if function.takes_seed() && count < *arguments.end() {
            self.steps.push(Step::Variable(self.names.intern("default_seed")));
            count += 1;
        }
        Ok(Step::Call(function, count))
    }

    fn case(&mut self, depth: usize) -> Result<()> {
        let mut exits = Vec::new();
        self.expect("when")?;
        loop {
            self.expression(Precedence::Whole, depth)?;
            let test = self.steps.len();
            self.steps.push(Step::Skip(0));
            self.expect("then")?;
            self.expression(Precedence::Whole, depth)?;
            exits.push(self.steps.len());
            self.steps.push(Step::Skip(0));
            self.steps[test] = Step::SkipUnless(self.since(test));
            if !self.accept("when") {
                break;
            }
        }
        if self.accept("else") {
            self.expression(Precedence::Whole, depth)?;
        } else {
            self.steps.push(Step::Constant(Scalar::Null));
        }
        for exit in exits {
            self.steps[exit] = Step::Skip(self.since(exit));
        }
        self.expect("end")
    }
}

fn number(text: &str) -> Result<Scalar> {
    let is_zero = !text.bytes().take_while(|&byte| byte != b'e').any(|byte| byte > b'0');
    match Scalar::parse(text) {
        Some(Scalar::Double(value)) if value.is_infinite() || (value == 0.0 && !is_zero) => None,
        number => number,
    }
    .ok_or_else(|| Error::refused(format_args!("the constant {text:.40} is out of range")))
}

fn unexpected(token: ExprToken<'_>, wanted: &str) -> Error {
    Error::refused(match token.kind {
        ExprTokenKind::End => format!("syntax error: the expression ends where {wanted} should be"),
        _ => format!("syntax error: \"{:.40}\" stands where {wanted} should be", token.text),
    })
}
