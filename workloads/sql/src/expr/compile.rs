//! Compiles `sqlparser`'s expression tree into terms.

use sqlparser::ast::{
    self, BinaryOperator, CastKind, CeilFloorKind, DateTimeField, Expr as E, InTarget,
    UnaryOperator,
};

use super::function::Function;
use super::term::{ChoiceRule, Head, Step, Term};
use super::{Scope, refusal, syntax};
use crate::value::{CastTarget, Comparison, Operator, Rounding, Type, Value};
use crate::{Error, Result};

/// How deeply operands may nest. The length of a chain is limited only by the parser.
const MAX_DEPTH: usize = 200;

impl Scope {
    /// Compiles an expression that lies within `depth` others.
    pub(super) fn term(&mut self, source: &E, depth: usize) -> Result<Term> {
        let (mut first, mut chain) = (source, Vec::new());
        while let Some(operand) = syntax::first_operand(first) {
            chain.push(std::mem::replace(&mut first, operand));
        }
        let head = check_depth(source, depth).and_then(|()| self.head(first, depth));
        let mut term = head.map_err(|error| refusal(error, syntax::line(first)))?;
        for operation in chain.into_iter().rev() {
            self.step(&mut term, operation, depth)
                .map_err(|error| refusal(error, syntax::step_line(operation)))?;
        }
        Ok(term)
    }

    /// Compiles an operand one level deeper. Parentheses directly around it add no further level.
    pub(super) fn operand(&mut self, source: &E, depth: usize) -> Result<Term> {
        self.term(if let E::Nested(inner) = source { inner } else { source }, depth + 1)
    }

    fn head(&mut self, source: &E, depth: usize) -> Result<Term> {
        const WHOLE: CeilFloorKind = CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
        match source {
            E::Nested(_) => self.operand(source, depth),
            E::Identifier(name) => self.column(&[], name),
            E::CompoundIdentifier(names) => match names.split_last() {
                Some((column, qualifiers)) => self.column(qualifiers, column),
                None => Err(syntax::unsupported(source)),
            },
            E::Value(value) => {
                self.parameters += usize::from(matches!(value.value, ast::Value::Placeholder(_)));
                literal(&value.value)
            }
            E::TypedString(typed) if !typed.uses_odbc_syntax => {
                let mut term = literal(&typed.value.value)?;
                term.push(Step::Cast(CastTarget::of_literal(&typed.data_type)?))?;
                Ok(term)
            }
            E::UnaryOp { op, expr } => match signed_number(source) {
                Some(number) => Value::number(&number).map(Term::constant),
                None => prefix(*op, self.operand(expr, depth)?),
            },
            E::Subquery(query) => self.subquery(query, true),
            E::Function(call) => self.call(call, depth),
            E::Ceil { expr, field } if *field == WHOLE => self.round(Rounding::Up, expr, depth),
            E::Floor { expr, field } if *field == WHOLE => self.round(Rounding::Down, expr, depth),
            E::Case { operand, conditions, else_result, .. } => self.without_series(|scope| {
                scope.case(operand.as_deref(), conditions, else_result.as_deref(), depth)
            }),
            _ => Err(syntax::unsupported(source)),
        }
    }

    fn round(&mut self, how: Rounding, number: &E, depth: usize) -> Result<Term> {
        Term::call(Function::Round(how), vec![self.operand(number, depth)?])
    }

    #[inline(never)]
    fn case(
        &mut self,
        subject: Option<&E>,
        whens: &[ast::CaseWhen],
        otherwise: Option<&E>,
        depth: usize,
    ) -> Result<Term> {
        let mut subject = subject.map(|subject| self.operand(subject, depth)).transpose()?;
        if let Some(subject) = subject.as_mut().filter(|subject| subject.kind == Type::Unknown) {
            subject.push(Step::Cast(Type::Text.into()))?;
        }
        let (mut tests, mut arms) = (Vec::new(), vec![Term::constant(Value::Null)]);
        for when in whens {
            let mut test = self.operand(&when.condition, depth)?;
            match &subject {
                Some(subject) => subject.expect_comparable(&mut test),
                None => test.expect_boolean(),
            }
            .map_err(|error| error.at_line(syntax::line(&when.condition)))?;
            tests.push(test);
            arms.push(self.operand(&when.result, depth)?);
        }
        if let Some(otherwise) = otherwise {
            arms[0] = self.operand(otherwise, depth)?;
        }
        Term::choice(ChoiceRule::Case { subject, tests }, arms)
    }

    /// Compiles the items of an `IN` list. If several items read no column, they are cast to the
    /// type that they have in common with `subject`.
    ///
    /// Follows `transformAExprIn` in `parser/parse_expr.c`.
    #[doc(alias = "transformAExprIn")]
    #[inline(never)]
    fn list(&mut self, subject: Type, sources: &[E], depth: usize) -> Result<Vec<Term>> {
        let (mut fixed, mut others) = (Vec::new(), Vec::new());
        for source in sources {
            let varying = self.varying;
            let item = self.operand(source, depth)?;
            if self.varying == varying { fixed.push(item) } else { others.push(item) }
        }
        let common = fixed.iter().try_fold(subject, |kind, item| kind.common(item.kind));
        if let Some(kind) = common.filter(|kind| fixed.len() > 1 && !kind.is_dynamic()) {
            let kind = kind.or(Type::Text);
            for item in fixed.iter_mut().filter(|item| item.kind != kind) {
                item.push(Step::Cast(kind.into()))?;
            }
        }
        fixed.append(&mut others);
        Ok(fixed)
    }

