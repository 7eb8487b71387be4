use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use proptest::prelude::*;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use stanchion_input::{Document, Error, MAX_BYTES, MAX_DEPTH, Parsed, parse, parse_tagged, read_file};

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Pool {
    name: String,
    min_size: u32,
    spot: bool,
    share: Option<f64>,
    zones: Vec<String>,
    labels: BTreeMap<String, String>,
    address: Option<Parsed<Ipv4Addr>>,
    tier: Option<Tier>,
    pools: Vec<Pool>,
}

#[derive(Debug, PartialEq, Deserialize)]
enum Tier {
    Gold,
    Custom { weight: u8 },
}

const CLEAN: &str = "name: café\nminSize: 3\nspot: true\nzones: [a, b]\n";

fn clean() -> Pool {
    Pool { name: "café".into(), min_size: 3, spot: true, zones: vec!["a".into(), "b".into()], ..Pool::default() }
}

fn read<T: DeserializeOwned>(bytes: impl AsRef<[u8]>) -> Result<Vec<T>, Error> {
    parse("pool.yaml", bytes.as_ref())?.iter().map(Document::decode).collect()
}

fn refusal(bytes: impl AsRef<[u8]>) -> String {
    read::<Pool>(bytes).unwrap_err().to_string()
}

#[test]
fn a_byte_order_mark_decides_the_encoding_and_any_line_ending_will_do() {
    let windows = CLEAN.replace('\n', "\r\n");
    for text in [CLEAN.to_owned(), format!("\u{feff}{windows}"), windows, CLEAN.replace('\n', "\r")] {
        let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
        assert_eq!(read::<Pool>(&text).unwrap(), [clean()], "{text:?}");
        for bytes in [little, big] {
            if text.starts_with('\u{feff}') {
                assert_eq!(read::<Pool>(&bytes).unwrap(), [clean()], "{bytes:?}");
                assert!(refusal(&bytes[..bytes.len() - 1]).contains("not UTF-8 or UTF-16 text"), "{bytes:?}");
            } else {
                assert!(refusal(&bytes).contains("UTF-16 without a byte order mark"), "{bytes:?}");
            }
        }
    }
}

#[test]
fn other_spellings_read_like_the_clean_one() {
    for text in [
        "---\n# nothing\n---\nname: café # why\nminSize: 3\nspot: true\nzones:\n- a\n- b\n...\n---\n",
        "---\n\u{feff}name: 'café'\nminSize: \"3\"\nspot: \"True\"\nzones: [a, b]",
        "Name: café\nMINSIZE: 3.0\nspot: yes\nzones: [a, ~, b]\nunknown: {a: 1}",
        "name: café\nminSize: 03\nspot: on\nzones: [a, b]\nlabels: {gone: null}\npools:\nshare: ~",
        "x: &x {name: café, minSize: 9}\ny: &y {name: no, spot: true}\nz: &z [a, b]\n<<: [*x, *y]\nminSize: 3\nzones: *z",
        "{\n\t\"name\":\t\"caf\\u00e9\",\n\t\"minSize\": 3, \"spot\": true, \"zones\": [\"a\", \"b\"]\n}",
        "kind: List\nitems:\n- {name: café, minSize: 3, spot: true, zones: [a, b]}\n---\nkind: List\nitems: null",
    ] {
        assert_eq!(read::<Pool>(text), Ok(vec![clean()]), "{text}");
    }
}

#[test]
fn json_objects_may_follow_one_another() {
    let text = "{\"minSize\": 1}\n{\"minSize\": 2}{\"minSize\":\n3}\n";
    assert_eq!(read::<Pool>(text).unwrap().iter().map(|pool| pool.min_size).collect::<Vec<_>>(), [1, 2, 3]);
    assert!(refusal(format!("{text}{{\n\"spot\": 7}}")).starts_with("pool.yaml:5: spot:"));
}

#[test]
fn text_keeps_its_spelling() {
    for text in ["1.10", "012345678901", "no", "6712345678901234567890123456", "1e3"] {
        assert_eq!(read::<Pool>(format!("name: {text}")).unwrap()[0].name, text);
    }
}

