//! The process-wide TLS provider, which both kube and reqwest use.

/// Call before building any client; reqwest panics without it.
#[expect(
    deprecated,
    reason = "ring builds in seconds with a C compiler alone; it lacks only post-quantum key exchange"
)]
pub(crate) fn install_provider() {
    // An error means that a provider is already in place.
    let _ = rustls::crypto::ring::default_provider().install_default();
}
