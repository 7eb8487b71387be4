//! Makes visible the differences that a terminal would not show.

/// With escapes for the characters that look like nothing, or like an ordinary space.
pub fn escaped(line: String) -> String {
    let is_invisible = |c: char| {
        (c.is_whitespace() && !c.is_ascii())
            || matches!(c, '\u{ad}' | '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{2060}'..='\u{2064}' | '\u{feff}')
    };
    if line.is_ascii() { line } else { escape(&line, is_invisible) }
}

/// Changes two texts that would look the same, so that they do not.
pub fn tell_apart(old: &mut String, new: &mut String) {
    if old == new {
        return;
    }
    let is_lookalike =
        |c: char| matches!(c, '\u{370}'..='\u{4ff}' | '\u{2010}'..='\u{2027}' | '\u{2212}' | '\u{ff00}'..='\u{ff5e}');
    let differ_in_lookalikes = || {
        let mut pairs = old.chars().zip(new.chars());
        old.chars().count() == new.chars().count()
            && pairs.all(|(a, b)| a == b || (a.is_ascii() && is_lookalike(b)) || (b.is_ascii() && is_lookalike(a)))
    };
    let has_accent = |text: &str| text.contains(|c| matches!(c, '\u{300}'..='\u{36f}'));
    if old.split_ascii_whitespace().eq(new.split_ascii_whitespace()) {
        for text in [old, new] {
            let spaces = text.len() - text.trim_end_matches(' ').len();
            let ending = if spaces == 0 {
                String::new()
            } else {
                format!("  ({spaces} trailing space{})", if spaces == 1 { "" } else { "s" })
            };
            *text = text.trim_end_matches(' ').replace('\t', "\\t") + &ending;
        }
    } else if !(old.is_ascii() && new.is_ascii()) && (differ_in_lookalikes() || has_accent(old) != has_accent(new)) {
        for text in [old, new] {
            *text = escape(text, |c| !c.is_ascii());
        }
    }
}

fn escape(text: &str, is_chosen: impl Fn(char) -> bool) -> String {
    text.chars().map(|c| if is_chosen(c) { c.escape_unicode().to_string() } else { c.to_string() }).collect()
}