#[test]
fn untyped_values_follow_their_quotes() {
    let values = read::<Value>("[1, '1', -2.5, true, 'true', no, 012, null, 'null', !!str 5, 123456789012345678901]");
    let expected = json!([1, "1", -2.5, true, "true", "no", "012", null, "null", "5", "123456789012345678901"]);
    assert_eq!(values.unwrap(), [expected]);
}

#[test]
fn a_kubernetes_object_has_kubectls_meaning_in_typed_fields_too() {
    let pools = read::<Pool>("{kind: Pool, minSize: 010, share: 1_0, labels: {on: 0x10, 'no': 'yes'}}").unwrap();
    assert_eq!((pools[0].min_size, pools[0].share), (8, Some(10.0)));
    assert_eq!(json!(pools[0].labels), json!({"true": "16", "no": "yes"}));
    assert_eq!(
        refusal("kind: Pool\nlabels:\n  y: a\n  on: b"),
        "pool.yaml:4: labels.on: kubectl reads two keys here as \"true\": put them in quotes"
    );
}

#[test]
fn a_merge_overrides_earlier_keys_as_in_go_except_in_a_tagged_format() {
    let text = "{a: own, <<: {a: merged}}";
    assert_eq!(read::<Value>(text).unwrap(), [json!({"a": "merged"})]);
    assert_eq!(parse_tagged("", text, |_| None).unwrap()[0].field("a").unwrap().text(), Some("own"));
}

#[test]
fn enums_and_parsed_fields_decode() {
    let pools = read::<Pool>("{tier: gold, address: 192.0.2.1}\n---\n{tier: {custom: {weight: '2'}}, share: '0.5'}");
    let [first, second] = &pools.unwrap()[..] else { panic!("expected two documents") };
    assert_eq!((&first.tier, first.address), (&Some(Tier::Gold), Some(Parsed(Ipv4Addr::new(192, 0, 2, 1)))));
    assert_eq!((&second.tier, second.share), (&Some(Tier::Custom { weight: 2 }), Some(0.5)));
}

#[test]
fn errors_name_the_file_line_field_and_remedy() {
    for (text, expected) in [
        (
            "---\n---\npools:\n- {}\n- name: b\n  minSize: two",
            "6: pools[1].minSize: expected a whole number, such as 3",
        ),
        ("minSize: -1", "1: minSize: expected a whole number of at least 0"),
        ("minSize: 4294967296", "1: minSize: expected a whole number of at most 4294967295"),
        ("minSize: 010", "1: minSize: some tools read a number with a leading zero as octal: remove the zero"),
        ("\nzones: a", "2: zones: expected a list, such as [a, b], found a single value"),
        ("name:\n  - a", "1: name: expected text, found a list"),
        ("address: nowhere", "1: address: invalid IPv4 address syntax"),
        ("\ntier:\n  custom: {}", "3: tier.custom.weight: this field is required: add it"),
        ("name: a\nname: b", "2: the key \"name\" is repeated: remove one, or separate documents with ---"),
        ("name: !Ref a", "1: the tag after ! means nothing here: correct it, or quote the value"),
        ("name: {{ .name }}", "1: a key must be text: if this is a template, render it first"),
        ("zones: &z [*z]", "1: this alias is inside its own anchor: remove it"),
    ] {
        assert_eq!(refusal(text), format!("pool.yaml:{expected}"));
    }
    assert!(refusal("name: a\n\0spot: true").starts_with("pool.yaml:2: this has NUL characters"));
    assert!(refusal(b"spot: true\nname: caf\xe9").starts_with("pool.yaml:2: this is not UTF-8"));
    assert!(refusal("name: a\n  spot: true").starts_with("pool.yaml:2: not valid YAML or JSON"));
    assert!(refusal("minSize: 1\nminsize: 2").contains("duplicate field `minSize`"));
}

