//! What commands print and how they end: tables, JSON, ages and exit codes.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::io::{ErrorKind, Write};
use std::time::Duration;

use anyhow::Context;
use clap::{Args, ValueEnum};
use console::{Style, measure_text_width};
use serde::Serialize;

/// How a command that ran came out. One that could not run returns an error, and exits with 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Good = 0,
    /// It found something wrong, or what it waited for did not happen.
    Bad = 1,
}

impl Outcome {
    pub fn good_if(good: bool) -> Self {
        if good { Self::Good } else { Self::Bad }
    }
}

#[derive(Args, Clone, Copy, Debug)]
pub struct OutputFlag {
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "table", help_heading = None)]
    pub output: Format,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[value(alias = "text")]
    Table,
    Json,
}

impl OutputFlag {
    /// Prints a report for people or for programs.
    pub fn print(self, report: &(impl Display + Serialize)) -> anyhow::Result<()> {
        match self.output {
            Format::Table => print(report),
            Format::Json => print(format_args!("{}\n", serde_json::to_string_pretty(report)?)),
        }
    }
}

/// Unlike `print!`, it does not panic when the reader is `head` and has left.
pub fn print(text: impl Display) -> anyhow::Result<()> {
    let mut stdout = std::io::stdout().lock();
    match write!(stdout, "{text}").and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// A name or message from the cluster, made unable to move the cursor or start a line.
pub fn plain(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let escape = |c: char| match c.is_control() {
        true => c.escape_default().to_string(),
        false => c.to_string(),
    };
    text.chars().map(escape).collect::<String>().into()
}

/// One word of a printed shell command.
pub fn shell_word(text: &str) -> String {
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "-_./:=@,".contains(c);
    match !text.is_empty() && text.chars().all(is_safe) {
        true => text.to_owned(),
        false => format!("'{}'", plain(text).replace('\'', r"'\''")),
    }
}

/// As short as kubectl's: `45s`, `7m30s`, `25m`, `3h5m`, `57h`, `12d`.
pub fn age(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let (minutes, hours) = (seconds / 60, seconds / 3600);
    match seconds {
        ..120 => format!("{seconds}s"),
        120..600 if !seconds.is_multiple_of(60) => format!("{minutes}m{}s", seconds % 60),
        120..7200 => format!("{minutes}m"),
        7200..28_800 if !minutes.is_multiple_of(60) => format!("{hours}h{}m", minutes % 60),
        7200..259_200 => format!("{hours}h"),
        _ => format!("{}d", hours / 24),
    }
}

/// `1 cluster`, `2 clusters`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Text in a table. Its colour shows only on a terminal.
#[derive(Clone, Debug)]
pub struct Cell {
    text: String,
    style: Style,
}

impl Cell {
    pub fn good(text: impl Display) -> Self {
        Self::styled(text, Style::new().green())
    }

    pub fn notable(text: impl Display) -> Self {
        Self::styled(text, Style::new().yellow())
    }

    pub fn bad(text: impl Display) -> Self {
        Self::styled(text, Style::new().red())
    }

    pub fn new(text: impl Display) -> Self {
        Self::styled(text, Style::new())
    }

    /// An absent value is a dash, so that columns can be counted.
    pub fn or_dash(text: Option<impl Display>) -> Self {
        text.map_or_else(|| Self::new("-"), Self::new)
    }

    fn styled(text: impl Display, style: Style) -> Self {
        Self {
            text: plain(&text.to_string()).into_owned(),
            style,
        }
    }
}

/// Columns aligned with spaces, under a heading.
#[derive(Clone, Debug)]
pub struct Table {
    rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new(heading: impl IntoIterator<Item = impl Display>) -> Self {
        let heading = heading
            .into_iter()
            .map(|text| Cell::styled(text, Style::new().bold()));
        Self {
            rows: vec![heading.collect()],
        }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = Cell>) {
        self.rows.push(cells.into_iter().collect());
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column| {
            let cells = self.rows.iter().filter_map(|row| row.get(column));
            cells
                .map(|cell: &Cell| measure_text_width(&cell.text))
                .max()
        };
        let widths: Vec<_> = (0..).map_while(width).collect();
        for row in &self.rows {
            let mut padding = 0;
            for (cell, width) in row.iter().zip(&widths) {
                if !cell.text.is_empty() {
                    write!(
                        f,
                        "{}{}",
                        " ".repeat(padding),
                        cell.style.apply_to(&cell.text)
                    )?;
                    padding = 0;
                }
                padding += width - measure_text_width(&cell.text) + 3;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

/// What a report looks like in a pipe.
#[cfg(test)]
pub fn uncoloured(report: impl Display) -> String {
    console::strip_ansi_codes(&report.to_string()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_align_whatever_the_cells_hold() {
        let mut table = Table::new(["NAME", "STATE", "NOTE"]);
        table.row([Cell::new("東京"), Cell::good("ok"), Cell::new("")]);
        table.row([
            Cell::new("a\n\x1b[2J"),
            Cell::new(""),
            Cell::or_dash(None::<u8>),
        ]);
        let expected = "\
NAME           STATE   NOTE
東京           ok
a\\n\\u{1b}[2J           -
";
        assert_eq!(uncoloured(table), expected);
    }

    #[test]
    fn ages_lose_precision_as_they_grow() {
        let ages = [0, 119, 120, 450, 1510, 11_100, 205_200, 1_036_800];
        let expected = ["0s", "119s", "2m", "7m30s", "25m", "3h5m", "57h", "12d"];
        assert_eq!(
            ages.map(|seconds| age(Duration::from_secs(seconds))),
            expected
        );
    }

    #[test]
    fn a_name_in_a_printed_command_stays_one_word() {
        assert_eq!(shell_word("cluster-1.example"), "cluster-1.example");
        assert_eq!(shell_word("it's $(x)"), r"'it'\''s $(x)'");
        assert_eq!(shell_word(""), "''");
    }
}
