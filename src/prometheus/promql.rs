//! Writing PromQL in which names and values stay text.

use std::collections::BTreeSet;

/// The inside of a double-quoted string.
pub(super) fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\\' | '"' => escaped.extend(['\\', c]),
            // Prometheus's lexer takes a literal replacement character for broken UTF-8.
            c if c.is_control() || c == char::REPLACEMENT_CHARACTER => {
                escaped.push_str(&format!("\\u{:04x}", u32::from(c)));
            }
            c => escaped.push(c),
        }
    }
    escaped
}

/// A label's name. Only Prometheus 3 has names that need quotes, and only it accepts them.
pub(super) fn label(name: &str) -> String {
    if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        name.to_owned()
    } else {
        format!("\"{}\"", escape(name))
    }
}

pub(super) fn matcher(name: &str, operator: &str, value: &str) -> String {
    format!("{}{operator}\"{}\"", label(name), escape(value))
}

/// A matcher for exactly these values.
pub(super) fn one_of(name: &str, values: impl IntoIterator<Item: AsRef<str>>) -> String {
    matcher(name, "=~", &alternatives(values))
}

/// A regular expression for exactly these values. It escapes no more than it must, since
/// Prometheus looks a plain list up in its index and runs anything else against every value.
pub(super) fn alternatives(values: impl IntoIterator<Item: AsRef<str>>) -> String {
    let literal = |value: &str| {
        let mut pattern = String::with_capacity(value.len());
        for c in value.chars() {
            if r"\.+*?()|[]{}^$".contains(c) {
                pattern.push('\\');
            }
            pattern.push(c);
        }
        pattern
    };
    let distinct: BTreeSet<_> = (values.into_iter())
        .map(|value| literal(value.as_ref()))
        .collect();
    Vec::from_iter(distinct).join("|")
}

pub(super) fn selector(metric: &str, matchers: &[String]) -> String {
    let matchers = matchers.join(",");
    // A bare name must be an identifier and no keyword, such as `sum`, `inf` or `group_left`.
    let is_plain = metric.contains('_') && label(metric) == metric && !metric.starts_with("group_");
    if is_plain {
        format!("{metric}{{{matchers}}}")
    } else {
        format!("{{{},{matchers}}}", matcher("__name__", "=", metric))
    }
}
