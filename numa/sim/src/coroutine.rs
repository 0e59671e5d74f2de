//! Coroutines that borrow from their creator, and suspend through a handle that has no lifetime.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::NonNull;
use std::rc::Rc;
use std::{io, thread};

use corosensei::stack::DefaultStack;
use corosensei::{CoroutineResult, Yielder};

const STACK_BYTES: usize = 1 << 20;

/// Suspends one coroutine, from inside it.
#[derive(Default)]
pub(crate) struct Suspender {
    /// Set only while the coroutine runs.
    yielder: Cell<Option<NonNull<Yielder<(), ()>>>>,
}

impl Suspender {
    pub(crate) fn suspend(&self) {
        let yielder = self.yielder.take().expect("a simulated Cpu was used outside its own client");
        // SAFETY: the yielder lives until the coroutine's body returns, and the cell is set only
        // while that body runs.
        unsafe { yielder.as_ref() }.suspend(());
        self.yielder.set(Some(yielder));
    }
}

/// A coroutine that is leaked, stack and all, if it is dropped while suspended.
///
/// Unwinding the coroutine instead would drop its guards while other clients are halfway through
/// taking the same locks. The guards would spin for ever, or panic during the unwinding and abort
/// the process.
pub(crate) struct Coroutine<'a> {
    inner: ManuallyDrop<corosensei::Coroutine<(), (), thread::Result<()>>>,
    borrows: PhantomData<&'a ()>,
}

impl<'a> Coroutine<'a> {
    pub(crate) fn new(suspender: Rc<Suspender>, body: impl FnOnce() + 'a) -> io::Result<Self> {
        let stack = DefaultStack::new(STACK_BYTES)?;
        let body: Box<dyn FnOnce() + 'a> = Box::new(body);
        // SAFETY: only the lifetime changes. The body runs or is dropped only through `self`, which
        // cannot outlive `'a`. A leaked body never runs again; each `spawn` rules out the one
        // way for its borrows to stay in use, a scoped thread left running.
        let body: Box<dyn FnOnce()> = unsafe { std::mem::transmute(body) };
        let inner = corosensei::Coroutine::with_stack(stack, move |yielder, ()| {
            suspender.yielder.set(Some(yielder.into()));
            let result = panic::catch_unwind(AssertUnwindSafe(body));
            suspender.yielder.set(None);
            result
        });
        Ok(Self { inner: ManuallyDrop::new(inner), borrows: PhantomData })
    }

    /// Runs until the coroutine suspends (`None`), returns or panics.
    pub(crate) fn resume(&mut self) -> Option<thread::Result<()>> {
        match self.inner.resume(()) {
            CoroutineResult::Yield(()) => None,
            CoroutineResult::Return(result) => Some(result),
        }
    }
}

impl Drop for Coroutine<'_> {
    fn drop(&mut self) {
        if self.inner.done() || !self.inner.started() {
            // SAFETY: `inner` is not used again.
            unsafe { ManuallyDrop::drop(&mut self.inner) };
        }
    }
}
