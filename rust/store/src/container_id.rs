//! Container IDs, which also carry what a status has no field for.
//!
//! The status is the only store, and it shows neither the start below the second nor the image as
//! the pod spelt it. Both are in the ID's 64 hex digits: 44 of hash, 8 for the image, and 12 of
//! milliseconds. Clusters hold these, so the last twenty must never change.

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

/// The ID of one run of a container.
pub fn container_id(pod_uid: &str, name: &str, run: i64, image: &str, started_at: f64) -> String {
    let parts = [pod_uid.as_bytes(), b"/", name.as_bytes(), &run.to_be_bytes()];
    let mut id: [u8; 32] = parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize().into();
    #[allow(clippy::cast_possible_truncation)]
    let milliseconds = (started_at * 1000.0) as i64;
    id[22..26].copy_from_slice(&crc32fast::hash(image.as_bytes()).to_be_bytes());
    id[26..].copy_from_slice(&milliseconds.to_be_bytes()[2..]);
    let mut text = String::from("containerd://");
    HEXLOWER.encode_append(&id, &mut text);
    text
}
