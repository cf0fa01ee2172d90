//! Ends a connection in good order, by whichever path it is dropped.
//!
//! TLS ends with a `close_notify` alert. Without one, a client cannot tell the end from a cut, and reports a failure:
//! libpq does so when it waits for the end of a request to cancel.

use futures::FutureExt;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

/// A stream that shuts itself down when it is dropped.
pub struct Closing<S: AsyncWrite + Unpin>(pub S);

impl<S: AsyncWrite + Unpin> Drop for Closing<S> {
    fn drop(&mut self) {
        // One try is enough. It fails only if the socket is broken or full, and then the client is not listening.
        let _ = tokio::task::unconstrained(self.0.shutdown()).now_or_never();
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Closing<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Closing<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
