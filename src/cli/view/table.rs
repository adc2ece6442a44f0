//! Columns that give way on a narrow terminal.

use super::text::{DIM, Line, Page};

const GUTTER: usize = 2;

#[derive(Debug, Clone, Copy)]
pub(super) struct Column {
    title: &'static str,
    right: bool,
    /// Columns with a higher number are left out first; those with 0, never.
    expendable: u8,
}

impl Column {
    pub(super) fn left(title: &'static str) -> Self {
        Self {
            title,
            right: false,
            expendable: 0,
        }
    }

    pub(super) fn right(title: &'static str) -> Self {
        Self {
            right: true,
            ..Self::left(title)
        }
    }

    pub(super) fn expendable(self, expendable: u8) -> Self {
        Self { expendable, ..self }
    }
}

/// A column whose cells are all empty is left out.
pub(super) fn table<const N: usize>(
    page: &mut Page,
    indent: usize,
    columns: [Column; N],
    rows: &[[Line; N]],
) {
    let titles = columns.map(|column| Line::new(column.title, DIM));
    let widest = |index: usize| rows.iter().map(|row| row[index].width()).max();
    let mut shown: Vec<(usize, usize)> = (0..N)
        .filter_map(|index| Some((index, widest(index).filter(|width| *width > 0)?)))
        .map(|(index, width)| (index, width.max(titles[index].width())))
        .collect();
    loop {
        let needed: usize = shown.iter().map(|(_, width)| width + GUTTER).sum();
        let ranks = shown.iter().map(|&(index, _)| columns[index].expendable);
        match ranks.max() {
            Some(rank @ 1..) if !page.fits((indent + needed).saturating_sub(GUTTER)) => {
                shown.retain(|&(index, _)| columns[index].expendable != rank);
            }
            _ => break,
        }
    }
    for row in [&titles].into_iter().chain(rows) {
        let (mut line, mut owed) = (Line::default(), indent);
        for &(index, width) in &shown {
            let cell = row[index].clone();
            let padding = width - cell.width();
            if cell.width() == 0 {
                owed += padding + GUTTER;
            } else if columns[index].right {
                (line, owed) = (line.space(owed + padding).join(cell), GUTTER);
            } else {
                (line, owed) = (line.space(owed).join(cell), padding + GUTTER);
            }
        }
        page.row(line);
    }
}
