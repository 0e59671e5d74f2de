//! The compiled form of an expression, and its type.

use latchlab_engine::Column;

use super::function::Function;
use super::{Current, Env};
use crate::value::{CastTarget, Comparison, Operator, Type, Value};
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub(super) struct Term {
    pub head: Head,
    pub steps: Vec<Step>,
    pub kind: Type,
}

/// A first operand.
#[derive(Clone, Debug)]
pub(super) enum Head {
    Constant(Value),
    Param(usize),
    Column(Column),
    /// A column of the table at this position in the scope of a join.
    Joined(usize, Column),
    /// The value of a series: the item's position in the scope, and the series' place in the item.
    Series(usize, usize),
    Aggregate(usize),
    /// The one value of the statement's subquery with this number.
    Subquery(usize),
    Call(Function, Vec<Term>),
    Choice(Box<Choice>),
}

/// A `CASE`, `coalesce`, `greatest` or `least`. It picks one arm, and converts that arm's value to
/// the common type of all arms.
#[derive(Clone, Debug)]
pub(super) struct Choice {
    pub rule: ChoiceRule,
    pub arms: Vec<Term>,
    pub kind: Type,
}

#[derive(Clone, Debug)]
pub(super) enum ChoiceRule {
    /// The first arm is the `ELSE`, which is considered first when the type is chosen. Every other
    /// arm has a test.
    Case {
        subject: Option<Term>,
        tests: Vec<Term>,
    },
    Coalesce,
    /// `greatest` or `least`.
    Extreme(Comparison),
}

/// An operation whose left operand is the value so far.
#[derive(Clone, Debug)]
pub(super) enum Step {
    Apply(Operator, Term),
    Compare(Comparison, Term),
    And(Term),
    Or(Term),
    Not,
    Between(Box<[Term; 2]>),
    In(Vec<Term>),
    /// `IN` all the values of the subquery that is the term's head.
    InSubquery(Term),
    IsNull,
    /// `IS TRUE`, `IS FALSE` or `IS UNKNOWN`.
    Is(Option<bool>),
    IsDistinctFrom(Term),
    Cast(CastTarget),
}

impl Term {
    pub fn new(head: Head, kind: Type) -> Self {
        Self { head, steps: Vec::new(), kind }
    }

    pub fn constant(value: Value) -> Self {
        let kind = value.kind();
        Self::new(Head::Constant(value), kind)
    }

    pub fn column(column: Column) -> Self {
        Self::new(Head::Column(column), column.kind().into())
    }

    pub fn call(function: Function, arguments: Vec<Self>) -> Result<Self> {
        let kinds: Vec<_> = arguments.iter().map(|argument| argument.kind).collect();
        let (wanted, kind) = function.signature(&kinds)?;
        arguments.iter().zip(wanted).try_for_each(|(argument, to)| argument.check_literal(to))?;
        let mut call = Self::new(Head::Call(function, arguments), kind);
        // The second argument of `nullif` affects the result type even when its value is NULL. A
        // NULL value carries no type at run time, so cast the result.
        if function == Function::NullIf && !kind.is_dynamic() {
            call.steps.push(Step::Cast(kind.into()));
        }
        Ok(call)
    }

    pub fn choice(rule: ChoiceRule, arms: Vec<Self>) -> Result<Self> {
        let kind = common_type(arms.iter().map(|arm| Ok(arm.kind)))?;
        arms.iter().try_for_each(|arm| arm.check_literal(kind))?;
        Ok(Self::new(Head::Choice(Box::new(Choice { rule, arms, kind })), kind))
    }

    /// Appends a step, after checking the types of its operands.
    pub fn push(&mut self, mut step: Step) -> Result<()> {
        let mut kind = Type::Bool;
        match &mut step {
            Step::Apply(operator, right) => {
                kind = operator.result_type(self.kind, right.kind)?;
                self.check_literal(kind)?;
                right.check_literal(if operator.is_shift() { Type::INT } else { kind })?;
            }
            Step::Compare(_, right) | Step::IsDistinctFrom(right) | Step::InSubquery(right) => {
                self.expect_comparable(right)?
            }
            Step::Between(ends) => {
                ends.iter_mut().try_for_each(|end| self.expect_comparable(end))?
            }
            Step::In(list) => list.iter_mut().try_for_each(|item| self.expect_comparable(item))?,
            Step::And(right) | Step::Or(right) => {
                self.expect_boolean().and(right.expect_boolean())?
            }
            Step::Not | Step::Is(_) => self.expect_boolean()?,
            Step::IsNull => {}
            Step::Cast(target) => {
                kind = target.kind;
                self.kind.expect_castable(kind)?;
                if let (Head::Constant(value), Type::Unknown) = (&mut self.head, self.kind) {
                    (*value, self.kind) = (target.cast(std::mem::take(value))?, kind);
                    return Ok(());
                }
            }
        }
        self.steps.push(step);
        self.kind = kind;
        Ok(())
    }

