//! The owner's secret: a key and its certificate. Every process shows it, and accepts no other.

use std::fs::{DirBuilder, File};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use dft_model::{Error, Result};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity, Server, ServerTlsConfig};

use crate::{PATIENCE, failure, root_cause};

/// Peers are known by the secret and not by their host, so all certificates carry this one name.
const NAME: &str = "dft-analyze.invalid";

#[derive(Clone)]
pub(crate) struct Secret {
    pub path: PathBuf,
    pem: Vec<u8>,
}

impl Secret {
    fn path() -> Result<PathBuf> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let folder = || variable("XDG_CONFIG_HOME").or_else(|| Some(std::env::home_dir()?.join(".config")));
        let path = variable("DFT_CLUSTER_SECRET").or_else(|| Some(folder()?.join("dft-analyze/cluster-secret.pem")));
        path.ok_or_else(|| failure("there is no home folder; name a file for the secret with DFT_CLUSTER_SECRET"))
    }

    /// For a client, to which a new secret would be of no use.
    pub fn read() -> Result<Self> {
        let path = Self::path()?;
        let mut file = File::open(&path).map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => Error::input(
                &path,
                "no secret here; a cluster serves only the user who started it, whose scheduler makes this file",
            ),
            _ => Error::io(&path)(cause),
        })?;
        let metadata = file.metadata().map_err(Error::io(&path))?;
        // SAFETY: the call takes no arguments and cannot fail.
        if metadata.mode() & 0o077 != 0 || metadata.uid() != unsafe { libc::geteuid() } {
            return Err(Error::input(&path, "others can read or change this secret; remove it, and a new one is made"));
        }
        let mut pem = Vec::new();
        file.read_to_end(&mut pem).map_err(Error::io(&path))?;
        let secret = Self { path, pem };
        secret.server().map(|_| secret)
    }

    pub fn read_or_make() -> Result<Self> {
        let path = Self::path()?;
        if !path.exists() {
            make(&path).map_err(Error::io(&path))?;
        }
        Self::read()
    }

    fn identity(&self) -> Identity {
        Identity::from_pem(&self.pem, &self.pem)
    }

    pub fn server(&self) -> Result<Server> {
        let tls = ServerTlsConfig::new().identity(self.identity()).client_ca_root(Certificate::from_pem(&self.pem));
        let unusable = |cause| format!("not a secret ({}); remove it, and a new one is made", root_cause(&cause));
        Server::builder().tls_config(tls.timeout(PATIENCE)).map_err(|cause| Error::input(&self.path, unusable(cause)))
    }

    /// Also makes the connection notice a peer that has vanished without closing it.
    pub fn secure(&self, endpoint: Endpoint) -> Result<Endpoint, tonic::transport::Error> {
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&self.pem)).identity(self.identity());
        let watched = endpoint.http2_keep_alive_interval(PATIENCE / 3).keep_alive_timeout(PATIENCE);
        watched.connect_timeout(PATIENCE).tls_config(tls.domain_name(NAME).timeout(PATIENCE))
    }
}

/// Services that start together race to make it, and all use the winner's.
fn make(path: &Path) -> std::io::Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let made = rcgen::generate_simple_self_signed([NAME.into()]).map_err(std::io::Error::other)?;
    // A temporary file is its owner's alone from the start.
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all((made.cert.pem() + &made.signing_key.serialize_pem()).as_bytes())?;
    file.as_file().sync_data()?;
    match file.persist_noclobber(path) {
        Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => Err(failed.error),
        _ => Ok(()),
    }
}
