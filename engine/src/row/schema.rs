//! Column types, and where each column lies in a row.

use std::fmt;

use latchlab_cpu::{Cpu, Word};
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result, unknown_name};
use crate::storage::FileId;

/// The length of the longest row. With its tuple header, that is the most space that the free space
/// map can promise on an empty page.
pub const MAX_ROW_WORDS: usize = 1013;

/// The type of a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ColumnType {
    /// A 16-bit integer.
    SmallInt,
    /// A 32-bit integer.
    Int,
    /// A 64-bit integer.
    BigInt,
    /// Read and written as the integer 0 or 1.
    Bool,
    /// Read and written as an integer: microseconds since 1970.
    Timestamp,
    /// A timestamp that SQL prints with a time zone.
    TimestampTz,
    /// A 32-bit float, read and written as the integer with the same bits.
    Real,
    /// A 64-bit float, read and written as the integer with the same bits.
    Double,
    /// Text of any length that fits in a page.
    Text,
    /// Text of at most this many characters.
    Varchar(u32),
    /// Text padded with blanks to this many characters.
    Char(u32),
    /// A decimal number, read and written as text. The engine does not check the text.
    Numeric,
    /// A [`Numeric`](Self::Numeric) that SQL limits to a precision and rounds to a scale.
    Decimal(u16, i16),
}

impl ColumnType {
    /// The bytes that a value takes in the fixed part of a row. A text has only its end offset
    /// there.
    #[inline(always)]
    fn width(self) -> usize {
        match self {
            Self::BigInt | Self::Timestamp | Self::TimestampTz | Self::Double => 8,
            Self::Int | Self::Real => 4,
            Self::SmallInt | Self::Text | Self::Varchar(_) | Self::Char(_) => 2,
            Self::Numeric | Self::Decimal(..) => 2,
            Self::Bool => 1,
        }
    }

    /// Whether values are stored as text, after the fixed part of a row.
    #[inline(always)]
    pub(crate) fn is_text(self) -> bool {
        matches!(
            self,
            Self::Text | Self::Varchar(_) | Self::Char(_) | Self::Numeric | Self::Decimal(..)
        )
    }

    pub(crate) fn is_integer(self) -> bool {
        matches!(self, Self::SmallInt | Self::Int | Self::BigInt)
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SmallInt => f.write_str("smallint"),
            Self::Int => f.write_str("integer"),
            Self::BigInt => f.write_str("bigint"),
            Self::Bool => f.write_str("boolean"),
            Self::Timestamp => f.write_str("timestamp"),
            Self::TimestampTz => f.write_str("timestamp with time zone"),
            Self::Real => f.write_str("real"),
            Self::Double => f.write_str("double precision"),
            Self::Numeric => f.write_str("numeric"),
            Self::Decimal(precision, scale) => write!(f, "numeric({precision},{scale})"),
            Self::Text => f.write_str("text"),
            Self::Varchar(length) => write!(f, "character varying({length})"),
            Self::Char(length) => write!(f, "character({length})"),
        }
    }
}

/// A column as it was declared.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnSpec {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: ColumnType,
    pub not_null: bool,
    /// The default, as an SQL expression. The engine stores it and never evaluates it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
    /// For a serial, the last value drawn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serial: Option<u64>,
}

/// A column of one table, resolved so that reading it needs no lookup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Column {
    pub(super) kind: ColumnType,
    pub(super) number: u16,
    pub(super) offset: u16,
    pub(super) null_bit: u16,
    not_null: bool,
    /// The column's width in the fixed part of a row, in bits.
    pub(super) width: u8,
}

impl Column {
    /// The column's type.
    pub fn kind(self) -> ColumnType {
        self.kind
    }

    /// Whether the column may hold NULL.
    pub fn is_nullable(self) -> bool {
        !self.not_null
    }

    /// The column's position in its table, from 0.
    pub fn number(self) -> usize {
        self.number.into()
    }

    /// The column's value in a row's words, or `None` if it is NULL or a text.
    #[inline(always)]
    pub(crate) fn int(self, words: &[u64]) -> Option<i64> {
        self.int_among(|index| words.get(index).copied())
    }

    /// As [`int`](Self::int), for a row whose words `word_at` gives.
    #[inline(always)]
    pub(crate) fn int_among(self, word_at: impl Fn(usize) -> Option<u64>) -> Option<i64> {
        let offset = usize::from(self.offset);
        let (word, unused) = (word_at(offset / 8)?, 64 - self.width);
        let value = ((word >> (offset % 8 * 8)) as i64) << unused >> unused;
        (!self.is_null_among(word_at) && !self.kind.is_text()).then_some(value)
    }

    #[inline(always)]
    pub(crate) fn is_null(self, words: &[u64]) -> bool {
        self.is_null_among(|index| words.get(index).copied())
    }

    #[inline(always)]
    fn is_null_among(self, word_at: impl Fn(usize) -> Option<u64>) -> bool {
        word_at(usize::from(self.null_bit) / 64)
            .is_none_or(|word| word >> (self.null_bit % 64) & 1 != 0)
    }
}

/// The shared state of a serial column.
#[derive(Debug)]
pub struct Serial {
    /// The last value that has been drawn, or reserved for the sequence's page.
    pub counter: Word<u64>,
    /// The file of the sequence's page, or zero if there is none. It is set only while no client is
    /// connected.
    file: Word<u32>,
}

impl Serial {
    /// The nameless file that holds the sequence's page, under `sequence_pages=on`.
    pub fn file(&self) -> Option<FileId> {
        Some(FileId(self.file.peek())).filter(|file| file.0 != 0)
    }

    pub fn set_file(&self, cpu: &impl Cpu, file: FileId) {
        self.file.set(cpu, file.0);
    }
}

