//! Prevents a producer from completing a pending socket write after the process was suspended.
//!
//! librdkafka checks an event's age, builds the request, and then writes it. A process suspended between the check and
//! the write would send stale events on resume, after the partition's new owner has sent newer ones. No additional
//! check can close that race, but a signal can: the kernel delivers a pending signal before it resumes the thread. Each
//! connection's thread therefore has a timer, and a late tick shuts down the socket. librdkafka then reconnects and
//! checks the ages again.
//!
//! A tick also interrupts `poll`, after which librdkafka ignores the socket for up to a second. So each request restarts
//! the timer, and no tick occurs while its response is due.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Once;
use std::sync::atomic::{AtomicI32, AtomicI64, AtomicPtr, Ordering::Relaxed};
use std::{mem, ptr};

use rdkafka::bindings as sys;

const INTERCEPTOR_NAME: &CStr = c"suspend-guard";
const TICK_INTERVAL: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 400_000_000 };
/// Shorter than any session timeout. An unnecessary reconnect is cheap, because idempotence deduplicates the retry.
const MAX_TICK_GAP_MILLIS: i64 = 1000;

/// Per-thread state: librdkafka has one thread per broker, with one connection at a time.
struct GuardState {
    socket: AtomicI32,
    timer: AtomicPtr<c_void>,
    last_tick: AtomicI64,
}

impl GuardState {
    /// The thread must have an open socket.
    fn restart_timer(&self) {
        self.last_tick.store(read_boottime_millis(), Relaxed);
        let schedule = libc::itimerspec { it_interval: TICK_INTERVAL, it_value: TICK_INTERVAL };
        // SAFETY: the timer exists for as long as the socket.
        unsafe { libc::timer_settime(self.timer.load(Relaxed), 0, &schedule, ptr::null_mut()) };
    }
}

thread_local! {
    // Const-initialized and without a destructor, so it is safe to access from a signal handler.
    static GUARD_STATE: GuardState = const {
        GuardState { socket: AtomicI32::new(-1), timer: AtomicPtr::new(ptr::null_mut()), last_tick: AtomicI64::new(0) }
    };
}

/// # Safety
/// `config` is live and not yet in use.
pub(super) unsafe fn install_suspend_guard(config: *mut sys::rd_kafka_conf_t) {
    static HANDLER: Once = Once::new();
    // SAFETY: the handler makes only async-signal-safe calls, and the caller guarantees that `config` is valid.
    unsafe {
        HANDLER.call_once(|| {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = handle_tick as extern "C" fn(c_int) as usize;
            action.sa_flags = libc::SA_RESTART;
            libc::sigaction(get_timer_signal(), &action, ptr::null_mut());
        });
        sys::rd_kafka_conf_set_socket_cb(config, Some(open_socket));
        sys::rd_kafka_conf_set_closesocket_cb(config, Some(close_socket));
        sys::rd_kafka_conf_interceptor_add_on_new(
            config,
            INTERCEPTOR_NAME.as_ptr(),
            Some(add_request_hook),
            ptr::null_mut(),
        );
    }
}

extern "C" fn add_request_hook(
    client: *mut sys::rd_kafka_t,
    _: *const sys::rd_kafka_conf_t,
    opaque: *mut c_void,
    _: *mut c_char,
    _: usize,
) -> sys::rd_kafka_resp_err_t {
    // SAFETY: the client is being created, which is when it accepts interceptors.
    unsafe {
        sys::rd_kafka_interceptor_add_on_request_sent(
            client,
            INTERCEPTOR_NAME.as_ptr(),
            Some(handle_request_sent),
            opaque,
        )
    }
}

/// Runs on the connection's thread.
extern "C" fn handle_request_sent(
    _: *mut sys::rd_kafka_t,
    socket: c_int,
    _: *const c_char,
    _: i32,
    _: i16,
    _: i16,
    _: i32,
    _: usize,
    _: *mut c_void,
) -> sys::rd_kafka_resp_err_t {
    GUARD_STATE.with(|state| {
        if state.socket.load(Relaxed) == socket {
            state.restart_timer();
        }
    });
    sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR
}

fn get_timer_signal() -> c_int {
    libc::SIGRTMIN() + 7
}

/// `CLOCK_BOOTTIME` advances while the machine is suspended.
fn read_boottime_millis() -> i64 {
    let mut now = TICK_INTERVAL;
    // SAFETY: `now` is live.
    unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut now) };
    now.tv_sec * 1000 + now.tv_nsec / 1_000_000
}

extern "C" fn handle_tick(_: c_int) {
    GUARD_STATE.with(|state| {
        let now = read_boottime_millis();
        if now - state.last_tick.swap(now, Relaxed) > MAX_TICK_GAP_MILLIS {
            // SAFETY: the socket is this thread's, or -1. The interrupted code may be about to read `errno`.
            unsafe {
                let errno = *libc::__errno_location();
                libc::shutdown(state.socket.load(Relaxed), libc::SHUT_RDWR);
                *libc::__errno_location() = errno;
            }
        }
    });
}

extern "C" fn open_socket(domain: c_int, kind: c_int, protocol: c_int, opaque: *mut c_void) -> c_int {
    // SAFETY: all of these structs are valid when zeroed, and outlive the calls that borrow them.
    GUARD_STATE.with(|state| unsafe {
        let (mut event, mut signals, mut timer): (libc::sigevent, libc::sigset_t, libc::timer_t) = mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, get_timer_signal());
        event.sigev_notify_thread_id = libc::gettid();
        if libc::timer_create(libc::CLOCK_BOOTTIME, &mut event, &mut timer) != 0 {
            return -1;
        }
        let socket = super::socket::open_with_reset(domain, kind, protocol, opaque);
        if socket < 0 {
            libc::timer_delete(timer);
            return socket;
        }
        state.socket.store(socket, Relaxed);
        state.timer.store(timer, Relaxed);
        state.restart_timer();
        // librdkafka starts its threads with every signal blocked.
        libc::sigaddset(&mut signals, get_timer_signal());
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &signals, ptr::null_mut());
        drop(super::producer::ENQUEUE_LOCK.write());
        socket
    })
}

extern "C" fn close_socket(socket: c_int, opaque: *mut c_void) -> c_int {
    // SAFETY: the timer was created with the socket, and librdkafka owns the socket.
    GUARD_STATE.with(|state| unsafe {
        if state.socket.compare_exchange(socket, -1, Relaxed, Relaxed).is_ok() {
            libc::timer_delete(state.timer.load(Relaxed));
        }
        super::socket::close_socket(socket, opaque)
    })
}
