//! Makes OpenSSL's tpm2 provider work under librdkafka, which only loads it.
//!
//! When tpm2-openssl 1.1 is loaded alongside the default provider, it is not selected for signing. When it is
//! preferred, it is selected for every operation, including certificate verification with keys that no TPM supports. It
//! is also not thread-safe. It is therefore loaded into a separate library context, which a thread enters only to load,
//! sign with or free a key, while holding `TPM_LOCK`.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_long, c_void};
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use parking_lot::{Mutex, MutexGuard};

use crate::kafka::Properties;

pub const PROVIDERS: &str = "ssl.providers";

const CRYPTO_EX_INDEX_SSL_CTX: c_int = 1;
const SSL_CB_LOOP: c_int = 1;
const SSL_CB_EXIT: c_int = 2;

type Object = *mut c_void;
type Hook = unsafe extern "C" fn(Object, Object, Object, c_int, c_long, Object);

unsafe extern "C" {
    fn CRYPTO_get_ex_new_index(class: c_int, _: c_long, _: Object, new: Hook, dup: Object, free: Hook) -> c_int;
    fn EVP_set_default_properties(context: Object, query: *const c_char) -> c_int;
    safe fn OSSL_LIB_CTX_get0_global_default() -> Object;
    safe fn OSSL_LIB_CTX_new() -> Object;
    fn OSSL_LIB_CTX_set0_default(context: Object) -> Object;
    fn OSSL_PROVIDER_load(context: Object, name: *const c_char) -> Object;
    fn SSL_CTX_set_info_callback(tls: Object, callback: unsafe extern "C" fn(Object, c_int, c_int));
    fn SSL_state_string(connection: Object) -> *const c_char;
}

static TPM_CONTEXT: LazyLock<AtomicPtr<c_void>> = LazyLock::new(|| {
    let context = OSSL_LIB_CTX_new();
    assert!(!context.is_null(), "out of memory");
    // SAFETY: the context is never freed and not yet shared. Hooks are registered in the thread's current context.
    unsafe {
        // Load failures are ignored here: librdkafka reports them when it loads the same providers.
        OSSL_PROVIDER_load(context, c"default".as_ptr());
        OSSL_PROVIDER_load(context, c"tpm2".as_ptr());
        EVP_set_default_properties(context, c"?tpm2.signature=yes".as_ptr());
        OSSL_LIB_CTX_set0_default(context);
        CRYPTO_get_ex_new_index(
            CRYPTO_EX_INDEX_SSL_CTX,
            0,
            ptr::null_mut(),
            on_ssl_context_new,
            ptr::null_mut(),
            on_ssl_context_free,
        );
    }
    AtomicPtr::new(context)
});

static TPM_LOCK: Mutex<()> = Mutex::new(());

thread_local! {
    static LOCK_GUARD: RefCell<Option<MutexGuard<'static, ()>>> = const { RefCell::new(None) };
}

fn acquire_tpm_lock() {
    LOCK_GUARD.with_borrow_mut(|guard| _ = guard.get_or_insert_with(|| TPM_LOCK.lock()));
}

fn select_context(use_tpm: bool) {
    let context = if use_tpm { TPM_CONTEXT.load(Ordering::Relaxed) } else { OSSL_LIB_CTX_get0_global_default() };
    // SAFETY: both contexts live until the process exits.
    unsafe { OSSL_LIB_CTX_set0_default(context) };
}

fn exit_tpm_context() {
    select_context(false);
    LOCK_GUARD.set(None);
}

/// Called before a client loads its key.
unsafe extern "C" fn on_ssl_context_new(tls: Object, _: Object, _: Object, _: c_int, _: c_long, _: Object) {
    acquire_tpm_lock();
    // SAFETY: OpenSSL passes the `SSL_CTX` that it is creating.
    unsafe { SSL_CTX_set_info_callback(tls, on_handshake_step) }
}

/// Called before a client frees its key. Acquiring `TPM_LOCK` earlier would block the threads that the client must
/// join.
unsafe extern "C" fn on_ssl_context_free(_: Object, _: Object, _: Object, _: c_int, _: c_long, _: Object) {
    acquire_tpm_lock();
}

/// Called before each step of a handshake, and whenever the handshake ends or has to wait for the network.
unsafe extern "C" fn on_handshake_step(connection: Object, event: c_int, _: c_int) {
    if event & SSL_CB_EXIT != 0 {
        exit_tpm_context();
    } else if event & SSL_CB_LOOP != 0 {
        acquire_tpm_lock();
        // SAFETY: the connection is live, and the string is static.
        let completed_state = unsafe { CStr::from_ptr(SSL_state_string(connection)) };
        // The signature follows the client's certificate in TLS 1.3, and its key exchange in TLS 1.2.
        select_context(matches!(completed_state.to_bytes().trim_ascii(), b"TWCC" | b"TWCKE"));
    }
}

pub fn list_providers(properties: &Properties) -> impl Iterator<Item = &str> {
    properties.get(PROVIDERS).into_iter().flat_map(|list| list.split(',')).map(str::trim)
}

fn run_in_context<T>(uses_tpm: bool, operation: impl FnOnce() -> T) -> T {
    if !uses_tpm {
        return operation();
    }
    select_context(true);
    let result = operation();
    exit_tpm_context();
    result
}

/// A client that is created and dropped in the TPM library context if `ssl.providers` includes tpm2.
pub struct TpmGuard<T> {
    client: ManuallyDrop<T>,
    uses_tpm: bool,
}

impl<T> TpmGuard<T> {
    pub fn new<E>(properties: &Properties, create_client: impl FnOnce() -> Result<T, E>) -> Result<TpmGuard<T>, E> {
        let uses_tpm = list_providers(properties).any(|name| name == "tpm2");
        Ok(TpmGuard { client: ManuallyDrop::new(run_in_context(uses_tpm, create_client)?), uses_tpm })
    }
}

impl<T> Deref for TpmGuard<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.client
    }
}

impl<T> Drop for TpmGuard<T> {
    fn drop(&mut self) {
        // SAFETY: the client is not used again.
        run_in_context(self.uses_tpm, || unsafe { ManuallyDrop::drop(&mut self.client) });
    }
}
