//! mimalloc, behind a small cache of each thread's last freed blocks.
//!
//! A short statement allocates some dozens of futures and rows, and frees them all. mimalloc hands out every other block
//! of a page before it returns to one that was freed, so each statement would write to memory that the processor has long
//! dropped from its caches. Here the block that was freed last is used first, and statements keep to the same few.
//!
//! Small sizes are rounded up to *classes*. Every block of a class is as large as its largest size, so any one serves
//! for any other, whichever thread allocated it.

use libmimalloc_sys::{mi_free, mi_malloc, mi_malloc_aligned, mi_realloc_aligned, mi_zalloc_aligned};
use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ptr::null_mut;

/// What `malloc` guarantees for a block of at least this size. It is also the step between the small classes.
const ALIGNMENT: usize = 16;
const SMALL_BYTES_MAX: usize = 1 << 10;
const LARGE_STEP: usize = 256;
const LARGE_BYTES_MAX: usize = 8 << 10;
const SMALL_CLASSES: usize = SMALL_BYTES_MAX / ALIGNMENT;
const CLASSES: usize = SMALL_CLASSES + (LARGE_BYTES_MAX - SMALL_BYTES_MAX) / LARGE_STEP;
/// A thread keeps this much of each class at most, and so under 1.5 MiB in all.
const CACHED_BYTES_MAX: usize = 16 << 10;

pub struct Allocator;

#[derive(Clone, Copy, PartialEq)]
struct Class {
    index: usize,
    bytes: usize,
}

impl Class {
    #[inline]
    fn of(size: usize, alignment: usize) -> Option<Self> {
        if alignment > ALIGNMENT || size > LARGE_BYTES_MAX {
            return None;
        }
        if size <= SMALL_BYTES_MAX {
            let bytes = size.next_multiple_of(ALIGNMENT);
            return Some(Self { index: bytes / ALIGNMENT - 1, bytes });
        }
        let bytes = size.next_multiple_of(LARGE_STEP);
        Some(Self { index: SMALL_CLASSES + (bytes - SMALL_BYTES_MAX) / LARGE_STEP - 1, bytes })
    }
}

/// The free blocks of one class. Each begins with the address of the one that was freed before it.
struct Stack {
    top: Cell<*mut u8>,
    bytes: Cell<usize>,
}

struct Cache([Stack; CLASSES]);

thread_local! {
    static CACHE: Cache = const { Cache([const { Stack { top: Cell::new(null_mut()), bytes: Cell::new(0) } }; CLASSES]) };
}

impl Cache {
    #[inline]
    fn pop(&self, class: Class) -> Option<*mut u8> {
        let stack = &self.0[class.index];
        let block = Some(stack.top.get()).filter(|block| !block.is_null())?;
        // SAFETY: `push` wrote an address there, and no one has had the block since.
        stack.top.set(unsafe { block.cast::<*mut u8>().read() });
        stack.bytes.set(stack.bytes.get() - class.bytes);
        Some(block)
    }

    /// Returns whether there was room. The block must be of this class, and the caller must give it up.
    #[inline]
    unsafe fn push(&self, class: Class, block: *mut u8) -> bool {
        let stack = &self.0[class.index];
        let bytes = stack.bytes.get() + class.bytes;
        if bytes > CACHED_BYTES_MAX {
            return false;
        }
        // SAFETY: the smallest class has room for an address, and is aligned for one.
        unsafe { block.cast::<*mut u8>().write(stack.top.replace(block)) };
        stack.bytes.set(bytes);
        true
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        for stack in &self.0 {
            let mut block = stack.top.get();
            while !block.is_null() {
                // SAFETY: the block came from mimalloc, and is on this stack alone.
                unsafe {
                    let next = block.cast::<*mut u8>().read();
                    mi_free(block.cast());
                    block = next;
                }
            }
        }
    }
}

