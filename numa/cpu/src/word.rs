//! The one type of shared, mutable word. It swaps for loom's under `cfg(loom)`.

#[cfg(loom)]
pub(crate) use loom::sync::atomic;
#[cfg(not(loom))]
pub(crate) use std::sync::atomic;

use crate::{Access, Cpu, Ordering};

/// A value that fits in an unsigned integer, and so in a [`Word`].
pub trait Packed: Copy {
    /// The integer.
    type Bits: Bits;
    /// The value as an integer.
    fn pack(self) -> Self::Bits;
    /// The inverse of [`pack`](Packed::pack).
    fn unpack(bits: Self::Bits) -> Self;
}

/// Implements [`Packed`] for a tuple struct around an unsigned integer.
#[doc(hidden)]
#[macro_export]
macro_rules! packed_newtype {
    ($name:ident, $bits:ty) => {
        impl $crate::Packed for $name {
            type Bits = $bits;
            #[inline(always)]
            fn pack(self) -> $bits {
                self.0
            }
            #[inline(always)]
            fn unpack(bits: $bits) -> Self {
                Self(bits)
            }
        }
    };
}

/// An integer that has an atomic type of the same size.
pub trait Bits: Copy + Default {
    type Atomic: Send + Sync;
    fn into_atomic(self) -> Self::Atomic;
    fn load(atomic: &Self::Atomic, order: Ordering) -> Self;
    fn store(self, atomic: &Self::Atomic, order: Ordering);
    fn swap(self, atomic: &Self::Atomic, order: Ordering) -> Self;
    fn replace(self, atomic: &Self::Atomic, old: Self, order: Ordering) -> Result<Self, Self>;
}

/// A word that several clients use. Each access tells the client's [`Cpu`].
#[repr(transparent)]
pub struct Word<T: Packed>(<T::Bits as Bits>::Atomic);

impl<T: Packed> Default for Word<T> {
    fn default() -> Self {
        Self(T::Bits::default().into_atomic())
    }
}

impl<T: Packed + std::fmt::Debug> std::fmt::Debug for Word<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.peek().fmt(f)
    }
}

impl<T: Packed> Word<T> {
    /// A word that holds `value`.
    pub fn new(value: T) -> Self {
        Self(value.pack().into_atomic())
    }

    /// Where the word lives, which is its identity.
    #[inline(always)]
    pub fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    #[inline(always)]
    fn announce(&self, cpu: &impl Cpu, access: Access, order: Ordering) -> Ordering {
        cpu.access(self.address(), size_of::<T::Bits>(), access);
        cpu.ordering(order)
    }

    /// Reads without telling a `Cpu`: for a `Cpu`'s own use, and for reports.
    #[inline(always)]
    pub fn peek(&self) -> T {
        T::unpack(Bits::load(&self.0, Ordering::Relaxed))
    }

    /// A plain read, of data that a lock protects or that is only a hint.
    #[inline(always)]
    pub fn get(&self, cpu: &impl Cpu) -> T {
        self.load(cpu, Ordering::Relaxed)
    }

    /// A plain write, of data that a lock protects or that is only a hint.
    #[inline(always)]
    pub fn set(&self, cpu: &impl Cpu, value: T) {
        self.store(cpu, value, Ordering::Relaxed);
    }

    /// A plain read and write, not atomic as a pair. Returns the new value.
    #[inline(always)]
    pub fn modify(&self, cpu: &impl Cpu, change: impl FnOnce(T) -> T) -> T {
        let value = change(self.get(cpu));
        self.set(cpu, value);
        value
    }

    /// An atomic load.
    #[inline(always)]
    pub fn load(&self, cpu: &impl Cpu, order: Ordering) -> T {
        T::unpack(Bits::load(&self.0, self.announce(cpu, Access::Read, order)))
    }

    /// An atomic store.
    #[inline(always)]
    pub fn store(&self, cpu: &impl Cpu, value: T, order: Ordering) {
        let access = if order == Ordering::Relaxed { Access::Write } else { Access::Publish };
        value.pack().store(&self.0, self.announce(cpu, access, order));
    }

    /// An atomic exchange.
    #[inline(always)]
    pub fn swap(&self, cpu: &impl Cpu, value: T, order: Ordering) -> T {
        T::unpack(value.pack().swap(&self.0, self.announce(cpu, Access::Update, order)))
    }

    /// Replaces `old` with `new`, or returns what the word holds instead, read `Relaxed`.
    #[inline(always)]
    pub fn compare_exchange(
        &self,
        cpu: &impl Cpu,
        old: T,
        new: T,
        order: Ordering,
    ) -> Result<(), T> {
        let order = self.announce(cpu, Access::Update, order);
        new.pack().replace(&self.0, old.pack(), order).map(drop).map_err(T::unpack)
    }
}

macro_rules! integer_words {
    ($($bits:ty => $atomic:ident),*) => {$(
        impl Packed for $bits {
            type Bits = $bits;
            #[inline(always)]
            fn pack(self) -> Self { self }
            #[inline(always)]
            fn unpack(bits: Self) -> Self { bits }
        }

        impl Bits for $bits {
            type Atomic = atomic::$atomic;
            #[inline(always)]
            fn into_atomic(self) -> Self::Atomic { Self::Atomic::new(self) }
            #[inline(always)]
            fn load(atomic: &Self::Atomic, order: Ordering) -> Self { atomic.load(order) }
            #[inline(always)]
            fn store(self, atomic: &Self::Atomic, order: Ordering) { atomic.store(self, order) }
            #[inline(always)]
            fn swap(self, atomic: &Self::Atomic, order: Ordering) -> Self { atomic.swap(self, order) }
            #[inline(always)]
            fn replace(self, atomic: &Self::Atomic, old: Self, order: Ordering) -> Result<Self, Self> {
                atomic.compare_exchange(old, self, order, Ordering::Relaxed)
            }
        }

        integer_words!(@updates $bits: fetch_add fetch_sub fetch_or fetch_and fetch_max);
    )*};
    (@updates $bits:ty: $($update:ident)*) => {
        impl Word<$bits> {$(
            /// The atomic operation of this name. Returns the value before it.
            #[inline(always)]
            pub fn $update(&self, cpu: &impl Cpu, operand: $bits, order: Ordering) -> $bits {
                self.0.$update(operand, self.announce(cpu, Access::Update, order))
            }
        )*}
    };
}

integer_words!(u8 => AtomicU8, u16 => AtomicU16, u32 => AtomicU32, u64 => AtomicU64);

impl Packed for bool {
    type Bits = u8;
    #[inline(always)]
    fn pack(self) -> u8 {
        self.into()
    }
    #[inline(always)]
    fn unpack(bits: u8) -> Self {
        bits != 0
    }
}

impl Packed for f64 {
    type Bits = u64;
    #[inline(always)]
    fn pack(self) -> u64 {
        self.to_bits()
    }
    #[inline(always)]
    fn unpack(bits: u64) -> Self {
        Self::from_bits(bits)
    }
}
