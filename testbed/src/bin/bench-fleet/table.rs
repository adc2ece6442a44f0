//! The results, as a Markdown table on standard output, a row as soon as it is known.

use std::fmt::Display;

pub(crate) struct Table {
    case: String,
}

impl Table {
    pub(crate) fn start() -> Self {
        println!("| case | | measured | target |\n|---|---|---|---|");
        let case = String::new();
        Self { case }
    }

    /// Names the case of the next row and those after it.
    pub(crate) fn case(&mut self, name: String) {
        self.case = name;
    }

    pub(crate) fn fact(&mut self, what: &str, measured: impl Display) {
        self.row(what, measured, "");
    }

    /// A figure that should be no more than `most`.
    pub(crate) fn bounded(&mut self, what: &str, measured: f64, most: f64, unit: &str) {
        let missed = if measured <= most { "" } else { ", **missed**" };
        let figure = format!("{}{unit}", (measured * 10.0).round() / 10.0);
        self.row(what, figure, &format!("{most}{unit}{missed}"));
    }

    fn row(&mut self, what: &str, measured: impl Display, target: &str) {
        let case = std::mem::take(&mut self.case);
        println!("| {case} | {what} | {measured} | {target} |");
    }
}
