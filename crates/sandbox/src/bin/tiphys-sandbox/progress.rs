//! Showing what a long command is doing. It goes to standard error, and results to standard output.

use std::time::Duration;

use anyhow::Result;
use console::style;
use indicatif::{ProgressBar, ProgressStyle};

/// A spinner that becomes a ticked line. Without a terminal there is only the line.
pub struct Step {
    bar: ProgressBar,
}

impl Step {
    pub fn begin(doing: &str) -> Self {
        let template = ProgressStyle::with_template("{spinner:.cyan} {prefix} {elapsed:.dim}{msg}");
        let bar = ProgressBar::new_spinner().with_style(template.expect("the template is valid"));
        bar.set_prefix(doing.to_owned());
        bar.enable_steady_tick(Duration::from_millis(120));
        Self { bar }
    }

    /// Shows `lines` under the spinner, in place of the last ones.
    pub fn show(&self, lines: &str) {
        self.bar.set_message(format!("\n{lines}"));
    }

    pub fn end(self, done: &str) {
        self.bar.finish_and_clear();
        let elapsed = format!("({:.1} s)", self.bar.elapsed().as_secs_f64());
        eprintln!(
            "{} {done} {}",
            style("✓").for_stderr().green(),
            style(elapsed).for_stderr().dim()
        );
    }
}

/// Does `work` as a [`Step`] that reads the same while it runs and afterwards.
pub fn step<T>(what: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let step = Step::begin(what);
    let value = work()?;
    step.end(what);
    Ok(value)
}
