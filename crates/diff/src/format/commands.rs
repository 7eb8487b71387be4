//! Passwords among the arguments of commands.

use super::secrets::{HIDDEN, is_secret_name};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Argument {
    /// In the same word as the flag.
    Attached,
    /// That, or the word after the flag.
    Next,
    /// The same, after the colon of `user:password`.
    AfterColon,
    /// The second word after it, since a user's name comes first.
    AfterUser,
}

/// How the names of programs start, and the flags or subcommands with which they take a password.
const PROGRAMS: [(&[&str], &[&str], Argument); 13] = [
    (&["mysql", "mariadb", "7z"], &["-p"], Argument::Attached),
    (&["sshpass", "login", "mongo", "useradd", "usermod"], &["-p"], Argument::Next),
    (&["redis-cli", "valkey-cli"], &["-a"], Argument::Next),
    (&["ldap"], &["-w"], Argument::Next),
    (&["sqlcmd", "zip", "unzip", "mosquitto_", "ipmitool"], &["-P"], Argument::Next),
    (&["openssl"], &["-passin", "-passout", "-pass", "-k"], Argument::Next),
    (&["keytool"], &["-storepass", "-keypass", "-srcstorepass", "-deststorepass"], Argument::Next),
    (&["curl", "etcdctl"], &["--user", "--proxy-user", "-u", "-U"], Argument::AfterColon),
    (&["http"], &["--auth", "-a"], Argument::AfterColon),
    (&["rabbitmqctl"], &["add_user", "change_password"], Argument::AfterUser),
    (&["net"], &["user"], Argument::AfterUser),
    (&["ConvertTo-SecureString"], &["-String"], Argument::Next),
    (&["htpasswd"], &[], Argument::Next),
];
/// These read a password from what is piped to them.
const READERS: [&str; 3] = ["chpasswd", "--stdin", "--password-stdin"];

/// The programs that the words so far have named, as a bit for each row of the table.
#[derive(Default)]
pub struct Command(u16);

impl Command {
    /// The index of each word that holds a password, and where in the word it starts.
    pub fn passwords(&mut self, words: &[&str]) -> Vec<(usize, usize)> {
        let mut found = Vec::new();
        let is_read_from_pipe = words.iter().any(|word| READERS.contains(&unquoted(word)));
        let mut is_echoed = false;
        for (index, word) in words.iter().enumerate() {
            let bare = unquoted(word);
            let next = words.get(index + 1).copied().unwrap_or_default();
            if matches!(bare, "|" | "||" | "&&" | ";") {
                (self.0, is_echoed) = (0, false);
                continue;
            }
            found.extend((is_echoed && is_read_from_pipe).then_some((index, 0)));
            is_echoed |= matches!(bare, "echo" | "printf" | "<<<");
            let previous = index.checked_sub(1).and_then(|index| words.get(index)).copied().unwrap_or_default();
            found.extend(precedes_password(previous, bare, next).then_some((index + 1, 0)));
            let program = bare.rsplit(['/', '(', '`']).next().unwrap_or_default();
            for (row, (programs, flags, argument)) in PROGRAMS.iter().enumerate() {
                if self.0 >> row & 1 == 1 {
                    found.extend(flags.iter().find_map(|flag| argument.after(flag, words, index)));
                } else if programs.iter().any(|name| program.starts_with(name) && !program.contains([':', '='])) {
                    self.0 |= 1 << row;
                }
            }
            if program == "htpasswd" && next.starts_with('-') && next.contains('b') {
                let rest = words.iter().skip(index).take_while(|word| !word.starts_with(['|', '&', ';', '>']));
                found.push((index + rest.count().saturating_sub(1), 0));
            }
        }
        let is_literal =
            |text: &str| !unquoted(text).is_empty() && !unquoted(text).starts_with('$') && !text.starts_with("--");
        found.retain(|(index, start)| words.get(*index).and_then(|word| word.get(*start..)).is_some_and(is_literal));
        found
    }

