//! Every command line in the manual is one that the program takes. Those that need no more than the lab are also run,
//! through `stanchion_lab::manual`.

use std::fs;
use std::path::Path;

use clap::Parser;
use clap::error::ErrorKind;

use crate::Cli;

/// Up to what belongs to the shell. Text in single quotes is one word.
fn words(line: &str) -> Vec<&str> {
    let pieces = line.split('\'').enumerate();
    let words = pieces.flat_map(|(index, it)| if index % 2 == 1 { vec![it] } else { it.split_whitespace().collect() });
    words.take_while(|word| !["#", "|", "||", "&", ">"].contains(word)).collect()
}

#[test]
fn the_manuals_command_lines_parse() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut parsed = 0;
    for page in pages.chain([root.join("README.md")]).filter(|page| page.extension().is_some_and(|it| it == "md")) {
        let text = fs::read_to_string(&page).unwrap();
        let lines = text.lines().map(|line| line.trim_start_matches([' ', '$']));
        for line in lines.filter(|line| line.starts_with("stanchion ")) {
            let error = Cli::try_parse_from(words(line)).err();
            let error = error.filter(|error| error.kind() != ErrorKind::ValueValidation || !line.contains('$'));
            assert!(error.is_none(), "{}: {line}\n{}", page.display(), error.unwrap());
            parsed += 1;
        }
    }
    assert!(parsed > 40, "only {parsed} command lines were found");
}
