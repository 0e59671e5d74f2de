//! A fast path for the commonest expressions: arithmetic and `random` over integers.
//!
//! Moving tagged values on the general stack costs a tenth of a select. This path gives up on
//! anything unusual, including errors, and the caller then uses the general evaluator.

use super::function::{Function, Operator};
use super::{Expression, Stack, Step};
use crate::language::scalar::Scalar;
use crate::language::variables::Frame;
use crate::random::Random;

const DEPTH: usize = 8;

#[inline]
fn can_draw(low: i64, high: i64) -> bool {
    high.checked_sub(low).is_some_and(|span| (0..i64::MAX).contains(&span))
}

impl Expression {
    /// The bounds of an expression `random(low, high)`, if they depend only on the variables in
    /// `frame`.
    pub fn uniform_bounds(&self, frame: Frame<'_>) -> Option<(i64, i64)> {
        let (Step::Call(Function::Uniform, _), arguments) = self.0.split_last()? else {
            return None;
        };
        // The last step gives the whole expression's value only if no earlier step jumps.
        let is_plain =
            |step: &Step| matches!(step, Step::Constant(_) | Step::Variable(_) | Step::Operator(_));
        arguments.iter().all(is_plain).then_some(())?;
        let mut stack = Stack::default();
        let high = Self(arguments.to_vec()).eval(frame, &mut stack, &mut Random::new(0)).ok()?;
        match (stack.0.pop()?, high) {
            (Scalar::Int(low), Scalar::Int(high)) if can_draw(low, high) => Some((low, high)),
            _ => None,
        }
    }

    /// Returns the integer that [`eval`](Self::eval) would give, or `None` without advancing
    /// `random`.
    #[inline]
    pub fn eval_int(&self, frame: Frame<'_>, random: &mut Random) -> Option<i64> {
        let (mut stack, mut depth, mut draws) = ([0_i64; DEPTH], 0, random.clone());
        for step in &self.0 {
            let value = match step {
                Step::Constant(Scalar::Int(value)) => *value,
                Step::Variable(name) => frame.get(*name).as_int()?,
                Step::Operator(operator) => {
                    depth -= 2;
                    let (left, right) = (stack[depth], stack[depth + 1]);
                    match operator {
                        Operator::Add => left.checked_add(right)?,
                        Operator::Subtract => left.checked_sub(right)?,
                        Operator::Multiply => left.checked_mul(right)?,
                        Operator::Divide => left.checked_div(right)?,
                        Operator::Remainder => left.checked_rem(right)?,
                        _ => return None,
                    }
                }
                Step::Call(Function::Uniform, _) => {
                    depth -= 2;
                    let (low, high) = (stack[depth], stack[depth + 1]);
                    can_draw(low, high).then(|| draws.between(low, high))?
                }
                _ => return None,
            };
            *stack.get_mut(depth)? = value;
            depth += 1;
        }
        *random = draws;
        Some(stack[0])
    }
}
