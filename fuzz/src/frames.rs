//! Any bytes give the same result whole as in pieces, and nothing that reads them panics.
#![no_main]

use kwokfast_images::Index;
use kwokfast_store::{Detail, Kind, Options, Selection, Shard, Store};

fn outcome(kind: Kind, bytes: &[u8], piece: usize) -> String {
    let index = Index::new(serde_json::from_str(include_str!("../target/index.json")).unwrap());
    let options = Options {
        selection: Selection::default(),
        shard: Shard { index: 0, count: 1 },
        node_detail: Detail::Slim,
        pod_detail: Detail::Split,
        sync_images: true,
        catalog_rules: Default::default(),
    };
    let mut store = Store::new(index, options);
    let error = bytes.chunks(piece).find_map(|chunk| store.feed(kind, chunk).error);
    let _ = store.list_page(kind, bytes);
    format!("{error:?} {:?} {:?} {:?}", store.nodes.take_changes(), store.pods.take_changes(), store.take_skipped())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = (kwokfast_wire::reply_version(bytes), kwokfast_wire::reply_status(bytes));
    for kind in [Kind::Node, Kind::Pod] {
        assert_eq!(outcome(kind, bytes, usize::MAX), outcome(kind, bytes, 1 + bytes.len() % 7));
    }
});
