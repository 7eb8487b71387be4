//! Encryption with `age`. Writing needs only public keys, the recipients. Reading needs a secret one, an identity.

use std::io::{Read, Write};
use std::sync::Arc;

use age::stream::StreamWriter;
use age::{pq, x25519};
use parking_lot::Mutex;

use super::Pieces;
use crate::error::fail;
use crate::tls::SecretData;
use crate::{Context, Error, Result};

/// How an encrypted file begins.
pub(super) const AGE_MAGIC: &[u8] = b"age-encryption.org/v1\n";
/// Each adds its own wrapped key to every segment.
const MOST_RECIPIENTS: usize = 32;
const SECRET_PREFIX: &str = "AGE-SECRET-KEY-";
const FAILED: &str = "cannot encrypt";

pub fn is_encrypted(file: &std::path::Path) -> bool {
    let mut start = [0; AGE_MAGIC.len()];
    std::fs::File::open(file).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == AGE_MAGIC
}

/// With none, nothing is encrypted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Recipients(Vec<String>);

impl Recipients {
    /// Errors do not quote a key, which may be the secret one.
    pub fn parse(keys: &[String]) -> Result<Self> {
        if keys.len() > MOST_RECIPIENTS {
            fail!("give at most {MOST_RECIPIENTS} recipients");
        }
        let mut keys: Vec<_> = keys.iter().map(|key| key.trim().to_owned()).collect();
        keys.sort();
        keys.dedup();
        let recipients = Self(keys);
        recipients.writer(std::io::sink())?;
        Ok(recipients)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn joined(&self) -> String {
        self.0.join(",")
    }

    fn writer<W: Write>(&self, output: W) -> Result<Option<StreamWriter<W>>> {
        if self.is_empty() {
            return Ok(None);
        }
        let keys = self.0.iter().map(|key| recipient(key)).collect::<Result<Vec<_>>>()?;
        let encryptor = age::Encryptor::with_recipients(keys.iter().map(|key| &**key)).ok();
        let encryptor = encryptor.context("post-quantum keys, age1pq1…, cannot be mixed with others")?;
        encryptor.wrap_output(output).map(Some).context(FAILED)
    }

    pub(crate) fn encrypt(&self, plain: Vec<u8>) -> Result<Vec<u8>> {
        let Some(mut writer) = self.writer(Vec::new())? else { return Ok(plain) };
        writer.write_all(&plain).and_then(|()| writer.finish()).context(FAILED)
    }

    pub fn encrypt_pieces<P: Pieces + Send>(&self, pieces: P) -> Result<impl Pieces + Send + use<P>> {
        let output = Output::default();
        Ok(Encrypted { pieces, writer: self.writer(output.clone())?, output, has_ended: false })
    }
}

#[allow(deprecated, reason = "most keys that people have are X25519")]
fn recipient(key: &str) -> Result<Box<dyn age::Recipient>> {
    match (key.parse::<x25519::Recipient>(), key.parse::<pq::Recipient>()) {
        (Ok(key), _) => Ok(Box::new(key)),
        (_, Ok(key)) => Ok(Box::new(key)),
        _ if key.contains(SECRET_PREFIX) => fail!("that is a secret key: give its public key, age1…"),
        _ => fail!("write a public key as age-keygen prints it, age1…; SSH and plugin keys are not supported"),
    }
}

fn identity(key: &str) -> Option<Arc<dyn age::Identity + Send + Sync>> {
    match (key.parse::<x25519::Identity>(), key.parse::<pq::Identity>()) {
        (Ok(key), _) => Some(Arc::new(key)),
        (_, Ok(key)) => Some(Arc::new(key)),
        _ => None,
    }
}

struct Encrypted<P> {
    pieces: P,
    /// `None` passes the pieces on as they are.
    writer: Option<StreamWriter<Output>>,
    output: Output,
    has_ended: bool,
}

/// What has been written and not yet taken.
#[derive(Clone, Default)]
struct Output(Arc<Mutex<Vec<u8>>>);

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl<P: Pieces + Send> Pieces for Encrypted<P> {
    async fn next_piece(&mut self) -> Result<Option<Vec<u8>>> {
        if self.has_ended {
            return Ok(None);
        }
        let piece = self.pieces.next_piece().await?;
        match (piece, &mut self.writer) {
            (piece, None) => return Ok(piece),
            (Some(piece), Some(writer)) => writer.write_all(&piece).context(FAILED)?,
            (None, writer) => {
                writer.take().map(StreamWriter::finish).transpose().context(FAILED)?;
                self.has_ended = true;
            }
        }
        Ok(Some(std::mem::take(&mut *self.output.0.lock())))
    }
}

#[derive(Clone, Default)]
pub struct Identities(Vec<Arc<dyn age::Identity + Send + Sync>>);

/// The cause of an error that says nothing against the data.
#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("it is encrypted: give the key as identitySecret, --identity-secret or --identity, whichever applies")]
    Missing,
    #[error("it is encrypted to other recipients than those of the given keys")]
    Wrong,
}

impl Identities {
    /// From files as `age-keygen` writes them, by name. Errors quote nothing from them.
    pub fn parse(files: &SecretData) -> Result<Self> {
        let mut identities = Vec::new();
        for (name, bytes) in files {
            let text = stanchion_input::to_text(name, bytes).map_err(Error::from_cause)?;
            for line in text.lines().map(str::trim).filter(|line| line.starts_with(SECRET_PREFIX)) {
                identities.push(identity(line).context(format_args!("{name} has a key that is damaged or cut short"))?);
            }
        }
        if identities.is_empty() && !files.is_empty() {
            let names: Vec<_> = files.keys().map(String::as_str).collect();
            fail!("no line of {} begins with {SECRET_PREFIX}: give a file as age-keygen writes it", names.join(" or "));
        }
        Ok(Self(identities))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Passes on as it is what does not begin as an encrypted file.
    pub fn decrypt<'a>(&self, mut input: impl Read + Send + 'a) -> Result<Box<dyn Read + Send + 'a>> {
        let mut start = Vec::new();
        input.by_ref().take(AGE_MAGIC.len() as u64).read_to_end(&mut start).context("cannot read it")?;
        let is_encrypted = start == AGE_MAGIC;
        let input = std::io::Cursor::new(start).chain(input);
        if !is_encrypted {
            return Ok(Box::new(input));
        }
        let keys = self.0.iter().map(|key| &**key as _);
        match age::Decryptor::new(input).and_then(|file| file.decrypt(keys)) {
            Ok(plain) => Ok(Box::new(plain)),
            Err(_) if self.0.is_empty() => Err(Error::from_cause(KeyError::Missing)),
            Err(age::DecryptError::NoMatchingKeys) => Err(Error::from_cause(KeyError::Wrong)),
            Err(error) => Err(error).context("its encryption is damaged"),
        }
    }
}
