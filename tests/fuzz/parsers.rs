//! Feeds arbitrary bytes to the parser that `PARSER` names. docs/development.md has the command.

#![no_main]

use std::{hint::black_box, sync::LazyLock};

use bytes::BytesMut;
use libfuzzer_sys::fuzz_target;
use nodeinfo::internal::{
    Attribute, Conversion, Description, Encoding, JsonListDecoder, JsonWatchDecoder, Kind,
    ListDecoder, Quantity, QueryId, Selector, Target, WatchDecoder, compile_device_selector,
    decode, parse_manifest,
};
use tokio_util::codec::Decoder;

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("PARSER").expect("set PARSER"));

fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    match PARSER.as_str() {
        "quantity" => quantity(&text),
        "selector" => {
            black_box(
                [Target::Labels, Target::Annotations]
                    .map(|target| Selector::parse(&text, target).is_ok()),
            );
        }
        "token" => {
            black_box(QueryId::new("fuzz", &()).cursor(&text).is_ok());
        }
        "manifest" => {
            black_box(parse_manifest(&text).is_ok());
        }
        "device" => {
            if let Ok(selector) = compile_device_selector(&text.as_ref().into()) {
                let device = Description {
                    driver: "d".into(),
                    attributes: vec![
                        ("s".into(), Attribute::String("text".into())),
                        ("i".into(), Attribute::Int(1)),
                    ],
                    capacities: vec![("c".into(), Default::default())],
                    is_shareable: false,
                };
                black_box(selector.matches(&device.into()).is_ok());
            }
        }
        "object" => {
            for encoding in [Encoding::Protobuf, Encoding::Json] {
                black_box(
                    Kind::ALL.map(|kind| decode(kind, encoding, bytes, &Conversion::default())),
                );
            }
        }
        "framing" => {
            assert_eq!(
                frames(JsonListDecoder::default(), bytes, 3),
                frames(JsonListDecoder::default(), bytes, 4096)
            );
            assert_eq!(
                frames(JsonWatchDecoder, bytes, 3),
                frames(JsonWatchDecoder, bytes, 4096)
            );
            assert_eq!(
                frames(ListDecoder::default(), bytes, 3),
                frames(ListDecoder::default(), bytes, 4096)
            );
            assert_eq!(
                frames(WatchDecoder, bytes, 3),
                frames(WatchDecoder, bytes, 4096)
            );
        }
        other => panic!("there is no parser {other}"),
    }
});

fn quantity(text: &str) {
    if let Ok(quantity) = text.parse::<Quantity>() {
        assert_eq!(format!("{}m", quantity.millis).parse(), Ok(quantity));
    }
}

/// The items in `bytes` as they arrive in chunks, or `None` on an error.
fn frames<D: Decoder>(mut decoder: D, bytes: &[u8], chunk_size: usize) -> Option<Vec<D::Item>> {
    let (mut buffer, mut items) = (BytesMut::new(), Vec::new());
    for chunk in bytes.chunks(chunk_size) {
        buffer.extend_from_slice(chunk);
        while let Some(item) = decoder.decode(&mut buffer).ok()? {
            items.push(item);
        }
    }
    items.extend(decoder.decode_eof(&mut buffer).ok()?);
    Some(items)
}
