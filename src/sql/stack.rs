//! Room on the stack for the recursions over a statement's trees.

use futures::future::BoxFuture;
use std::pin::Pin;
use std::task::{Context, Poll};

/// Runs one level of a recursion whose depth is bounded, on a new stack if this one is nearly used up.
pub fn with_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(512 << 10, 4 << 20, work)
}

/// One level of such a recursion that is asynchronous. It is polled, and dropped, with room on the stack.
pub struct Deep<'a, T>(Option<BoxFuture<'a, T>>);

impl<'a, T> Deep<'a, T> {
    pub fn new(work: impl Future<Output = T> + Send + 'a) -> Self {
        Self(Some(Box::pin(work)))
    }
}

impl<T> Future for Deep<'_, T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<T> {
        with_stack(|| self.0.as_mut().expect("it is taken only when dropped").as_mut().poll(task))
    }
}

impl<T> Drop for Deep<'_, T> {
    fn drop(&mut self) {
        with_stack(|| drop(self.0.take()));
    }
}
