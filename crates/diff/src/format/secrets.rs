//! Recognises secrets by name and by shape, and hides what is in doubt. The report still shows that the line changed.

use aho_corasick::{AhoCorasick, BuildError, MatchKind};
use rustc_hash::FxHashSet;

use super::commands::Command;
use super::invisible;
use crate::value::Text;

pub const HIDDEN: &str = "(hidden)";
/// From Unicode's private use area. Two of them enclose what stands for a `NoEcho` value.
pub const MARK: char = '\u{e000}';

/// A shorter secret, hidden wherever it occurs, would hide parts of ordinary words too.
const SHORTEST_SCRUBBED: usize = 6;

const SECRET_ENDINGS: [&str; 24] = [
    "accesskey",
    "apikey",
    "apikeyvalue",
    "authkey",
    "authorization",
    "credential",
    "credentials",
    "encryptionkey",
    "keydata",
    "licensekey",
    "passphrase",
    "passwd",
    "password",
    "privatekey",
    "pwd",
    "secret",
    "secretkey",
    "secretkeybase",
    "secretstring",
    "secretvalue",
    "sharedkey",
    "signingkey",
    "token",
    "tokenvalue",
];
/// In a name such as `PASSWORD_PROD`, these say that it is a secret, unless one of the next says what else it is.
const SECRET_WORDS: [&str; 8] = ["apikey", "credentials", "passphrase", "passwd", "password", "pwd", "secret", "token"];
const ABOUT_SECRETS: &str = "age arn arns auth authentication bucket count days dir enable enabled endpoint expiration expiry \
                             file header host id ids length lifetime manager max min mode name names parameter path \
                             policy prefix provider ref region required reset reuse rotation source stdin store table \
                             timeout ttl type uri url validity version";
const TOKEN_PREFIXES: [&str; 10] =
    ["AKIA", "ASIA", "ghp_", "gho_", "ghs_", "github_pat_", "glpat-", "xoxb-", "xoxp-", "eyJ"];

#[derive(Default)]
pub struct Redactor<'a> {
    /// The lines of the values that are known to be secrets. The short ones are hidden only as whole words.
    long: Option<AhoCorasick>,
    short: FxHashSet<&'a str>,
}

/// What the lines so far say about the next.
#[derive(Clone, Copy)]
enum Within {
    Nothing,
    PrivateKey,
    /// The value of a secret YAML key that is indented by this much.
    Block(usize),
    /// The line was `name:` and a secret's name, so a `value:` is that secret.
    NamedSecret,
}

impl<'a> Redactor<'a> {
    pub fn new(secrets: impl Iterator<Item = &'a Text>) -> Result<Self, BuildError> {
        let lines = secrets.flat_map(|secret| secret.lines()).map(str::trim);
        let (long, mut short): (FxHashSet<&str>, FxHashSet<&str>) = lines.partition(|it| it.len() >= SHORTEST_SCRUBBED);
        short.retain(|line| line.contains(char::is_alphanumeric) && !matches!(*line, "true" | "false"));
        let searcher =
            (!long.is_empty()).then(|| AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(long));
        Ok(Self { long: searcher.transpose()?, short })
    }

    /// One for each line of `text`.
    pub fn lines(&self, text: &str) -> Vec<String> {
        let (mut within, mut command) = (Within::Nothing, Command::default());
        let redact = |line: &str| {
            let line = line.strip_suffix('\n').unwrap_or(line);
            let indent = line.len() - line.trim_start().len();
            let opens_key = line.contains("-----BEGIN") && line.contains("PRIVATE KEY");
            if opens_key || matches!(within, Within::PrivateKey) {
                within = if line.contains("-----END") { Within::Nothing } else { Within::PrivateKey };
            } else if matches!(within, Within::NamedSecret) && line.trim_start().starts_with("value:") {
                within = Within::Block(indent);
                return format!("{}value: {HIDDEN}", line.get(..indent).unwrap_or_default());
            } else if !matches!(within, Within::Block(outer) if indent > outer || indent == line.len()) {
                let key = line.trim_end_matches(['|', '>', '-', '+', ' ']).strip_suffix(':');
                within = match line.trim_start_matches([' ', '-']).strip_prefix("name:") {
                    Some(name) if is_secret_name(name) => Within::NamedSecret,
                    _ if key.is_some_and(is_secret_name) => Within::Block(indent),
                    _ => Within::Nothing,
                };
                return self.line(line, &mut command);
            }
            format!("{}{HIDDEN}", line.get(..indent).unwrap_or_default())
        };
        text.split_inclusive('\n').map(redact).collect()
    }

    fn line(&self, line: &str, command: &mut Command) -> String {
        let unmarked: String =
            line.split(MARK).enumerate().map(|(index, part)| if index % 2 == 0 { part } else { HIDDEN }).collect();
        let scrubbed = command.without_passwords(&self.without_literals(unmarked));
        invisible::escaped(without_tokens(&without_assignments(&without_webhooks(scrubbed))))
    }

