//! Backups in S3 or Google Cloud Storage.

use super::layout::{MANIFEST, is_folder_name, is_part_name};
use crate::err;
use bytes::Bytes;
use henge_client::{Error, Result};
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use std::collections::BTreeMap;
use std::sync::Arc;
use url::Url;

pub struct Bucket {
    url: Url,
    store: PrefixStore<Box<dyn ObjectStore>>,
}

impl Bucket {
    /// The store takes its credentials from the environment.
    pub fn open(url: Url) -> Result<Self> {
        // The library knows other schemes, such as one that keeps the backup in this process's memory.
        let prefix = match url.scheme() {
            "s3" => "AWS_",
            "gs" => "GOOGLE_",
            _ => {
                return Err(err!(
                    INVALID_PARAMETER_VALUE,
                    "cannot use {url}: give a directory, or an s3:// or gs:// URL"
                ));
            }
        };
        // It would also take a bare TOKEN, BUCKET or ENDPOINT, which may be meant for something else.
        let mut variables: BTreeMap<_, _> = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .filter(|(name, _)| name.starts_with(prefix))
            .collect();
        if url.scheme() == "s3" {
            refuse_plain_http(&url, &variables)?;
            // Not every server that speaks S3 can delete many objects in one request.
            variables.entry("AWS_DISABLE_BULK_DELETE".into()).or_insert_with(|| "true".into());
        }

        Arc::unwrap_or_clone(henge_server::tls::provider()).install_default().ok();
        let (store, path) = object_store::parse_url_opts(&url, variables)
            .map_err(|error| err!(IO_ERROR, "cannot use {url}: {error}"))?;
        Ok(Self { url, store: PrefixStore::new(store, path) })
    }

    /// The object's contents and version, if there is one.
    pub async fn get(&self, name: &str) -> Result<Option<(Bytes, UpdateVersion)>> {
        let getting = async {
            let object = self.store.get(&name.into()).await?;
            let version = UpdateVersion { e_tag: object.meta.e_tag.clone(), version: object.meta.version.clone() };
            Ok::<_, object_store::Error>((object.bytes().await?, version))
        };
        match getting.await {
            Ok(found) => Ok(Some(found)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.failure("read from", &error)),
        }
    }

    pub async fn put(&self, name: &str, contents: Bytes) -> Result<()> {
        let written = self.store.put(&name.into(), contents.into()).await;
        written.map(drop).map_err(|error| self.failure("write to", &error))
    }

    /// Writes the manifest only if it still has the version `expected`, or if there is still none.
    pub async fn replace_manifest(&self, contents: Bytes, expected: Option<UpdateVersion>) -> Result<()> {
        let mode = expected.map_or(PutMode::Create, PutMode::Update);
        match self.store.put_opts(&MANIFEST.into(), contents.clone().into(), mode.into()).await {
            // The user has said, with AWS_CONDITIONAL_PUT=disabled, that this server takes no conditions.
            Err(object_store::Error::NotImplemented { .. }) => self.put(MANIFEST, contents).await,
            written => written.map(drop).map_err(|error| self.failure("write to", &error)),
        }
    }

    pub async fn folders(&self) -> Result<Vec<String>> {
        let listing = self.store.list_with_delimiter(None).await.map_err(|error| self.failure("list", &error))?;
        let names = listing.common_prefixes.iter().filter_map(|prefix| prefix.filename());
        Ok(names.filter(|name| is_folder_name(name)).map(String::from).collect())
    }

    pub async fn remove_folder(&self, name: &str) -> Result<()> {
        let listing = self.store.list_with_delimiter(Some(&name.into())).await;
        for object in listing.map_err(|error| self.failure("list", &error))?.objects {
            if object.location.filename().is_some_and(is_part_name) {
                match self.store.delete(&object.location).await {
                    Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
                    Err(error) => return Err(self.failure("delete from", &error)),
                }
            }
        }
        Ok(())
    }

    fn failure(&self, action: &str, error: &object_store::Error) -> Error {
        let message = format!("cannot {action} {}: {error}", self.url);
        // The library gives a refusal no type of its own when it lists.
        let is_refusal = message.contains("403 Forbidden") || message.contains("401 Unauthorized");
        if message.contains("501 Not Implemented") && self.url.scheme() == "s3" {
            return err!(IO_ERROR, "{message}").with_hint(
                "if the server has no conditional writes, set AWS_CONDITIONAL_PUT=disabled and run one backup at a time",
            );
        } else if !is_refusal {
            return err!(IO_ERROR, "{message}");
        }
        err!(INSUFFICIENT_PRIVILEGE, "{message}").with_hint(match self.url.scheme() {
            "s3" => {
                "check the credentials, and that they allow s3:GetObject, s3:PutObject, s3:DeleteObject and \
                 s3:ListBucket: without the last, S3 refuses to say that a file is not there yet"
            }
            _ => "check the credentials, and that they allow storage.objects.get, create, delete and list",
        })
    }
}

/// The library refuses such an endpoint too, but says only "builder error".
fn refuse_plain_http(url: &Url, variables: &BTreeMap<String, String>) -> Result<()> {
    let is_true = |value: &String| ["1", "true", "on", "yes", "y"].contains(&value.to_lowercase().as_str());
    // Of several, the library takes the first of these.
    let names = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];
    match names.into_iter().find_map(|name| variables.get_key_value(name)) {
        Some((name, endpoint))
            if endpoint.to_lowercase().starts_with("http://")
                && !variables.get("AWS_ALLOW_HTTP").is_some_and(is_true) =>
        {
            Err(err!(INVALID_PARAMETER_VALUE, "cannot use {url}: {name} names a server without TLS")
                .with_hint("use https://, or set AWS_ALLOW_HTTP=true to send the backup unencrypted"))
        }
        _ => Ok(()),
    }
}
