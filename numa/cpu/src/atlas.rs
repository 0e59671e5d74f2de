//! What lies at each address of the regions, so that a report can name a cache line.

use std::ops::Range;

use crate::region::RegionName;

/// Each field's name and offset.
type Fields = &'static [(&'static str, usize)];

/// Lists a struct's fields for a [`Label`]. `field as "name"` renames one.
#[doc(hidden)]
#[macro_export]
macro_rules! fields {
    ($owner:ty { $($field:ident $(as $name:literal)?),+ $(,)? }) => {
        const { &[$(([$($name,)? stringify!($field)][0], std::mem::offset_of!($owner, $field)),)+] }
    };
}

/// A structure's region, and what reports call it.
#[derive(Clone)]
pub struct Label {
    pub(crate) region: RegionName,
    pub(crate) name: String,
    pub(crate) fields: Fields,
    pub(crate) fields_are_unrelated: bool,
    pub(crate) is_per_buffer: bool,
}

impl RegionName {
    /// The label of a structure in this region.
    pub fn label(self, name: impl Into<String>) -> Label {
        let (region, name) = (self, name.into());
        Label { region, name, fields: &[], fields_are_unrelated: false, is_per_buffer: false }
    }
}

impl From<RegionName> for Label {
    fn from(region: RegionName) -> Self {
        region.label(region.as_str())
    }
}

impl Label {
    /// Adds fields that are used together. Each field is taken to extend to the next one in the
    /// list.
    pub fn fields(self, fields: Fields) -> Self {
        Self { fields, ..self }
    }

    /// Adds fields that gain nothing from sharing a cache line, such as fields under different
    /// locks.
    pub fn unrelated_fields(self, fields: Fields) -> Self {
        Self { fields, fields_are_unrelated: true, ..self }
    }

    /// The label of one array of the structure.
    pub fn part(&self, part: &str) -> Self {
        self.region.label(format!("{} {part}", self.name))
    }
}

#[derive(Clone)]
struct Array {
    label: Label,
    addresses: Range<usize>,
    item_bytes: usize,
}

/// The structures of an [`Arena`](crate::Arena). No two of them share a cache line.
#[derive(Clone, Default)]
pub struct Atlas(Vec<Array>);

/// The names of the data at some addresses of one cache line.
#[derive(Debug, PartialEq, Eq)]
pub struct LineName {
    /// The structure, its items and their fields, such as `PGXACT[5-10]: xid, xmin`.
    pub name: String,
    /// Each item's field on its own, such as `PGXACT[5].xid`.
    pub fields: Vec<String>,
    /// Whether the fields belong to different items, or are labelled as unrelated.
    pub is_falsely_shared: bool,
    /// The buffer that the cache line belongs to, if the structure has an item for each buffer.
    pub buffer: Option<usize>,
}

impl Atlas {
    pub(crate) fn add(&mut self, label: Label, start: usize, item_bytes: usize, count: usize) {
        self.0.push(Array { label, addresses: start..start + item_bytes * count, item_bytes });
    }

    /// Names the data at `addresses`, which ascend within one cache line. Returns `None` if the
    /// addresses lie in no structure.
    pub fn name(&self, addresses: &[usize]) -> Option<LineName> {
        let first = addresses.first()?;
        let array = self.0.iter().find(|array| array.addresses.contains(first))?;
        let label = &array.label;
        let mut parts: Vec<_> = addresses.iter().map(|&address| array.part_at(address)).collect();
        parts.dedup();
        let (low, high) = (parts.first()?.0, parts.last()?.0);

        let mut names = Vec::new();
        for field in parts.iter().filter_map(|part| part.1) {
            if !names.contains(&field) {
                names.push(field);
            }
        }
        let name = match names.is_empty() {
            true => array.items(low, high),
            false => format!("{}: {}", array.items(low, high), names.join(", ")),
        };
        let in_full = |&(item, field): &(usize, Option<&str>)| match field {
            Some(field) => format!("{}.{field}", array.items(item, item)),
            None => array.items(item, item),
        };
        Some(LineName {
            name,
            fields: parts.iter().map(in_full).collect(),
            is_falsely_shared: low != high || label.fields_are_unrelated && names.len() > 1,
            buffer: label.is_per_buffer.then_some(low),
        })
    }
}

impl Array {
    fn part_at(&self, address: usize) -> (usize, Option<&'static str>) {
        let offset = address - self.addresses.start;
        let before = self.label.fields.iter().filter(|field| field.1 <= offset % self.item_bytes);
        (offset / self.item_bytes, before.max_by_key(|field| field.1).map(|field| field.0))
    }

    fn items(&self, low: usize, high: usize) -> String {
        let name = &self.label.name;
        match (self.addresses.len() == self.item_bytes, low == high) {
            (true, _) => name.clone(),
            (false, true) => format!("{name}[{low}]"),
            (false, false) => format!("{name}[{low}-{high}]"),
        }
    }
}