    pub fn expect_boolean(&self) -> Result<()> {
        self.kind.expect_boolean()?;
        self.check_literal(Type::Bool)
    }

    /// Checks that the two terms can be compared. If `other` is an untyped literal, converts it now
    /// rather than for each row.
    pub fn expect_comparable(&self, other: &mut Self) -> Result<()> {
        let kind = self.kind.compared_with(other.kind)?;
        if let Some(value) = other.literal_as(kind)? {
            *other = Self::constant(value);
        }
        self.check_literal(kind)
    }

    /// Refuses an untyped literal that cannot be read as type `to`.
    pub fn check_literal(&self, to: Type) -> Result<()> {
        self.literal_as(to).map(drop)
    }

    fn literal_as(&self, to: Type) -> Result<Option<Value>> {
        match &self.head {
            Head::Constant(text @ Value::Unknown(_))
                if self.steps.is_empty() && !to.is_dynamic() =>
            {
                text.clone().cast(to).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// The term's type for the parameter values in `env`, found without evaluating the term.
    fn kind_in(&self, env: &Env) -> Result<Type> {
        if !self.kind.is_dynamic() {
            return Ok(self.kind);
        }
        let first = match &self.head {
            Head::Column(column) | Head::Joined(_, column) => column.kind().into(),
            Head::Choice(choice) => choice.kind_in(env)?,
            Head::Call(function, arguments) => {
                let kinds = arguments.iter().map(|argument| argument.kind_in(env));
                function.signature(&kinds.collect::<Result<Vec<_>>>()?)?.1
            }
            other => other.stored(env).map_or(Type::Unknown, Value::kind),
        };
        self.steps.iter().try_fold(first, |left, step| match step {
            Step::Apply(operator, right) => match (left, right.kind_in(env)?) {
                // Both operands are NULL parameters, so any numeric type will do.
                (Type::Unknown, Type::Unknown) if *operator != Operator::Concatenate => {
                    Ok(Type::INT)
                }
                (left, right) => operator.result_type(left, right),
            },
            Step::Cast(target) => Ok(target.kind),
            _ => Ok(Type::Bool),
        })
    }
}

impl Head {
    /// The operand's value, if it is a constant or is held in `env`.
    #[inline(always)]
    pub fn stored<'a>(&'a self, env: &Env<'a>) -> Option<&'a Value> {
        match self {
            Self::Constant(value) => Some(value),
            Self::Param(number) => env.params.get(*number),
            Self::Series(item, place) => match env.current(*item)? {
                Current::Series(values) => values.get(*place),
                _ => Some(&Value::Null),
            },
            Self::Aggregate(number) => env.aggregates.get(*number),
            Self::Subquery(number) => match env.host.subquery(*number) {
                [] => Some(&Value::Null),
                [value] => Some(value),
                _ => None,
            },
            _ => None,
        }
    }
}

impl Choice {
    pub fn kind_in(&self, env: &Env) -> Result<Type> {
        if !self.kind.is_dynamic() {
            return Ok(self.kind);
        }
        common_type(self.arms.iter().map(|arm| arm.kind_in(env)))
    }
}

/// The type that all of `kinds` convert to, or `text` if all are untyped.
///
/// Follows `select_common_type` in `parser/parse_coerce.c`.
#[doc(alias = "select_common_type")]
fn common_type(mut kinds: impl Iterator<Item = Result<Type>>) -> Result<Type> {
    let common = kinds.try_fold(Type::Unknown, |so_far, kind| {
        let kind = kind?;
        (so_far.common(kind)).ok_or_else(|| {
            Error::failed(format_args!("types {so_far} and {kind} cannot be matched"))
        })
    })?;
    Ok(common.or(Type::Text))
}