    fn without_literals(&self, mut line: String) -> String {
        if let Some(searcher) = &self.long {
            let mut scrubbed = String::new();
            searcher.replace_all_with(&line, &mut scrubbed, |_, _, scrubbed| {
                scrubbed.push_str(HIDDEN);
                true
            });
            line = scrubbed;
        }
        if self.short.is_empty() {
            return line;
        } else if self.short.contains(line.trim()) {
            return HIDDEN.to_owned();
        }
        let is_separator = |c: char| c.is_whitespace() || matches!(c, '=' | ':' | '@' | '"' | '\'' | ',' | ';');
        let pieces = line.split_inclusive(is_separator).flat_map(|piece| {
            let word = piece.trim_end_matches(is_separator);
            [if self.short.contains(word) { HIDDEN } else { word }, piece.get(word.len()..).unwrap_or_default()]
        });
        pieces.collect()
    }
}

/// Also for a name such as `SSH_KEY`, which may just as well be a harmless one such as `PARTITION_KEY`.
pub fn is_secret_name(name: &str) -> bool {
    let trimmed = name.trim_end_matches(|c: char| !c.is_ascii_alphabetic());
    surely_names_secret(name)
        || trimmed.rsplit_once(['_', '-']).is_some_and(|(_, last)| last.eq_ignore_ascii_case("key"))
}

pub fn surely_names_secret(name: &str) -> bool {
    let mut ending = [0; 16];
    let letters = name.bytes().rev().filter(u8::is_ascii_alphabetic);
    ending.iter_mut().rev().zip(letters).for_each(|(slot, letter)| *slot = letter.to_ascii_lowercase());
    let ends_with = |word: &str| word.as_bytes().last() == ending.last() && ending.ends_with(word.as_bytes());
    if SECRET_ENDINGS.into_iter().any(ends_with) {
        return !ends_with("servicetoken");
    }
    if name.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        // AWS's own names have many other words after Secret and Token.
        return name.len() > 8
            && name.split_once("assword").is_some_and(|(_, rest)| !is_about_secret(camel_words(rest)));
    }
    let mut words =
        name.split(['_', '-', '/', '.']).map(|word| word.trim_end_matches(|c: char| !c.is_ascii_alphabetic()));
    let is_short_form =
        words.clone().rfind(|word| !word.is_empty()).is_some_and(|last| last.eq_ignore_ascii_case("pass"));
    let has_secret_word = words.any(|word| SECRET_WORDS.iter().any(|secret| secret.eq_ignore_ascii_case(word)));
    is_short_form || (has_secret_word && !name.contains([' ', ':']) && !is_about_secret(words))
}

fn is_about_secret<'a>(mut words: impl Iterator<Item = &'a str>) -> bool {
    words.any(|word| ABOUT_SECRETS.split_ascii_whitespace().any(|about| about.eq_ignore_ascii_case(word)))
}

fn camel_words(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let length = rest.get(1..)?.find(char::is_uppercase).map_or(rest.len(), |index| index + 1);
        let (word, after) = rest.split_at_checked(length)?;
        rest = after;
        Some(word)
    })
}

pub fn is_secret_file(path: &str) -> bool {
    const WORDS: [&str; 17] = [
        "credential",
        "credentials",
        "dockercfg",
        "enc",
        "ecdsa",
        "ed25519",
        "htpasswd",
        "key",
        "netrc",
        "p12",
        "passwd",
        "password",
        "rsa",
        "secret",
        "secrets",
        "token",
        "tokens",
    ];
    let path = path.to_ascii_lowercase();
    path.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| WORDS.contains(&word))
        || path.ends_with(".docker/config.json")
}

/// A Kubernetes Secret holds its values under any names at all.
pub fn is_secret_document(text: &str) -> bool {
    text.contains("Secret") && text.lines().any(|line| matches!(line.trim(), "kind: Secret" | "\"kind\": \"Secret\","))
}

/// Hides the value in `PASSWORD=x`, `"token": "x"`, `--token x`, `Bearer x` and `https://user:x@host`.
fn without_assignments(line: &str) -> String {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    let (mut shown, mut rest) = (String::with_capacity(line.len()), line);
    while let Some(start) = rest.find(is_in_name) {
        let (before, from_name) = rest.split_at(start);
        let (name, after) = from_name.split_at(from_name.find(|c| !is_in_name(c)).unwrap_or(from_name.len()));
        shown.extend([before, name]);
        rest = after;
        if let Some((separator, length)) = secret_after(name, after) {
            shown.extend([after.get(..separator).unwrap_or_default(), HIDDEN]);
            rest = after.get(separator + length..).unwrap_or_default();
        }
    }
    shown + rest
}

