//! Where notices are sent: kured's `--notify-url`.

use std::fmt;

use reqwest::Url;

const SLACK_HOOKS: &str = "hooks.slack.com";

#[derive(Clone, PartialEq, Eq)]
pub struct Webhook {
    pub url: Url,
    /// Without this, it gets our own JSON.
    pub slack: Option<Slack>,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Slack {
    pub channel: Option<String>,
    pub username: Option<String>,
    /// For Slack's API. An incoming webhook needs none.
    pub token: Option<String>,
}

/// The URL is a credential, so no message quotes it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidWebhook {
    #[error("it is not a URL: write https://HOST/PATH, or slack://TOKEN-A/TOKEN-B/TOKEN-C")]
    Malformed,
    #[error(
        "the service {0:.20} is not supported: use slack://, generic:// or an https:// URL that takes JSON, or route the \
         alerts of deploy/monitoring through Alertmanager"
    )]
    Service(String),
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Webhook")
    }
}

impl Webhook {
    /// A plain URL, or shoutrrr's form of one for the services `slack` and `generic`.
    pub fn parse(text: &str) -> Result<Self, InvalidWebhook> {
        let text = text.trim().trim_matches(['"', '\'']);
        let (scheme, rest) = text.split_once("://").ok_or(InvalidWebhook::Malformed)?;
        let parse = |text: &str| Url::parse(text).map_err(|_| InvalidWebhook::Malformed);
        let url = match scheme.trim_start_matches("generic+") {
            "slack" => return slack(&parse(text)?).ok_or(InvalidWebhook::Malformed),
            scheme @ ("http" | "https") => parse(&format!("{scheme}://{rest}"))?,
            "generic" => {
                let is_plain = ["disabletls=yes", "disabletls=true"].iter().any(|it| rest.to_lowercase().contains(it));
                parse(&format!("{}://{rest}", if is_plain { "http" } else { "https" }))?
            }
            other => return Err(InvalidWebhook::Service(other.to_owned())),
        };
        Ok(Self { slack: (url.host_str() == Some(SLACK_HOOKS)).then(Slack::default), url })
    }
}

fn slack(url: &Url) -> Option<Webhook> {
    let (host, user) = (url.host_str()?, url.username());
    let bot =
        url.query_pairs().find(|(name, _)| name == "botname" || name == "username").map(|(_, name)| name.into_owned());
    let hook = |tokens: &str| {
        Url::parse(&format!("https://{SLACK_HOOKS}/services/{tokens}")).ok().filter(|_| tokens.split('/').count() == 3)
    };
    let (url, slack) = match url.password() {
        Some(tokens) if user == "hook" => {
            (hook(&tokens.replace('-', "/"))?, Slack { username: bot, ..Slack::default() })
        }
        Some(token) => (
            Url::parse("https://slack.com/api/chat.postMessage").ok()?,
            Slack { channel: Some(host.to_owned()), username: bot, token: Some(format!("{user}-{token}")) },
        ),
        None => {
            let username = bot.or(stanchion_input::given(Some(user)));
            (hook(&format!("{host}{}", url.path().trim_end_matches('/')))?, Slack { username, ..Slack::default() })
        }
    };
    Some(Webhook { url, slack: Some(slack) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_leads_to_its_address() {
        let hook = "https://hooks.slack.com/services/TA/Bb/c";
        for (text, url, is_slack) in [
            ("slack://TA/Bb/c", hook, true),
            ("slack://bot@TA/Bb/c/", hook, true),
            ("slack://hook:TA-Bb-c@webhook", hook, true),
            (hook, hook, true),
            ("slack://xoxb:1-2-3@C01", "https://slack.com/api/chat.postMessage", true),
            ("generic://example.com/a", "https://example.com/a", false),
            ("generic+http://example.com/a", "http://example.com/a", false),
            ("\"http://example.com/a\"\n", "http://example.com/a", false),
        ] {
            let webhook = Webhook::parse(text).unwrap();
            assert_eq!((webhook.url.as_str(), webhook.slack.is_some()), (url, is_slack), "{text}");
        }
        assert_eq!(Webhook::parse("slack://TA/hunter2"), Err(InvalidWebhook::Malformed));
        assert_eq!(Webhook::parse("telegram://hunter2@telegram"), Err(InvalidWebhook::Service("telegram".into())));
    }
}
