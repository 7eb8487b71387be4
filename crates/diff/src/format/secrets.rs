//! Recognises secrets by name and by shape, and hides what is in doubt. The report still shows that the line changed.

use crate::value::Text;

pub const HIDDEN: &str = "(hidden)";
/// From Unicode's private use area. Two of them enclose what stands for a `NoEcho` value.
pub const MARK: char = '\u{e000}';

/// A shorter `NoEcho` value, hidden wherever it occurs, would hide ordinary words too.
const SHORTEST_SCRUBBED: usize = 6;

const SECRET_ENDINGS: [&str; 20] = [
    "accesskey",
    "apikey",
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
    "secretstring",
    "sharedkey",
    "signingkey",
    "token",
];
const TOKEN_PREFIXES: [&str; 10] =
    ["AKIA", "ASIA", "ghp_", "gho_", "ghs_", "github_pat_", "glpat-", "xoxb-", "xoxp-", "eyJ"];

pub struct Redactor<'a> {
    /// The values of `NoEcho` parameters, line by line, longest first.
    literals: Vec<&'a str>,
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
    pub fn new(secrets: impl Iterator<Item = &'a Text>) -> Self {
        let mut literals: Vec<&str> =
            secrets.flat_map(|secret| secret.lines()).filter(|line| line.len() >= SHORTEST_SCRUBBED).collect();
        literals.sort_by_key(|literal| std::cmp::Reverse(literal.len()));
        Self { literals }
    }

    /// One for each line of `text`.
    pub fn lines(&self, text: &str) -> Vec<String> {
        let mut within = Within::Nothing;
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
                return self.line(line);
            }
            format!("{}{HIDDEN}", line.get(..indent).unwrap_or_default())
        };
        text.split_inclusive('\n').map(redact).collect()
    }

    fn line(&self, line: &str) -> String {
        let unmarked: String =
            line.split(MARK).enumerate().map(|(index, part)| if index % 2 == 0 { part } else { HIDDEN }).collect();
        let scrubbed = self.literals.iter().fold(unmarked, |line, literal| line.replace(literal, HIDDEN));
        without_tokens(&without_assignments(&scrubbed))
    }
}

pub fn is_secret_name(name: &str) -> bool {
    let name = name.trim_end_matches(|c: char| !c.is_ascii_alphabetic()).as_bytes();
    let letters = || name.iter().rev().filter(|byte| byte.is_ascii_alphabetic()).map(u8::to_ascii_lowercase);
    let ends_with = |ending: &str| letters().take(ending.len()).eq(ending.bytes().rev());
    let is_separated = |length: usize| matches!(name.iter().rev().nth(length), Some(b'_' | b'-'));
    (SECRET_ENDINGS.into_iter().any(ends_with) && !ends_with("servicetoken"))
        || ["key", "pass"].into_iter().any(|ending| ends_with(ending) && is_separated(ending.len()))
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
        let (user, _) = address.split(['/', ' ']).next()?.rsplit_once('@')?;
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
    let is_quoted = content.len() < value.len() || value.starts_with('\\');
    let length = if to_line_end || is_quoted { None } else { value.find(' ') };
    Some((after.len() - value.len(), length.unwrap_or(value.len())))
}

fn without_tokens(line: &str) -> String {
    let is_in_token = |c: char| c.is_ascii_alphanumeric() || matches!(c, '+' | '/' | '_' | '-' | '.');
    let pieces = line.split_inclusive(|c| !is_in_token(c)).flat_map(|piece| {
        let word = piece.trim_end_matches(|c| !is_in_token(c));
        [if looks_like_token(word) { HIDDEN } else { word }, piece.get(word.len()..).unwrap_or_default()]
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