/// A table's columns and their layout.
#[derive(Debug)]
pub struct Schema {
    specs: Vec<ColumnSpec>,
    columns: Vec<Column>,
    /// Where the end offsets of the texts lie.
    pub(super) text_ends: std::ops::Range<usize>,
    /// Where the first text starts.
    pub(super) fixed_bytes: usize,
    /// For each word of the fixed part, the NULL bits that must be clear.
    required: Vec<u64>,
    /// Indexed by column number.
    serials: Vec<Option<Serial>>,
}

impl Schema {
    pub fn new(specs: Vec<ColumnSpec>) -> Result<Self> {
        let mut order: Vec<usize> = (0..specs.len()).collect();
        order.sort_by_key(|&number| {
            (std::cmp::Reverse(specs[number].kind.width()), specs[number].kind.is_text())
        });
        let null_start: usize = specs.iter().map(|spec| spec.kind.width()).sum();
        let fixed_bytes = null_start + specs.len().div_ceil(8);
        if fixed_bytes > MAX_ROW_WORDS * 8 {
            return Err(Error::invalid(format_args!(
                "{} columns do not fit in a page",
                specs.len()
            )));
        }

        let (mut columns, mut offset, mut text_ends) = (Vec::new(), 0, 0..0);
        let mut required = vec![0; fixed_bytes.div_ceil(8)];
        for number in order {
            let ColumnSpec { ref name, kind, not_null, .. } = specs[number];
            if specs[..number].iter().any(|earlier| earlier.name == *name) {
                return Err(Error::invalid(format_args!("column \"{name}\" is declared twice")));
            }
            let null_bit = null_start * 8 + number;
            required[null_bit / 64] |= u64::from(not_null) << (null_bit % 64);
            if kind.is_text() {
                text_ends = if text_ends.is_empty() { offset } else { text_ends.start }..offset + 2;
            }
            let width = kind.width() as u8 * 8;
            columns.push(Column {
                kind,
                number: number as u16,
                offset: offset as u16,
                null_bit: null_bit as u16,
                not_null,
                width,
            });
            offset += kind.width();
        }
        columns.sort_by_key(|column| column.number);
        let serial = |last| Serial { counter: Word::new(last), file: Word::default() };
        let serials = specs.iter().map(|spec| spec.serial.map(serial)).collect();
        required.truncate(required.iter().rposition(|&bits| bits != 0).map_or(0, |last| last + 1));
        Ok(Self { specs, columns, text_ends, fixed_bytes, required, serials })
    }

    pub fn columns(&self) -> impl Iterator<Item = (&ColumnSpec, Column)> {
        self.specs.iter().zip(self.columns.iter().copied())
    }

    pub fn column(&self, name: &str) -> Result<Column> {
        let found = self.columns().find(|(spec, _)| spec.name == name).map(|(_, column)| column);
        found.ok_or_else(|| {
            unknown_name("column", name, self.specs.iter().map(|spec| spec.name.as_str()))
        })
    }

    /// The column at a position that the schema is known to have.
    pub fn column_at(&self, number: usize) -> Column {
        self.columns[number]
    }

    pub fn default_of(&self, column: Column) -> Option<&str> {
        self.specs.get(column.number())?.default.as_deref()
    }

    pub fn serial(&self, column: Column) -> Option<&Serial> {
        self.serials.get(column.number())?.as_ref()
    }

    pub fn serials(&self) -> impl Iterator<Item = (Column, &Serial)> {
        self.columns.iter().filter_map(|&column| Some((column, self.serial(column)?)))
    }

    /// The columns as they would be declared now, with their serials' present values.
    pub fn specs(&self) -> Vec<ColumnSpec> {
        self.columns()
            .map(|(spec, column)| ColumnSpec {
                serial: self.serial(column).map(|serial| serial.counter.peek()),
                ..spec.clone()
            })
            .collect()
    }

    pub fn name_of(&self, column: Column) -> &str {
        self.specs.get(column.number()).map_or("?", |spec| &spec.name)
    }

    /// The length in words of a row whose texts take `text_bytes`.
    pub fn row_words(&self, text_bytes: usize) -> usize {
        self.fixed_bytes.saturating_add(text_bytes).div_ceil(8)
    }

    /// The bytes in use in a row.
    #[inline]
    pub(super) fn length(&self, words: &[u64]) -> usize {
        if self.text_ends.is_empty() {
            self.fixed_bytes
        } else {
            text_end(words, self.text_ends.end - 2)
        }
    }

    /// Refuses a row that has a NULL in a NOT NULL column, or that was read through a projection.
    ///
    /// Follows `ExecConstraints` in `executor/execMain.c`.
    #[doc(alias = "ExecConstraints")]
    #[inline]
    pub fn check(&self, words: &[u64]) -> Result<()> {
        let nulls = self.required.iter().zip(words).any(|(required, word)| required & word != 0);
        if nulls || self.length(words).div_ceil(8) != words.len() {
            Err(self.refusal(words))
        } else {
            Ok(())
        }
    }

    #[cold]
    fn refusal(&self, words: &[u64]) -> Error {
        match self.columns().find(|(spec, column)| spec.not_null && column.is_null(words)) {
            Some((ColumnSpec { name, .. }, _)) => Error::new(
                ErrorKind::Constraint,
                format_args!("null value in column \"{name}\" violates not-null constraint"),
            ),
            None => Error::invalid("a row that was read through a projection cannot be stored"),
        }
    }
}

/// Reads the end offset of a text, which is stored at byte `at` of a row.
#[inline(always)]
pub(super) fn text_end(words: &[u64], at: usize) -> usize {
    words.get(at / 8).map_or(0, |word| usize::from((word >> (at % 8 * 8)) as u16))
}
