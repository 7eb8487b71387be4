//! Lists that the API server returns a page at a time.

use std::fmt::Debug;
use std::time::Duration;

use kube::api::{Api, ListParams};
use serde::de::DeserializeOwned;

use crate::write::{RequestError, with_timeout};

/// No real list is this long, so a server that goes on is broken.
const MOST_PAGES: usize = 100_000;

/// Follows a list's continue tokens to its end.
pub struct Pager {
    params: ListParams,
    pages: usize,
}

impl Pager {
    /// `params` should have a limit, or the server returns everything in one page.
    pub fn new(params: ListParams) -> Self {
        Self { params, pages: 0 }
    }

    /// The parameters of the next request.
    pub fn params(&self) -> &ListParams {
        &self.params
    }

    /// Takes the continue token of the page that was just read, and returns whether another page follows.
    /// A list that never ends is an error, so that a part of it is not taken for the whole.
    pub fn advance(&mut self, continue_token: Option<String>) -> Result<bool, RequestError> {
        let Some(token) = continue_token.filter(|token| !token.is_empty()) else { return Ok(false) };
        self.pages += 1;
        if self.pages >= MOST_PAGES || self.params.continue_token.as_ref() == Some(&token) {
            return Err(RequestError::Failed(format!("the list did not end after {} pages", self.pages)));
        }
        self.params.continue_token = Some(token);
        Ok(true)
    }
}

/// Passes each object to `visit`, with one page in memory at a time. `timeout` applies to each page.
pub async fn for_each<K: Clone + DeserializeOwned + Debug>(
    api: &Api<K>,
    params: ListParams,
    timeout: Duration,
    mut visit: impl FnMut(K),
) -> Result<(), RequestError> {
    let mut pager = Pager::new(params);
    loop {
        let page = with_timeout(timeout, api.list(pager.params())).await?;
        page.items.into_iter().for_each(&mut visit);
        if !pager.advance(page.metadata.continue_)? {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_ends_without_a_token_and_fails_on_a_repeated_one() {
        let mut pager = Pager::new(ListParams::default());
        assert_eq!(pager.advance(Some("a".into())), Ok(true));
        assert_eq!(pager.params().continue_token.as_deref(), Some("a"));
        assert_eq!(pager.advance(Some(String::new())), Ok(false));
        assert_eq!(pager.advance(None), Ok(false));
        assert!(pager.advance(Some("a".into())).is_err());
    }
}
