//! A throwaway certificate authority, and HTTPS servers that the API server trusts through it.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::serve::Listener;
use rcgen::{BasicConstraints, Certificate, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::background::{Server, listen};

/// A certificate for 127.0.0.1 and the authority that signed it.
pub(crate) struct Identity {
    pub(crate) authority_pem: String,
    pub(super) certificate: Certificate,
    pub(super) key: KeyPair,
}

impl Identity {
    pub(super) fn generate() -> Result<Self> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let subject = &mut authority.distinguished_name;
        subject.push(DnType::CommonName, "serin testbed");
        let authority_key = KeyPair::generate()?;
        let authority_pem = authority.self_signed(&authority_key)?.pem();

        let key = KeyPair::generate()?;
        let certificate = CertificateParams::new(["127.0.0.1".to_owned()])?
            .signed_by(&key, &Issuer::new(authority, authority_key))?;
        Ok(Self {
            authority_pem,
            certificate,
            key,
        })
    }

    pub(crate) fn serve(&self, router: Router) -> Result<Server> {
        let key = PrivateKeyDer::Pkcs8(self.key.serialize_der().into());
        let provider = CryptoProvider::get_default().context("no TLS provider is installed")?;
        let config = ServerConfig::builder_with_provider(Arc::clone(provider))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![self.certificate.der().clone()], key)?;
        Server::on(TlsListener(listen()?, Arc::new(config).into()), router)
    }
}

struct TlsListener(TcpListener, TlsAcceptor);

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, peer) = Listener::accept(&mut self.0).await;
            let _ = stream.set_nodelay(true);
            if let Ok(stream) = self.1.accept(stream).await {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}
