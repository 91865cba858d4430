//! No template, jq query or CEL expression may crash the process, as it is compiled or as it runs.
#![no_main]

use kwokfast_stages::{Expression, Facts, Template};

libfuzzer_sys::fuzz_target!(|input: &str| {
    // Depth comes from repetition, which mutation seldom finds. So a part between two ~ is repeated.
    let pieces: Vec<_> = input.split('~').collect();
    let with_length = |most: usize| -> String {
        let times = most.saturating_sub(input.len()) / input.len().max(1);
        let repeats = pieces.iter().zip([1, times].into_iter().cycle());
        repeats.map(|(piece, times)| piece.repeat(times)).collect()
    };
    let object = serde_json::json!({"metadata": {"name": "a", "labels": {"b": "1"}}, "list": [1, [2]]});
    if input.contains("{{") {
        if let Ok(template) = Template::compile(&with_length(256 << 10), "Pod") {
            _ = template.render(&object, &Facts::default(), &mut |_| Ok("[]".into()));
        }
        return;
    }
    let source = with_length(4096);
    for expression in [Expression::jq(&source), Expression::cel(&source, true, Vec::new())] {
        _ = expression.map(|it| it.number(&object, 0.0, 0));
    }
});
