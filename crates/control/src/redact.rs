//! Libraries and servers quote what they could not use, and that may be a credential. These are the cases that we know.

/// The PEM parser prints the line that it failed on as bytes. Where a line break was lost, that has the key in it.
const PEM_QUOTATIONS: [&str; 2] = ["missing section end marker: [", "illegal section start: ["];

pub fn without_quotations(mut text: String) -> String {
    for start in PEM_QUOTATIONS {
        text = replace_between(&text, start, "]", "the PEM text is damaged, or has lost its line breaks");
    }
    // After its message, a refusal of S3 may repeat the session token or the whole request.
    replace_between(&text, "</Message>", "</Error>", "</Message></Error>")
}

fn replace_between(text: &str, start: &str, end: &str, replacement: &str) -> String {
    let mut pieces = text.split(start);
    let first = pieces.next();
    let rest = pieces.map(|piece| piece.split_once(end).map_or("", |(_, after)| after));
    first.into_iter().chain(rest).collect::<Vec<_>>().join(replacement)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quotation_goes_even_if_it_is_cut_short_and_the_rest_stays() {
        let refusal = "400: <Error><Code>A</Code><Message>B</Message><Token-0>hunter2</Token-0></Error>, twice";
        let kept = "400: <Error><Code>A</Code><Message>B</Message></Error>";
        assert_eq!(without_quotations(refusal.into()), format!("{kept}, twice"));
        assert_eq!(without_quotations(refusal.replace("</Error>", "")), kept);
        assert_eq!(without_quotations("connection refused".into()), "connection refused");
    }
}