/// Where in `after` a secret starts, and how long it is.
fn secret_after(name: &str, after: &str) -> Option<(usize, usize)> {
    if let Some(address) = after.strip_prefix("://") {
        // People leave a slash in a password unescaped. After a port's colon, though, a slash starts the path.
        let url = address.split([' ', '"', '\'']).next()?;
        let authority = url.split('/').next()?;
        let has_password =
            authority.split_once(':').is_some_and(|(_, it)| !it.starts_with('$') && it.parse::<u16>().is_err());
        let (user, _) = authority.rsplit_once('@').or(url.rsplit_once('@').filter(|_| has_password))?;
        return Some(("://".len(), user.len()));
    }
    let is_word_before_value = name.starts_with("--") || name == "Bearer";
    if !(is_word_before_value || after.trim_start_matches(['"', '\'', '\\', ' ']).starts_with([':', '=']))
        || !(name == "Bearer" || is_secret_name(name))
    {
        return None;
    }
    let unquoted = after.trim_start_matches(['"', '\'', '\\', ' ']);
    let (value, to_line_end) = match (unquoted.strip_prefix('='), unquoted.strip_prefix(':')) {
        (Some(value), _) => (value.trim_start(), false),
        // In an ARN, the colon after "secret" is followed by its name.
        (_, Some(value)) if value.starts_with([' ', '\t', '"', '\\']) => (value.trim_start(), true),
        (_, Some(_)) => return None,
        _ => (after.strip_prefix(' ')?.trim_start(), false),
    };
    let content = value.trim_start_matches(['"', '\'']);
    let is_pointer = ["/etc/", "/var/", "/run/", "${", "$(", "{{resolve:", "--", HIDDEN]
        .iter()
        .any(|start| content.starts_with(start));
    if is_pointer || matches!(content.trim_end(), "" | "|" | "|-" | ">" | ">-" | "true" | "false") {
        return None;
    }
    let closing = value
        .chars()
        .next()
        .filter(|_| content.len() < value.len())
        .map(|quote| value.rfind(quote).filter(|at| *at > 0));
    let length = match closing {
        _ if to_line_end || value.starts_with('\\') => None,
        Some(None) => None,
        Some(Some(at)) => value.get(at..).and_then(|rest| rest.find(' ')).map(|length| at + length),
        None => value.find(' '),
    };
    Some((after.len() - value.len(), length.unwrap_or(value.len())))
}

/// The path of a chat webhook is all that it takes to post there.
fn without_webhooks(line: String) -> String {
    const STARTS: [&str; 3] = ["hooks.slack.com/services/", "discord.com/api/webhooks/", ".webhook.office.com/"];
    let found =
        STARTS.iter().filter(|_| line.contains("hook")).find_map(|start| Some((start, line.split_once(start)?)));
    match found {
        Some((start, (before, path))) => {
            format!(
                "{before}{start}{HIDDEN}{}",
                path.trim_start_matches(|c: char| !c.is_whitespace() && !matches!(c, '"' | '\''))
            )
        }
        None => line,
    }
}

fn without_tokens(line: &str) -> String {
    let is_in_token = |c: char| c.is_ascii_alphanumeric() || matches!(c, '+' | '/' | '_' | '-' | '.');
    let (mut previous, mut is_in_import) = ("", false);
    let pieces = line.split_inclusive(|c| !is_in_token(c)).flat_map(|piece| {
        let word = piece.trim_end_matches(|c| !is_in_token(c));
        // The CDK's logical IDs and export names end in a hash.
        let is_name = is_in_import || (previous == "{" && piece.ends_with('}'));
        is_in_import = piece == "ImportValue(" || (is_in_import && !piece.ends_with([')', ' ']));
        previous = if previous.ends_with('$') || piece != "{" { piece } else { "" };
        [if !is_name && looks_like_token(word) { HIDDEN } else { word }, piece.get(word.len()..).unwrap_or_default()]
    });
    pieces.collect()
}

fn looks_like_token(word: &str) -> bool {
    if word.len() < 20 {
        return false;
    }
    let is_lower_or_digit = |part: &str| part.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
    let is_bootstrap_token = word.split_once('.').is_some_and(|(id, secret)| {
        id.len() == 6 && secret.len() == 16 && is_lower_or_digit(id) && is_lower_or_digit(secret)
    });
    is_bootstrap_token
        || TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
        || word.starts_with("H4sI")
        || word.split('.').any(looks_random)
}

/// Base64 switches between capitals, small letters and digits at most characters; names do at about a third.
fn looks_random(word: &str) -> bool {
    let class = |byte: &u8| (byte.is_ascii_uppercase(), byte.is_ascii_lowercase());
    let bytes = word.as_bytes();
    let switches = bytes.iter().zip(bytes.iter().skip(1)).filter(|(a, b)| class(a) != class(b)).count();
    let capitals = bytes.iter().filter(|byte| byte.is_ascii_uppercase()).count();
    bytes.len() >= 32
        && capitals * 5 >= bytes.len()
        && bytes.iter().any(u8::is_ascii_lowercase)
        && switches * 100 >= bytes.len() * 45
}
