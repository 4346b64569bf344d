//! Producer sockets that always close with a TCP reset, even if the process is killed.
//!
//! A broker reads a connection's next request only after responding to the previous one, which can take as long as a
//! replica is unavailable. After a graceful close it would still append stale events after the newer ones that another
//! producer has sent meanwhile. After a reset its response fails and it stops reading (`Selector.pollSelectionKeys`).

use std::ffi::{c_int, c_void};

use parking_lot::Mutex;

/// Each open socket, with the address of its client's `opaque`.
static OPEN_SOCKETS: Mutex<Vec<(c_int, usize)>> = Mutex::new(Vec::new());

pub(super) extern "C" fn open_with_reset(domain: c_int, kind: c_int, protocol: c_int, opaque: *mut c_void) -> c_int {
    let linger = libc::linger { l_onoff: 1, l_linger: 0 };
    // SAFETY: the option outlives the call, which cannot fail on a new socket.
    unsafe {
        let socket = libc::socket(domain, kind | libc::SOCK_CLOEXEC, protocol);
        if socket >= 0 {
            let size = size_of_val(&linger) as libc::socklen_t;
            libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_LINGER, (&raw const linger).cast(), size);
            OPEN_SOCKETS.lock().push((socket, opaque.addr()));
        }
        socket
    }
}

pub(super) extern "C" fn close_socket(socket: c_int, _: *mut c_void) -> c_int {
    OPEN_SOCKETS.lock().retain(|entry| entry.0 != socket);
    // SAFETY: librdkafka owns the socket.
    unsafe { libc::close(socket) }
}

/// Closes the oldest connection of the client with this `opaque`, so that repeated calls close each in turn.
pub(super) fn close_oldest_connection(opaque: *mut c_void) {
    if let Some(&(socket, _)) = OPEN_SOCKETS.lock().iter().find(|entry| entry.1 == opaque.addr()) {
        // SAFETY: the lock keeps the socket open.
        unsafe { libc::shutdown(socket, libc::SHUT_RDWR) };
    }
}
