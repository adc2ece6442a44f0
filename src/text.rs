//! Other people's text in our messages.

const MAX_EXCERPT: usize = 80;

/// `text` with everything that a terminal would act on or hide written as an escape.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::new();
    for c in text.chars() {
        match c {
            '"' | '\'' | '\\' => shown.push(c),
            _ => shown.extend(c.escape_debug()),
        }
    }
    shown
}

/// The printable start of `text`.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(MAX_EXCERPT) {
        Some((end, _)) => printable(&text[..end]) + "…",
        None => printable(text),
    }
}

/// The choice that `word` was probably meant to be, whatever its case and separators.
pub(crate) fn closest<'a>(
    word: &str,
    choices: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let fold = |text: &str| -> String {
        let kept = text.chars().filter(|c| !"-_ ".contains(*c));
        kept.take(MAX_EXCERPT).collect::<String>().to_lowercase()
    };
    let word = fold(word);
    let distance = |choice| {
        let folded = fold(choice);
        let edits = strsim::osa_distance(&word, &folded);
        (edits <= folded.len().div_ceil(4).min(folded.len() / 3)).then_some((edits, choice))
    };
    let nearest = choices.into_iter().filter_map(distance).min();
    nearest.map(|(_, choice)| choice)
}
