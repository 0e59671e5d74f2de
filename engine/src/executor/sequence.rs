//! The sequences of serial columns.
//!
//! A sequence's page holds the last value that was drawn, and the last that may be drawn without a
//! new WAL record. The page lies in a nameless file and starts as zeros at each opening. What
//! lasts is the serial's counter, from which the page reserves its values: a checkpoint stores the
//! counter in the control file, and recovery raises it to each reservation in the WAL.

use latchlab_cpu::Ordering::Relaxed;
use latchlab_cpu::{Cpu, Native};

use super::{Connection, Statement};
use crate::backend::Backend;
use crate::catalog::Table;
use crate::error::Result;
use crate::instance::Instance;
use crate::row::Column;
use crate::storage::{Block, HEADER_WORDS, PageId};

const LAST_DRAWN: usize = HEADER_WORDS;
const LAST_RESERVED: usize = HEADER_WORDS + 1;
/// How many values a WAL record covers beyond the one that is being drawn: `SEQ_LOG_VALS`.
const LOGGED_AHEAD: u64 = 32;

/// Draws the values of serial columns. It does not borrow the statement, so the statement's
/// closures can use it.
pub struct Sequences<'a, C: Cpu = Native> {
    instance: &'a Instance,
    backend: &'a Backend<'a, C>,
}

impl<'a, C: Cpu> Statement<'a, C> {
    /// The client's [`Sequences`].
    pub fn sequences(&self) -> Sequences<'a, C> {
        Sequences { instance: self.instance, backend: self.backend }
    }
}

impl<C: Cpu> Sequences<'_, C> {
    /// Returns the next value of a serial column, which starts at 1. A rollback leaves a gap, and
    /// so may a crash.
    #[inline]
    pub fn next_value(&self, table: &Table, column: Column) -> Result<i64> {
        if self.instance.settings.sequence_pages {
            self.draw_from_page(table, column)
        } else {
            table.next_serial(&self.backend.cx().cpu, column)
        }
    }

    /// Locks the sequence and its page, and draws a value. Logs a new reservation first if the
    /// page has none left.
    ///
    /// Follows `nextval_internal` in `commands/sequence.c`.
    #[doc(alias = "nextval_internal")]
    #[inline(never)]
    fn draw_from_page(&self, table: &Table, column: Column) -> Result<i64> {
        let (Backend { buffers, txn, .. }, cx) = (self.backend, self.backend.cx());
        let sequence = table.schema.serial(column).and_then(|it| Some((&it.counter, it.file()?)));
        let (counter, file) = sequence.ok_or_else(|| table.foreign("serial"))?;
        txn.locks.lock_sequence(cx, file)?;
        self.instance.make_log_room(self.backend)?;
        let locked = buffers.pin(PageId::new(file, Block(0)))?.exclusive();
        let [mut drawn, mut reserved] =
            [LAST_DRAWN, LAST_RESERVED].map(|at| locked.page().word(at));
        if drawn == reserved {
            // The counter rises before the record is inserted. So a checkpoint whose redo pointer
            // is past the record stores a counter that covers the reservation.
            drawn = counter.fetch_add(&cx.cpu, 1 + LOGGED_AHEAD, Relaxed);
            reserved = drawn.wrapping_add(1 + LOGGED_AHEAD);
            if !table.is_unlogged() {
                // Only a transaction with an xid flushes the WAL when it commits.
                txn.top_xid(cx, &buffers.wal)?;
                buffers
                    .wal
                    .log_sequence(cx, [table.id.0.into(), column.number() as u64, reserved])?;
            }
        }
        let value = drawn.wrapping_add(1);
        buffers.modify([&locked], |[page]| page.copy_in(LAST_DRAWN, &[value, reserved]))?;
        Ok(value as i64)
    }
}

impl<C: Cpu> Connection<'_, C> {
    /// Gives each serial's counter back the values that its page has reserved and not drawn, so
    /// that closing a database leaves no gap. No value may be drawn afterwards.
    pub(crate) fn return_reserved_values(&self) -> Result<()> {
        let cpu = self.cpu();
        for (_, serial) in self.instance.tables.iter().flat_map(|table| table.schema.serials()) {
            let Some(file) = serial.file() else { continue };
            let locked = self.backend.buffers.pin(PageId::new(file, Block(0)))?.exclusive();
            // The counter is higher if `Table::next_serial` has drawn from it since.
            if serial.counter.get(cpu) == locked.page().word(LAST_RESERVED) {
                serial.counter.set(cpu, locked.page().word(LAST_DRAWN));
            }
        }
        Ok(())
    }
}

/// Replays a reservation, by raising the serial's counter to the last reserved value.
///
/// Follows `seq_redo` in `commands/sequence.c`.
#[doc(alias = "seq_redo")]
pub fn redo_reservation(cpu: &impl Cpu, tables: &[Table], [id, number, reserved]: [u64; 3]) {
    let mut all = tables.iter().flat_map(Table::with_partitions);
    let Some(table) = all.find(|table| u64::from(table.id.0) == id) else { return };
    if let Some((_, serial)) = table.schema.serials().find(|it| it.0.number() as u64 == number) {
        serial.counter.modify(cpu, |last| last.max(reserved));
    }
}
