//! Vector comparison of a page's words, with the instructions chosen at run time.
//!
//! Rust has no atomic vector load, and a plain vector load that races with a writer is undefined
//! behaviour. So the loads are in assembly, which the compiler cannot see into. Each assembly block
//! behaves as some sequence of relaxed loads would: every aligned 8-byte lane is read whole, and a
//! caller that raced discards the result. No result is used unchecked as an address.
#![allow(unsafe_code, clippy::disallowed_types)]

use std::arch::asm;
use std::sync::atomic::AtomicU64;

use latchlab_cpu::Ordering::Relaxed;

/// Words compared at once: a cache line's worth.
pub const WINDOW: usize = 8;

/// Returns a mask in which bit `i` is set if word `i`, as a signed number, is below `key`.
#[inline(always)]
pub fn below_mask(window: &[AtomicU64; WINDOW], key: i64) -> u32 {
    vector_mask(window, key).unwrap_or_else(|| scalar_mask(window, key))
}

#[cold]
fn scalar_mask(window: &[AtomicU64; WINDOW], key: i64) -> u32 {
    window
        .iter()
        .rev()
        .fold(0, |mask, word| mask << 1 | u32::from((word.load(Relaxed) as i64) < key))
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn vector_mask(window: &[AtomicU64; WINDOW], key: i64) -> Option<u32> {
    if !std::arch::is_x86_feature_detected!("avx2") {
        return None;
    }
    let (low, high): (u32, u32);
    // SAFETY: the CPU has AVX2, and the two loads cover exactly `window`. `vzeroupper` changes the
    // upper half of every vector register, so all are declared clobbered.
    unsafe {
        asm!(
            "vmovq xmm0, {key}",
            "vpbroadcastq ymm0, xmm0",
            "vpcmpgtq ymm1, ymm0, [{words}]",
            "vpcmpgtq ymm0, ymm0, [{words} + 32]",
            "vmovmskpd {low:e}, ymm1",
            "vmovmskpd {high:e}, ymm0",
            "vzeroupper",
            key = in(reg) key, words = in(reg) window.as_ptr(),
            low = lateout(reg) low, high = lateout(reg) high,
            out("xmm0") _, out("xmm1") _, out("xmm2") _, out("xmm3") _,
            out("xmm4") _, out("xmm5") _, out("xmm6") _, out("xmm7") _,
            out("xmm8") _, out("xmm9") _, out("xmm10") _, out("xmm11") _,
            out("xmm12") _, out("xmm13") _, out("xmm14") _, out("xmm15") _,
            options(nostack, readonly, preserves_flags),
        );
    }
    Some(low | high << 4)
}

#[cfg(target_arch = "aarch64")]
#[inline(always)]
fn vector_mask(window: &[AtomicU64; WINDOW], key: i64) -> Option<u32> {
    /// Byte `i` is bit `i`, so the bytes of the lanes that match add up to the mask.
    const LANE_BITS: u64 = 0x8040_2010_0804_0201;
    if !std::arch::is_aarch64_feature_detected!("neon") {
        return None;
    }
    let lanes: u64;
    // SAFETY: the CPU has NEON, and the load covers exactly `window`.
    unsafe {
        asm!(
            "ld1 {{v0.2d, v1.2d, v2.2d, v3.2d}}, [{words}]",
            "dup v4.2d, {key}",
            "cmgt v0.2d, v4.2d, v0.2d",
            "cmgt v1.2d, v4.2d, v1.2d",
            "cmgt v2.2d, v4.2d, v2.2d",
            "cmgt v3.2d, v4.2d, v3.2d",
            "uzp1 v0.4s, v0.4s, v1.4s",
            "uzp1 v2.4s, v2.4s, v3.4s",
            "uzp1 v0.8h, v0.8h, v2.8h",
            "xtn v0.8b, v0.8h",
            "fmov {lanes}, d0",
            key = in(reg) key, words = in(reg) window.as_ptr(), lanes = lateout(reg) lanes,
            out("v0") _, out("v1") _, out("v2") _, out("v3") _, out("v4") _,
            options(nostack, readonly, preserves_flags),
        );
    }
    Some(((lanes & LANE_BITS).wrapping_mul(0x0101_0101_0101_0101) >> 56) as u32)
}

/// Starts to load the cache line that holds `start`.
#[inline(always)]
pub fn prefetch<T>(start: &T) {
    // SAFETY: a prefetch neither faults nor changes anything that a program can see.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetcht0 [{}]", in(reg) start, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pldl1keep, [{}]", in(reg) start, options(nostack, readonly, preserves_flags));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn vector_and_scalar_masks_mark_the_words_below(words: [i64; WINDOW], key: i64, equal in 0..WINDOW) {
            let window = words.map(|word| AtomicU64::new(word as u64));
            for key in [key, words[equal], i64::MIN, i64::MAX] {
                let expected = (0..WINDOW).filter(|&lane| words[lane] < key).map(|lane| 1 << lane).sum::<u32>();
                prop_assert_eq!(below_mask(&window, key), expected);
                prop_assert_eq!(scalar_mask(&window, key), expected);
            }
        }
    }
}
