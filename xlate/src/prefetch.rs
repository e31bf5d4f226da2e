//! Asking the processor for memory ahead of its use. A plain read would wait for it.

use std::ops::Range;

/// The size of a cache line.
pub const CACHE_LINE: usize = 64;

/// Starts to bring `value` into the processor's cache.
#[inline(always)]
pub fn prefetch<T: ?Sized>(value: &T) {
    let start = std::ptr::from_ref(value).addr();
    prefetch_lines(start / CACHE_LINE..(start + size_of_val(value)).div_ceil(CACHE_LINE));
}

/// The same for the cache lines with these numbers, which need not be in use or even exist.
#[inline(always)]
#[cfg_attr(target_arch = "x86_64", expect(unsafe_code, reason = "std has no stable, safe way"))]
pub fn prefetch_lines(lines: Range<usize>) {
    for line in lines {
        let address = std::ptr::without_provenance::<i8>(line.wrapping_mul(CACHE_LINE));
        #[cfg(target_arch = "x86_64")]
        // SAFETY: Every x86-64 processor has the instruction. It is only a hint, and cannot fault.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address);
        }
        #[cfg(not(target_arch = "x86_64"))]
        let _ = address;
    }
}
