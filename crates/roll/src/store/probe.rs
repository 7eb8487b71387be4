//! Finds out whether a state store enforces conditional writes. Some refuse them, and some ignore the condition.

use crate::kops::{ClusterFolder, Error, Version};

/// Always the same name, so that the next roll removes what a killed one left. Two rolls that probe at once may
/// wrongly get `false`, which costs nothing: they still lock the same file.
const FILE: &str = "backups/stanchion/probe";

pub async fn has_conditional_writes(folder: &ClusterFolder) -> Result<bool, Error> {
    if !folder.may_lack_conditional_writes() {
        return Ok(true);
    }
    // What fails here fails for another cause, such as a missing permission.
    let stale = folder.overwrite(FILE, content()).await?;
    let current = folder.overwrite(FILE, content()).await?;
    let verdict = match enforces_conditions(folder, &stale, &current).await {
        Err(error) if !error.is_transient() => Ok(false),
        verdict => verdict,
    };
    if let Some(file) = folder.read(FILE).await? {
        is_refused(folder.delete(FILE, &file.version).await)?;
    }
    verdict
}

async fn enforces_conditions(folder: &ClusterFolder, stale: &Version, current: &Version) -> Result<bool, Error> {
    Ok(is_refused(folder.create(FILE, content()).await)?
        && is_refused(folder.replace(FILE, content(), stale).await)?
        && !is_refused(folder.replace(FILE, content(), current).await)?)
}

fn is_refused<T>(write: Result<T, Error>) -> Result<bool, Error> {
    match write {
        Err(Error::Conflict(_)) => Ok(true),
        write => write.map(|_| false),
    }
}

/// A version may be a hash of the content.
fn content() -> Vec<u8> {
    fastrand::u64(..).to_string().into_bytes()
}
