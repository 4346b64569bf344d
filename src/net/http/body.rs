//! A request body that is not sent if its deadline passes before a connection is available.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};

/// The default is an absent body.
#[derive(Default)]
pub struct Body {
    bytes: Option<Bytes>,
    deadline: Option<Instant>,
}

impl Body {
    pub fn new(bytes: impl Into<Bytes>) -> Body {
        Body { bytes: Some(bytes.into()), deadline: None }
    }

    pub fn with_deadline(self, deadline: Option<Instant>) -> Body {
        Body { deadline, ..self }
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = &'static str;

    /// hyper calls this once it has a connection, immediately before writing, so the deadline is checked here.
    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        Poll::Ready(self.bytes.take().map(|bytes| match self.deadline {
            Some(deadline) if Instant::now() > deadline => {
                Err("the lease expired before the request was sent; its partition may have been reassigned")
            }
            _ => Ok(Frame::data(bytes)),
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.bytes.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.bytes.as_ref().map_or(0, |bytes| bytes.len() as u64))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{ErrorKind, Read};
    use std::net::TcpListener;
    use std::time::Duration;

    use hyper_util::client::legacy::Client;
    use hyper_util::rt::TokioExecutor;

    use super::*;

    /// Returns the bytes that a server receives, up to the end of the body.
    fn capture_request(deadline: Option<Instant>) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let request = http::Request::post(format!("http://{}", listener.local_addr().unwrap()));
        let request = request.body(Body::new("event!").with_deadline(deadline)).unwrap();
        let client = Client::builder(TokioExecutor::new()).build_http();
        crate::net::get_runtime().spawn(async move { client.request(request).await.is_ok() });
        let (mut stream, mut text, mut byte) = (listener.accept().unwrap().0, String::new(), [0]);
        while !text.ends_with('!') {
            match stream.read_exact(&mut byte) {
                Ok(()) => text.push(byte[0].into()),
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => break,
                Err(error) => panic!("{error}"),
            }
        }
        text
    }

    #[test]
    fn expired_request_writes_no_bytes() {
        let unexpired = capture_request(Some(Instant::now() + Duration::from_secs(3600)));
        assert!(unexpired.contains("content-length: 6\r\n") && unexpired.ends_with("\r\n\r\nevent!"), "{unexpired}");
        assert_eq!(capture_request(Some(Instant::now())), "");
    }
}
