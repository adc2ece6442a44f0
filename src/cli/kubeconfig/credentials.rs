//! A kubeconfig's certificates, key and token, read as serin reads its own.
//!
//! kube takes them byte for byte: it passes over a certificate after a byte order mark, sends a
//! token file's newline, and panics at a token that a header cannot carry.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderValue, Request};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::client::Body;
use kube::config::{AuthInfo, Cluster};
use secrecy::ExposeSecret;

use crate::text::{FileError, read_secret, read_text, sole_line};
use crate::tls::Pem;

pub(super) fn of_cluster(cluster: &mut Cluster) -> Result<(), String> {
    let (data, path) = (
        &mut cluster.certificate_authority_data,
        cluster.certificate_authority.take(),
    );
    *data = inline(
        "certificate-authority",
        data.as_deref(),
        path,
        Pem::certificates,
    )?;
    Ok(())
}

/// Returns the token file that requests must be signed from, if one is in use.
pub(super) fn of_user(user: &mut AuthInfo) -> Result<Option<TokenFile>, String> {
    let (data, path) = (
        &mut user.client_certificate_data,
        user.client_certificate.take(),
    );
    *data = inline(
        "client-certificate",
        data.as_deref(),
        path,
        Pem::certificates,
    )?;
    let data = user
        .client_key_data
        .as_ref()
        .map(ExposeSecret::expose_secret);
    let key = inline("client-key", data, user.client_key.take(), Pem::key)?;
    user.client_key_data = key.map(Into::into);

    let (token, path) = (user.token.take(), user.token_file.take());
    let token = token.as_ref().map(ExposeSecret::expose_secret);
    if let Some(token) = token.filter(|token| !token.is_empty()) {
        let token = sole_line(token).and_then(|token| bearer(token).map(|_| token));
        user.token = Some(token.map_err(|cause| format!("token: {cause}"))?.into());
        return Ok(None);
    }
    let Some(path) = path.filter(|path| !path.is_empty()).map(PathBuf::from) else {
        return Ok(None);
    };
    let first = TokenFile::read(&path).map_err(|error| format!("tokenFile {error}"))?;
    // A token comes before a plugin, which would otherwise be run.
    user.exec = None;
    let last = Arc::new(Mutex::new(first));
    Ok(Some(TokenFile { path, last }))
}

/// The value for `{field}-data`: from itself or else from the file, if `check` passes.
fn inline<T>(
    field: &str,
    data: Option<&str>,
    path: Option<String>,
    check: fn(&Pem) -> Result<T, FileError>,
) -> Result<Option<String>, String> {
    let checked = |pem: Pem| check(&pem).map(|_| Some(BASE64_STANDARD.encode(pem.as_bytes())));
    if let Some(data) = data.filter(|data| !data.is_empty()) {
        let field = format!("{field}-data");
        // `base64` wraps its lines.
        let bytes = BASE64_STANDARD.decode(String::from_iter(data.split_whitespace()));
        let bytes = bytes.map_err(|_| format!("{field}: it is not base64"))?;
        let pem = Pem::new(Path::new(&field), read_text(bytes.as_slice()));
        return pem.and_then(checked).map_err(|error| error.to_string());
    }
    match path.filter(|path| !path.is_empty()) {
        Some(path) => Pem::read(Path::new(&path))
            .and_then(checked)
            .map_err(|error| format!("{field} {error}")),
        None => Ok(None),
    }
}

/// A token that may be rotated.
#[derive(Clone)]
pub(super) struct TokenFile {
    path: PathBuf,
    /// The file may be empty for a moment, and some mounts remove it once the process has started.
    last: Arc<Mutex<HeaderValue>>,
}

impl TokenFile {
    pub fn sign(&self, mut request: Request<Body>) -> Request<Body> {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if let Ok(header) = Self::read(&self.path) {
            *last = header;
        }
        request.headers_mut().insert(AUTHORIZATION, last.clone());
        request
    }

    fn read(path: &Path) -> Result<HeaderValue, FileError> {
        bearer(&read_secret(path)?).map_err(|cause| FileError::new(path, cause))
    }
}

fn bearer(token: &str) -> Result<HeaderValue, &'static str> {
    let header = HeaderValue::try_from(format!("Bearer {token}"))
        .ok()
        .filter(|_| token.is_ascii());
    let mut header = header.ok_or("it has characters that a header cannot carry")?;
    header.set_sensitive(true);
    Ok(header)
}
