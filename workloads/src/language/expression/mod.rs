//! The expressions of `\set` and `\if`, compiled for a stack machine so that no length of
//! expression can overflow the thread's stack.

mod function;
mod integer;
mod parser;
#[cfg(test)]
mod tests;
mod token;

use latchlab_sql::Result;

use super::scalar::Scalar;
use super::variables::{Frame, Name, Names};
use crate::random::Random;
use function::{Function, Operator};

/// One instruction of the stack machine. Jumps are relative, so a sequence of steps can be moved.
#[derive(Clone, Copy, Debug)]
enum Step {
    Constant(Scalar),
    Variable(Name),
    Operator(Operator),
    /// Calls a function with this many arguments from the stack.
    Call(Function, usize),
    /// Tests whether the top value `IS` this constant, where `None` is NULL.
    Is(Option<bool>),
    /// If the top value is NULL or equals `decisive`, keeps it and skips `skip` steps. Otherwise
    /// pops it.
    ShortCircuit {
        decisive: bool,
        skip: usize,
    },
    /// Fails unless the top value is NULL or a boolean.
    ExpectBoolean,
    /// Pops the top value, and skips this many steps unless the value is true.
    SkipUnless(usize),
    Skip(usize),
}

#[derive(Debug)]
pub(super) struct Expression(Vec<Step>);

/// The stack of intermediate values. It is kept between evaluations, so evaluation allocates
/// nothing.
#[derive(Default)]
pub(super) struct Stack(Vec<Scalar>);

impl Expression {
    pub fn parse(text: &str, names: &mut Names) -> Result<Self> {
        parser::parse(text, names).map(Self)
    }

    /// The variables that the expression may read.
    pub fn variables(&self) -> impl Iterator<Item = Name> {
        self.0.iter().filter_map(|step| match step {
            Step::Variable(name) => Some(*name),
            _ => None,
        })
    }

    /// Whether the expression neither draws a random number nor prints.
    pub fn is_pure(&self) -> bool {
        !self.0.iter().any(|step| matches!(step, Step::Call(function, _) if function.has_effect()))
    }

    /// Evaluates the expression with the variables in `frame`.
    ///
    /// Follows pgbench's `evaluateExpr` and `evalLazyFunc` in `src/bin/pgbench/pgbench.c`.
    #[doc(alias = "evaluateExpr")]
    #[doc(alias = "evalLazyFunc")]
    pub fn eval(&self, frame: Frame<'_>, stack: &mut Stack, random: &mut Random) -> Result<Scalar> {
        const BALANCED: &str = "the parser puts operands before their operator";
        let stack = &mut stack.0;
        stack.clear();
        let mut next = 0;
        while let Some(&step) = self.0.get(next) {
            next += 1;
            match step {
                Step::Constant(value) => stack.push(value),
                Step::Variable(name) => stack.push(frame.scalar(name)?),
                Step::Operator(operator) => {
                    let right = stack.pop().expect(BALANCED);
                    let left = stack.last_mut().expect(BALANCED);
                    *left = operator.apply(*left, right)?;
                }
                Step::Call(function, count) => {
                    let first = stack.len() - count;
                    let value = function.call(&stack[first..], random)?;
                    stack.truncate(first);
                    stack.push(value);
                }
                Step::Is(constant) => {
                    let top = stack.last_mut().expect(BALANCED);
                    *top = Scalar::Bool(*top == constant.map_or(Scalar::Null, Scalar::Bool));
                }
                Step::ShortCircuit { decisive, skip } => {
                    let top = *stack.last().expect(BALANCED);
                    if top == Scalar::Null || top.boolean()? == decisive {
                        next += skip;
                    } else {
                        stack.pop();
                    }
                }
                Step::ExpectBoolean => {
                    let top = *stack.last().expect(BALANCED);
                    if top != Scalar::Null {
                        top.boolean()?;
                    }
                }
                Step::SkipUnless(skip) => {
                    if !stack.pop().expect(BALANCED).is_true() {
                        next += skip;
                    }
                }
                Step::Skip(skip) => next += skip,
            }
        }
        Ok(stack.pop().expect(BALANCED))
    }
}
