//! Who is calling, over gRPC and HTTP.
//!
//! The rule is in [`login`]. Beyond it, an administrator's certificate stands for any role's password, which is how a
//! new cluster gets its first.

use crate::tls::Holder;
use crate::{Server, login};
use base64::prelude::{BASE64_STANDARD, Engine};
use henge_base::{Error, Result, err};
use henge_catalog::{Catalog, Role, ScramVerifier};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use std::collections::HashMap;
use std::sync::Arc;
use tokio::sync::Semaphore;

pub struct Credentials {
    pub user: String,
    password: Option<String>,
    is_administrator: bool,
}

impl Credentials {
    /// Reads an `authorization` header of HTTP's Basic scheme.
    pub fn new(authorization: Option<&[u8]>, holder: Option<Holder>) -> Result<Self> {
        let decode =
            |header: &[u8]| String::from_utf8(BASE64_STANDARD.decode(header.strip_prefix(b"Basic ")?).ok()?).ok();
        let text = authorization.map_or(Some("henge:".into()), decode);
        let Some((user, password)) = text.as_deref().and_then(|text| text.split_once(':')) else {
            return Err(err!(INVALID_AUTHORIZATION_SPECIFICATION, "the authorization header is not Basic credentials"));
        };
        let password = (!password.is_empty()).then(|| password.to_owned());
        Ok(Self { user: user.to_owned(), password, is_administrator: holder == Some(Holder::Admin) })
    }

    fn refusal(&self) -> Error {
        let error = login::refusal(&self.user);
        if self.password.is_some() { error } else { error.with_hint("give the role's password, as in HENGE_PASSWORD") }
    }
}

pub struct Login {
    pub role: Arc<Role>,
    /// The one that the role was checked against.
    pub catalog: Arc<Catalog>,
}

pub struct Gate {
    has_tls: bool,
    /// Every call carries its password, and checking one is slow by design. This holds, by role, the
    /// verifier and a salted digest of the password that last matched it.
    accepted: Mutex<HashMap<String, (ScramVerifier, [u8; 32])>>,
    salt: [u8; 16],
    /// Guessing may take one core, and no more.
    checker: Semaphore,
}

impl Gate {
    pub fn new(has_tls: bool) -> Self {
        Self { has_tls, accepted: Mutex::default(), salt: rand::random(), checker: Semaphore::new(1) }
    }

    async fn accepts(&self, user: &str, verifier: &ScramVerifier, password: &str) -> bool {
        let digest = Sha256::new().chain_update(self.salt).chain_update(password).finalize();
        let entry = (verifier.clone(), digest.into());
        if self.accepted.lock().get(user) == Some(&entry) {
            return true;
        }
        let _turn = self.checker.acquire().await;
        let (verifier, password) = (verifier.clone(), password.to_owned());
        let matches = tokio::task::spawn_blocking(move || verifier.accepts(&password)).await.unwrap_or(false);
        if matches {
            self.accepted.lock().insert(user.to_owned(), entry);
        }
        matches
    }
}

impl Server {
    pub(super) async fn log_in(&self, credentials: &Credentials) -> Result<Login> {
        let engine = self.engine()?;
        let catalog = engine.catalog().await;
        let Credentials { user, password, is_administrator } = credentials;
        let challenge = login::challenge(engine.db(), &catalog, user, self.gate.has_tls && !is_administrator);
        let is_proven = match (challenge, password) {
            (None, _) => true,
            (Some(verifier), Some(password)) => self.gate.accepts(user, &verifier, password).await,
            (Some(_), None) => *is_administrator,
        };
        if !is_proven {
            return Err(credentials.refusal());
        }
        Ok(Login { role: catalog.login_role(user)?.clone(), catalog })
    }

    /// An empty node has no roles yet, so only a certificate can show who may administer it.
    pub(super) async fn check_administrator(&self, credentials: &Credentials) -> Result<()> {
        if self.node.db().is_err() {
            return match credentials.is_administrator || !self.gate.has_tls {
                true => Ok(()),
                false => Err(err!(
                    INSUFFICIENT_PRIVILEGE,
                    "a node outside any cluster obeys only an administrator's certificate"
                )
                .with_hint("give --certs a directory that holds admin.crt and admin.key")),
            };
        }
        match self.log_in(credentials).await?.role {
            role if role.superuser => Ok(()),
            role => {
                Err(err!(INSUFFICIENT_PRIVILEGE, "administration needs a superuser, and \"{}\" is not one", role.name))
            }
        }
    }
}
