//! One client's use of the WAL: assembling records in private buffers, and inserting them.

use std::cell::{Cell, RefCell, RefMut};

use latchlab_cpu::Cpu;

use super::insert::WalInserter;
use super::own_flush::OwnFlush;
use super::pages::{Changes, MAX_WORDS_PER_PAGE, encode_image};
use super::record::RecordKind;
use super::streams::{PREFIX_WORDS, StreamWriter};
use super::{Log, WORD_BYTES};
use crate::error::Result;
use crate::storage::{FileId, Lsn, Page, PageId, Xid};
use crate::sync::{ClientId, Context};

/// The LSNs that a record's pages had before it.
#[derive(Clone, Copy, Default)]
pub(super) struct PageLsns {
    pub newest: Lsn,
    /// The lowest LSN of a page whose full-page image the record omits.
    oldest_without_image: Option<Lsn>,
}

impl PageLsns {
    /// Whether a checkpoint has begun since the record was assembled, so that it needs an image.
    #[inline(always)]
    pub fn lacks_image(self, redo_pointer: impl FnOnce() -> Lsn) -> bool {
        self.oldest_without_image.is_some_and(|oldest| oldest <= redo_pointer())
    }
}

pub struct WalClient<'db> {
    pub log: Log<'db>,
    inserter: WalInserter,
    stream: Option<StreamWriter<'db>>,
    /// Room for a record's header, and then its body.
    record: RefCell<Vec<u64>>,
    /// Where a page is copied and compressed.
    scratch: RefCell<Vec<u64>>,
    changes: RefCell<Vec<Changes>>,
    logged_pages: Cell<bool>,
}

impl<'db> WalClient<'db> {
    pub fn new(log: Log<'db>, client: ClientId) -> Self {
        Self {
            log,
            inserter: WalInserter::new(log, client),
            stream: log.wal.streams.as_ref().map(|streams| StreamWriter::new(streams, client)),
            record: vec![0; PREFIX_WORDS].into(),
            scratch: RefCell::default(),
            changes: RefCell::default(),
            logged_pages: Cell::new(false),
        }
    }

    fn append_image<C: Cpu>(&self, id: PageId, page: Page<'_, C>, body: &mut Vec<u64>) {
        encode_image(
            id,
            page,
            self.log.wal.config.compresses,
            &mut self.scratch.borrow_mut(),
            body,
        );
    }

    /// Inserts a commit record for `ids`, the top-level xid first. Returns the record's end LSN.
    ///
    /// Follows `XactLogCommitRecord` in `access/transam/xact.c`.
    #[doc(alias = "XactLogCommitRecord")]
    pub fn log_commit<C: Cpu>(&self, cx: &Context<'_, C>, ids: &[Xid]) -> Result<Lsn> {
        self.log_words(cx, RecordKind::Commit, ids.iter().map(|id| id.0))
    }

