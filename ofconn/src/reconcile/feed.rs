//! The loop through the engine: reports go out, and programs that have seen them come back.

use std::fmt;
use std::sync::Arc;

use flowsnap_compile::Program;
use flowsnap_engine::Report;
use flowsnap_engine::cell::Watcher;

use crate::Error;

pub(crate) struct Feed {
    programs: Watcher<Program>,
    intake: Box<dyn Fn(Report) + Send>,
    newest: Arc<Program>,
    /// How many reports a snapshot has taken in once it has our last.
    reports: u64,
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").field("reports", &self.reports).finish_non_exhaustive()
    }
}

impl Feed {
    pub(crate) fn new(
        programs: Watcher<Program>,
        intake: impl Fn(Report) + Send + 'static,
    ) -> Self {
        let newest = programs.load();
        Self { reports: newest.snapshot().reports(), newest, programs, intake: Box::new(intake) }
    }

    pub(super) fn programs(&self) -> Watcher<Program> {
        self.programs.clone()
    }

    pub(super) fn newest(&mut self) -> Arc<Program> {
        self.newest = self.programs.load();
        self.newest.clone()
    }

    /// Waits for a program other than the one last returned.
    pub(super) async fn changed(&mut self) -> Result<(), Error> {
        while Arc::ptr_eq(&self.newest, &self.programs.load()) {
            self.programs.changed().await.ok_or(Error::Stopped)?;
        }
        Ok(())
    }

    pub(super) fn send(&mut self, report: Report) {
        if !report.is_empty() {
            self.reports += 1;
            (self.intake)(report);
        }
    }

    /// Waits for a program that has seen every report. An earlier one may give a port a number that
    /// is now another's.
    pub(super) async fn informed(&mut self) -> Result<Arc<Program>, Error> {
        while self.newest().snapshot().reports() < self.reports {
            self.changed().await?;
        }
        Ok(self.newest.clone())
    }
}