    /// Appends `operation` as a step to `term`, which is the operation's first operand.
    #[inline(never)]
    fn step(&mut self, term: &mut Term, operation: &E, depth: usize) -> Result<()> {
        term.push(match operation {
            E::BinaryOp { op, right, .. } => infix(op, self.operand(right, depth)?)?,
            E::IsNull(_) | E::IsNotNull(_) => Step::IsNull,
            E::IsTrue(_) | E::IsNotTrue(_) => Step::Is(Some(true)),
            E::IsFalse(_) | E::IsNotFalse(_) => Step::Is(Some(false)),
            E::IsUnknown(_) | E::IsNotUnknown(_) => Step::Is(None),
            E::IsDistinctFrom(_, right) | E::IsNotDistinctFrom(_, right) => {
                Step::IsDistinctFrom(self.operand(right, depth)?)
            }
            E::Between { low, high, .. } => {
                Step::Between(Box::new([self.operand(low, depth)?, self.operand(high, depth)?]))
            }
            E::In { target: InTarget::List(list), global: false, .. } => {
                Step::In(self.list(term.kind, list, depth)?)
            }
            E::In { target: InTarget::Subquery(query), global: false, .. } => {
                Step::InSubquery(self.subquery(query, false)?)
            }
            E::In { .. } => return Err(Error::unsupported("this form of IN")),
            E::Cast {
                kind: CastKind::Cast | CastKind::DoubleColon,
                data_type,
                format: None,
                ..
            } => Step::Cast(CastTarget::new(data_type)?),
            _ => return Err(Error::unsupported("this form of CAST")),
        })?;
        match operation {
            E::IsNotNull(_)
            | E::IsNotTrue(_)
            | E::IsNotFalse(_)
            | E::IsNotUnknown(_)
            | E::IsNotDistinctFrom(..)
            | E::Between { negated: true, .. }
            | E::In { negated: true, .. } => term.push(Step::Not),
            _ => Ok(()),
        }
    }
}

fn check_depth(source: &E, depth: usize) -> Result<()> {
    let is_leaf = matches!(source, E::Value(_) | E::Identifier(_) | E::CompoundIdentifier(_));
    if depth > MAX_DEPTH && !is_leaf {
        Err(Error::refused(format_args!("an expression is nested more than {MAX_DEPTH} deep")))
    } else {
        Ok(())
    }
}

fn literal(source: &ast::Value) -> Result<Term> {
    use ast::Value as V;
    Ok(Term::constant(match source {
        V::Null => Value::Null,
        V::Boolean(value) => Value::Bool(*value),
        V::Number(digits, false) => Value::number(digits)?,
        V::SingleQuotedString(text)
        | V::EscapedStringLiteral(text)
        | V::UnicodeStringLiteral(text)
        | V::DollarQuotedString(ast::DollarQuotedString { value: text, .. }) => {
            Value::unknown(text)
        }
        V::Placeholder(name) => {
            let number = name.strip_prefix('$').and_then(|digits| digits.parse::<u32>().ok());
            let index = number.and_then(|number| number.checked_sub(1));
            return (index.map(|index| Term::new(Head::Param(index as usize), Type::Any)))
                .ok_or_else(|| Error::refused(format_args!("there is no parameter {name}")));
        }
        _ => return Err(Error::unsupported(format_args!("the literal {source}"))),
    }))
}

/// Minus signs are part of a literal, even across parentheses: `-2147483648` is an integer.
fn signed_number(mut source: &E) -> Option<String> {
    let mut is_negative = false;
    for _ in 0..=MAX_DEPTH {
        source = match source {
            E::Nested(inner) => inner,
            E::UnaryOp { op: UnaryOperator::Minus, expr } => {
                is_negative = !is_negative;
                expr
            }
            E::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, false), .. }) => {
                return Some(if is_negative { format!("-{digits}") } else { digits.clone() });
            }
            _ => break,
        };
    }
    None
}

fn prefix(operator: UnaryOperator, mut operand: Term) -> Result<Term> {
    let function = match operator {
        UnaryOperator::Not => return operand.push(Step::Not).map(|()| operand),
        UnaryOperator::Plus => Function::Plus,
        UnaryOperator::Minus => Function::Minus,
        UnaryOperator::BitwiseNot => Function::BitNot,
        _ => return Err(Error::unsupported(format_args!("the operator {operator}"))),
    };
    Term::call(function, vec![operand])
}

fn infix(operator: &BinaryOperator, right: Term) -> Result<Step> {
    use BinaryOperator as B;
    Ok(match operator {
        B::Plus => Step::Apply(Operator::Add, right),
        B::Minus => Step::Apply(Operator::Subtract, right),
        B::Multiply => Step::Apply(Operator::Multiply, right),
        B::Divide => Step::Apply(Operator::Divide, right),
        B::Modulo => Step::Apply(Operator::Remainder, right),
        B::BitwiseAnd => Step::Apply(Operator::BitAnd, right),
        B::BitwiseOr => Step::Apply(Operator::BitOr, right),
        B::PGBitwiseXor => Step::Apply(Operator::BitXor, right),
        B::PGBitwiseShiftLeft => Step::Apply(Operator::ShiftLeft, right),
        B::PGBitwiseShiftRight => Step::Apply(Operator::ShiftRight, right),
        B::StringConcat => Step::Apply(Operator::Concatenate, right),
        B::Eq => Step::Compare(Comparison::Equal, right),
        B::NotEq => Step::Compare(Comparison::NotEqual, right),
        B::Lt => Step::Compare(Comparison::Less, right),
        B::LtEq => Step::Compare(Comparison::AtMost, right),
        B::Gt => Step::Compare(Comparison::Greater, right),
        B::GtEq => Step::Compare(Comparison::AtLeast, right),
        B::And => Step::And(right),
        B::Or => Step::Or(right),
        _ => return Err(Error::unsupported(format_args!("the operator {operator}"))),
    })
}