    /// A line that ends with a backslash goes on in the next.
    pub fn without_passwords(&mut self, line: &str) -> String {
        let words = words(line);
        let found = self.passwords(&words.iter().map(|(_, word)| *word).collect::<Vec<_>>());
        if !line.trim_end().ends_with('\\') {
            self.0 = 0;
        }
        let (mut shown, mut copied) = (String::new(), 0);
        for (index, (position, word)) in words.iter().enumerate().filter(|_| !found.is_empty()) {
            if let Some(start) = found.iter().filter(|it| it.0 == index).map(|it| it.1).min() {
                shown.extend([line.get(copied..position + start).unwrap_or_default(), HIDDEN]);
                copied = position + word.len();
            }
        }
        shown + line.get(copied..).unwrap_or_default()
    }
}

impl Argument {
    fn after(self, flag: &str, words: &[&str], index: usize) -> Option<(usize, usize)> {
        let word = words.get(index)?;
        let rest = word.strip_prefix(flag)?;
        let is_attached = !rest.is_empty() && (flag.len() == 2 || rest.starts_with('='));
        let (index, start) = match self {
            Self::AfterUser if rest.is_empty() => (index + 2, 0),
            Self::Attached | Self::Next | Self::AfterColon if is_attached => (index, flag.len()),
            Self::Next | Self::AfterColon if rest.is_empty() => (index + 1, 0),
            _ => return None,
        };
        let colon = || words.get(index)?.find(':').map(|colon| colon + 1);
        Some((index, if self == Self::AfterColon { colon()? } else { start }))
    }
}

/// As in `--password x`, `set aws_secret_access_key x`, `IDENTIFIED BY 'x'` and `PASSWORD 'x'`.
fn precedes_password(previous: &str, word: &str, next: &str) -> bool {
    let is_quoted = next.trim_start_matches('\\').starts_with(['\'', '"']);
    let is_flag = word.starts_with('-') && !word.contains('=');
    let is_path = ["/etc/", "/var/", "/run/"].iter().any(|start| next.starts_with(start));
    ((is_flag || previous == "set") && is_secret_name(word) && !is_path)
        || (is_quoted
            && (word.eq_ignore_ascii_case("password") || word == "BY" || previous.eq_ignore_ascii_case("identified")))
        || (matches!(word, "requirepass" | "masterauth" | "ConvertTo-SecureString") && !next.starts_with('-'))
}

fn unquoted(word: &str) -> &str {
    word.trim_matches(['"', '\'', '\\'])
}

/// Each with its position. A short quoted value with spaces stays one word, and a quoted command is taken apart.
fn words(line: &str) -> Vec<(usize, &str)> {
    const MOST_WORDS_IN_VALUE: usize = 3;
    let pieces = line.split([' ', '\t']).scan(0, |next, piece| {
        let position = *next;
        *next += piece.len() + 1;
        Some((position, piece))
    });
    let pieces: Vec<(usize, &str)> = pieces.filter(|(_, piece)| !piece.is_empty()).collect();
    let (mut words, mut rest) = (Vec::new(), &*pieces);
    while let Some((&(start, first), after)) = rest.split_first() {
        let open = ['\'', '"'].into_iter().find(|quote| first.matches(*quote).count() % 2 == 1);
        let is_command = |(_, piece): &(usize, &str)| piece.starts_with('-');
        let closing = open.and_then(|quote| {
            after
                .iter()
                .take(MOST_WORDS_IN_VALUE - 1)
                .take_while(|it| !is_command(it))
                .position(|(_, it)| it.contains(quote))
        });
        let end = closing.and_then(|index| after.get(index)).map_or(start + first.len(), |(at, last)| at + last.len());
        words.push((start, line.get(start..end).unwrap_or_default()));
        rest = after.get(closing.map_or(0, |index| index + 1)..).unwrap_or_default();
    }
    words
}