    /// Returns once the client's last commit record, whose LSN is `end`, is on disk. `has_siblings`
    /// is as for [`Log::flush_commit`].
    #[inline]
    pub fn flush_commit<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        end: Lsn,
        has_siblings: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let flush_all = || self.log.flush_commit(cx, end, has_siblings);
        match self.own_flush().zip(self.stream.as_ref()) {
            Some((own_flush, stream)) => {
                own_flush.flush_commit(self.log, cx, stream.position(&cx.cpu), flush_all)
            }
            None => flush_all(),
        }
    }

    /// Notes that the client's next records rely on pages that they do not change, and so on records
    /// in any stream.
    pub fn depend_on_all(&self) {
        if let Some(own_flush) = self.own_flush() {
            own_flush.depend_on_all();
        }
    }

    #[inline(always)]
    fn own_flush(&self) -> Option<&OwnFlush> {
        self.stream.as_ref()?.own_flush.as_deref()
    }

    /// Notes a record's change to a page that still has its old LSN.
    #[inline(always)]
    fn note_change<C: Cpu>(&self, id: PageId, page: Page<'_, C>, end: Lsn) {
        if let Some(own_flush) = self.own_flush() {
            own_flush.note_change(id, page.lsn(), end);
        }
    }

    /// Inserts an abort record for `ids`. Returns the record's end LSN.
    ///
    /// Follows `XactLogAbortRecord` in `access/transam/xact.c`.
    #[doc(alias = "XactLogAbortRecord")]
    pub fn log_abort<C: Cpu>(&self, cx: &Context<'_, C>, ids: &[Xid]) -> Result<Lsn> {
        self.log_words(cx, RecordKind::Abort, ids.iter().map(|id| id.0))
    }

    /// Inserts a [`MultiXactRecord`](super::MultiXactRecord). Returns the record's end LSN.
    pub fn log_multixact<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        id: u64,
        offset: u64,
        members: impl Iterator<Item = u64> + Clone,
    ) -> Result<Lsn> {
        self.log_words(cx, RecordKind::MultiXact, [id, offset].into_iter().chain(members))
    }

    /// Logs that `id` is the first xid assigned on its clog page.
    pub fn log_new_xids<C: Cpu>(&self, cx: &Context<'_, C>, id: Xid) -> Result<Lsn> {
        self.log_words(cx, RecordKind::NewXids, [id.0].into_iter())
    }

    /// Logs that a sequence has reserved values. The record counts as a change to a page, so that
    /// the transaction's commit flushes it.
    pub fn log_sequence<C: Cpu>(&self, cx: &Context<'_, C>, reserved: [u64; 3]) -> Result<Lsn> {
        self.logged_pages.set(true);
        self.log_words(cx, RecordKind::Sequence, reserved.into_iter())
    }

    pub fn log_truncate<C: Cpu>(&self, cx: &Context<'_, C>, files: &[FileId]) -> Result<Lsn> {
        if let Some(streams) = &self.log.wal.streams {
            streams.order_after_all(self.log, cx);
        }
        self.log_words(cx, RecordKind::Truncate, files.iter().map(|file| file.0.into()))
    }

    /// Whether this client has logged a change to a page since the last call.
    #[inline]
    pub fn take_logged_pages(&self) -> bool {
        self.logged_pages.take()
    }

    fn log_words<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        kind: RecordKind,
        words: impl Iterator<Item = u64> + Clone,
    ) -> Result<Lsn> {
        self.insert(cx, kind, |body| {
            body.extend(words.clone());
            PageLsns::default()
        })
    }

    /// Inserts the record whose body `build` appends. If the redo pointer moves meanwhile, so that
    /// the body lacks a full-page image, the body is assembled again.
    ///
    /// Follows `XLogInsert` in `access/transam/xloginsert.c`.
    #[doc(alias = "XLogInsert")]
    #[inline(always)]
    fn insert<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        kind: RecordKind,
        build: impl Fn(&mut Vec<u64>) -> PageLsns,
    ) -> Result<Lsn> {
        let record = &mut *self.record.borrow_mut();
        loop {
            record.truncate(PREFIX_WORDS);
            let pages = build(record);
            if let Some(end) = self.try_insert(cx, kind, record, pages)? {
                return Ok(end);
            }
        }
    }

    #[inline(always)]
    fn try_insert<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        kind: RecordKind,
        record: &mut [u64],
        pages: PageLsns,
    ) -> Result<Option<Lsn>> {
        match &self.stream {
            Some(stream) => stream.insert(self.log, cx, kind, record, pages),
            None => self.inserter.insert(self.log, cx, kind, &record[PREFIX_WORDS..], pages),
        }
    }

    /// Returns an empty list of changes for each of `pages` pages. Fails if the WAL has no room for
    /// their record.
    #[inline(always)]
    pub fn begin_changes(&self, cpu: &impl Cpu, pages: usize) -> Result<RefMut<'_, [Changes]>> {
        self.log.check_room(cpu, (2 + pages * MAX_WORDS_PER_PAGE) as u64 * WORD_BYTES)?;
        Ok(RefMut::map(self.changes.borrow_mut(), |lists| {
            if lists.len() < pages {
                lists.resize_with(pages, Changes::default);
            }
            lists[..pages].iter_mut().for_each(Changes::clear);
            &mut lists[..pages]
        }))
    }

    /// Logs changes that have already been made, with a full-page image where one is needed. The
    /// pages are dirty and under exclusive content locks, and their headers are not yet updated. A
    /// failure poisons the WAL, because the changes cannot be undone.
    ///
    /// Follows `XLogRecordAssemble` in `access/transam/xloginsert.c`.
    #[doc(alias = "XLogRecordAssemble")]
    #[inline(never)]
    pub fn log_changes<'a, C: Cpu + 'a>(
        &self,
        cx: &Context<'_, C>,
        pages: impl Iterator<Item = (PageId, Page<'a, C>, &'a Changes)> + Clone,
    ) -> Result<Lsn> {
        self.logged_pages.set(true);
        let build = |body: &mut Vec<u64>| {
            let redo = self.log.redo_pointer(&cx.cpu);
            let mut lsns = PageLsns::default();
            for (id, page, changes) in pages.clone() {
                let lsn = page.lsn();
                lsns.newest = lsns.newest.max(lsn);
                if changes.outweigh_an_image() {
                    self.append_image(id, page, body);
                } else if lsn > redo {
                    changes.encode(id, false, body);
                    let oldest = lsns.oldest_without_image.map_or(lsn, |other| other.min(lsn));
                    lsns.oldest_without_image = Some(oldest);
                } else if page.is_new() {
                    changes.encode(id, true, body);
                } else if !self.log.wal.config.full_page_writes {
                    changes.encode(id, false, body);
                } else {
                    self.append_image(id, page, body);
                }
            }
            lsns
        };
        self.insert(cx, RecordKind::Pages, build)
            .inspect(|&end| pages.for_each(|(id, page, _)| self.note_change(id, page, end)))
            .inspect_err(|cause| self.log.poison(&cx.cpu, cause))
    }

    /// As [`log_changes`](Self::log_changes) for one page, whose changes are nearly always a record
    /// as they are.
    #[inline(always)]
    pub fn log_change<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        (id, page): (PageId, Page<'_, C>),
        changes: &mut Changes,
    ) -> Result<Lsn> {
        let lsn = page.lsn();
        if lsn > self.log.redo_pointer(&cx.cpu) && !changes.outweigh_an_image() {
            self.logged_pages.set(true);
            let lsns = PageLsns { newest: lsn, oldest_without_image: Some(lsn) };
            let inserted = self.try_insert(cx, RecordKind::Pages, changes.as_record(id), lsns);
            if let Some(end) = inserted.inspect_err(|cause| self.log.poison(&cx.cpu, cause))? {
                self.note_change(id, page, end);
                return Ok(end);
            }
        }
        self.log_changes(cx, std::iter::once((id, page, &*changes)))
    }

    /// Logs a full-page image of a page whose content lock the caller holds. Returns `None` if the
    /// WAL is nearly full or closed, or if this client is in the middle of another change. As in
    /// PostgreSQL, `full_page_writes=off` leaves a record that only names the page.
    ///
    /// Follows `XLogSaveBufferForHint` in `access/transam/xloginsert.c`.
    #[doc(alias = "XLogSaveBufferForHint")]
    pub fn try_log_image<C: Cpu>(
        &self,
        cx: &Context<'_, C>,
        id: PageId,
        page: Page<'_, C>,
    ) -> Option<Lsn> {
        if self.log.is_crowded(&cx.cpu) || self.changes.try_borrow_mut().is_err() {
            return None;
        }
        let build = |body: &mut Vec<u64>| {
            if self.log.wal.config.full_page_writes {
                self.append_image(id, page, body);
            } else {
                body.extend([id.0, 0]);
            }
            PageLsns { newest: page.lsn(), oldest_without_image: None }
        };
        self.insert(cx, RecordKind::Pages, build)
            .ok()
            .inspect(|&end| self.note_change(id, page, end))
    }
}
