//! Room on the stack for the recursions over a statement's trees.

/// Runs one level of a recursion whose depth is bounded, on a new stack if this one is nearly used up.
pub fn with_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(512 << 10, 4 << 20, work)
}