#[test]
fn a_no_break_space_is_pointed_out() {
    for text in ["\nname:\u{a0}a\nspot: true", "name: a\n\u{a0}\u{a0}minSize: 3", "name: a\nspot:\u{a0}true\n"] {
        let message = refusal(text);
        assert!(message.starts_with("pool.yaml:2: ") && message.contains("no-break space"), "{message}");
    }
}

#[test]
fn errors_do_not_quote_values() {
    for field in ["minSize", "spot", "share", "zones", "labels"] {
        assert!(!refusal(format!("{field}: hunter2")).contains("hunter2"), "{field}");
    }
}

#[test]
fn a_callers_error_points_at_the_nearest_field_present() {
    let documents = parse("pool.yaml", b"kind: Pool\nspec:\n  role: x\n").unwrap();
    assert_eq!(documents[0].kind(), Some("Pool"));
    assert_eq!(documents[0].error("spec.role", "no").to_string(), "pool.yaml:3: spec.role: no");
    assert_eq!(documents[0].error("spec.size.min", "no").line, Some(2));
}

#[test]
fn nesting_is_limited_also_through_aliases() {
    let nested = |depth: usize, inner: &str| format!("{}{inner}{}", "[".repeat(depth), "]".repeat(depth));
    assert!(read::<Value>(nested(MAX_DEPTH, "")).is_ok());
    assert!(refusal(nested(MAX_DEPTH + 1, "")).contains("more than 64 levels"));
    assert!(refusal(format!("a: &a {}\nb: {}", nested(40, ""), nested(40, "*a"))).contains("more than 64 levels"));
    assert!(parse("deep", format!("{{\"a\": {}}}", nested(500_000, "")).as_bytes()).is_err());
}

#[test]
fn alias_bombs_are_refused_without_being_expanded() {
    let bomb = |seed: &str| {
        let levels = (1..30).map(|level| format!("l{level}: &l{level} [{}]\n", format!("*l{},", level - 1).repeat(9)));
        format!("l0: &l0 {seed}\n{}", levels.collect::<String>())
    };
    assert!(refusal(bomb("x")).contains("more than 1000000 values"));
    assert!(refusal(bomb(&"x".repeat(10_000))).contains("more than 16 MiB of text"));
}

#[test]
fn a_file_that_is_too_large_or_missing_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(MAX_BYTES as u64 * 1000).unwrap();
    let path = file.path().to_owned();
    assert_eq!(read_file(&path).err().unwrap().message, "larger than 16 MiB: split the file");
    drop(file);
    assert!(read_file(&path).err().unwrap().to_string().starts_with(&format!("{}: cannot read it", path.display())));
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        "\\PC{0,8}".prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 32, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::btree_map("\\PC{0,4}", inner, 0..4).prop_map(|fields| json!(fields)),
        ]
    })
}

const TOKENS: &[&str] = &[
    "name",
    "minSize",
    "pools",
    "tier",
    "kind",
    "List",
    "items",
    ": ",
    ":",
    "\n",
    "\n  ",
    "- ",
    "[",
    "]",
    "{",
    "}",
    ",",
    "&a ",
    "*a",
    "<<",
    "!!int ",
    "'",
    "\"",
    "|",
    ">",
    "? ",
    "#",
    "---",
    "...",
    "~",
    "-0",
    "1e999",
    "é",
    "\t",
    "\\",
    "!!binary ",
    "0x",
    "_",
    ".inf",
];

proptest! {
    #[test]
    fn any_bytes_give_documents_or_a_located_error(bytes in prop_oneof![
        prop::collection::vec(any::<u8>(), 0..64),
        prop::collection::vec(prop::sample::select(TOKENS), 0..24).prop_map(|tokens| tokens.concat().into_bytes()),
    ]) {
        for error in [read::<Pool>(&bytes).err(), read::<Value>(&bytes).err()].into_iter().flatten() {
            prop_assert!(error.line.is_some_and(|line| line >= 1), "{error}");
        }
    }

    #[test]
    fn json_reads_as_a_json_parser_reads_it(value in any_json()) {
        let document = json!({"value": value});
        prop_assert_eq!(read::<Value>(format!("{document}\n{document:#}")), Ok(vec![document.clone(), document]));
    }
}