// SAFETY: every block comes from mimalloc, at least as large and as aligned as was asked. One that has a class is always
// allocated at that class's size, and callers free it with a layout of the same class. A thread that is ending has no
// cache any more, and goes straight to mimalloc.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some(class) = Class::of(layout.size(), layout.align()) else {
            return unsafe { mi_malloc_aligned(layout.size(), layout.align()).cast() };
        };
        match CACHE.try_with(|cache| cache.pop(class)) {
            Ok(Some(block)) => block,
            _ => unsafe { mi_malloc(class.bytes).cast() },
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let bytes = Class::of(layout.size(), layout.align()).map_or(layout.size(), |class| class.bytes);
        unsafe { mi_zalloc_aligned(bytes, layout.align().max(ALIGNMENT)).cast() }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let keep = |class| CACHE.try_with(|cache| unsafe { cache.push(class, block) }) == Ok(true);
        if !Class::of(layout.size(), layout.align()).is_some_and(keep) {
            unsafe { mi_free(block.cast()) }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        match (Class::of(layout.size(), layout.align()), Class::of(new_size, layout.align())) {
            (None, None) => unsafe { mi_realloc_aligned(block.cast(), new_size, layout.align()).cast() },
            (old, new) if old == new => block,
            _ => unsafe {
                let moved = self.alloc(Layout::from_size_align_unchecked(new_size, layout.align()));
                if !moved.is_null() {
                    moved.copy_from_nonoverlapping(block, layout.size().min(new_size));
                    self.dealloc(block, layout);
                }
                moved
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::prelude::*;

    /// A block that is filled with one byte, which another block that overlapped it would change.
    struct Filled {
        address: usize,
        layout: Layout,
        byte: u8,
    }

    impl Filled {
        fn new(block: *mut u8, layout: Layout, byte: u8) -> Self {
            assert!(!block.is_null() && block.addr().is_multiple_of(layout.align()), "{block:?} for {layout:?}");
            unsafe { block.write_bytes(byte, layout.size()) };
            Self { address: block.expose_provenance(), layout, byte }
        }

        fn checked(&self) -> *mut u8 {
            let block = std::ptr::with_exposed_provenance_mut(self.address);
            assert_holds(block, self.layout.size(), self.byte);
            block
        }
    }

    fn assert_holds(block: *mut u8, size: usize, byte: u8) {
        assert!(unsafe { std::slice::from_raw_parts(block, size) }.iter().all(|found| *found == byte));
    }

    fn churn(seed: u64, mut held: Vec<Filled>) -> Vec<Filled> {
        let mut random = StdRng::seed_from_u64(seed);
        for _ in 0..20_000 {
            let edge = *[16, SMALL_BYTES_MAX, LARGE_BYTES_MAX].choose(&mut random).unwrap();
            let size =
                if random.random() { edge + random.random_range(0..3) - 1 } else { random.random_range(1..edge) };
            let layout = Layout::from_size_align(size, 1 << random.random_range(0..7)).unwrap();
            let old = (held.len() > 200).then(|| held.swap_remove(random.random_range(0..held.len())));
            let (block, layout) = match (old, random.random()) {
                (None, true) => (unsafe { Allocator.alloc(layout) }, layout),
                (None, false) => {
                    let block = unsafe { Allocator.alloc_zeroed(layout) };
                    assert_holds(block, size, 0);
                    (block, layout)
                }
                (Some(old), true) => {
                    let block = unsafe { Allocator.realloc(old.checked(), old.layout, size) };
                    assert_holds(block, size.min(old.layout.size()), old.byte);
                    (block, Layout::from_size_align(size, old.layout.align()).unwrap())
                }
                (Some(old), false) => {
                    unsafe { Allocator.dealloc(old.checked(), old.layout) };
                    continue;
                }
            };
            held.push(Filled::new(block, layout, random.random()));
        }
        held
    }

    #[test]
    fn blocks_are_aligned_and_apart_even_when_they_outlive_their_threads() {
        let held = (0..4).fold(Vec::new(), |held, seed| std::thread::spawn(move || churn(seed, held)).join().unwrap());
        held.iter().for_each(|filled| unsafe { Allocator.dealloc(filled.checked(), filled.layout) });
    }

    #[test]
    fn the_last_freed_block_is_used_first_and_few_are_kept() {
        let layout = Layout::new::<[u8; 1000]>();
        let blocks = Vec::from_iter((0..100).map(|_| unsafe { Allocator.alloc(layout) }));
        blocks.iter().for_each(|block| unsafe { Allocator.dealloc(*block, layout) });
        let kept = CACHED_BYTES_MAX / Class::of(1000, 1).unwrap().bytes;
        assert_eq!(unsafe { Allocator.alloc(layout) }, blocks[kept - 1]);
    }
}
