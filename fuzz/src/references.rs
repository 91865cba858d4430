//! The name that a reference is listed under must parse, and be listed under itself.
#![no_main]

use kwokfast_images::Reference;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(reference) = Reference::parse(text) {
        let listed = reference.to_string();
        assert_eq!(Reference::parse(&listed).map(|again| again.to_string()), Ok(listed.clone()));
    }
});
