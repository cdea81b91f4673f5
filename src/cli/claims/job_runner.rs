//! Starts or connects to a job's server, and runs the job's strategies on it.

use hookproof_claims::db::Database;
use hookproof_claims::server::Server;
use hookproof_claims::{BenchmarkConfig, ExecutionError, Scratch, StrategyResult, build_error_results};
use tokio_util::sync::CancellationToken;

use super::selection::Job;
use crate::progress::Progress;
use crate::report::claims::ServerSummary;

pub struct JobRunner<'a> {
    pub config: BenchmarkConfig,
    pub accept_eula: bool,
    pub progress: Progress,
    pub interrupt: &'a CancellationToken,
}

impl JobRunner<'_> {
    pub async fn run_job(&self, job: &Job) -> (ServerSummary, Vec<StrategyResult>) {
        let mut summary = ServerSummary::new(job.dialect, job.database.as_ref().map(ToString::to_string));
        let results = match &job.database {
            Some(database) => self.run_on_database(job, database, &mut summary).await,
            None => self.run_on_temporary_server(job, &mut summary).await,
        };
        (summary, results.unwrap_or_else(|error| build_error_results(&job.strategies, &self.config, &error)))
    }

    async fn run_on_temporary_server(
        &self,
        job: &Job,
        summary: &mut ServerSummary,
    ) -> Result<Vec<StrategyResult>, ExecutionError> {
        self.progress.show_status(&format!("{}: starting a temporary server", job.dialect), &[]);
        let server = self.run_until_interrupted(Server::start(job.dialect, self.accept_eula)).await?;
        let results = self.run_on_database(job, server.database(), summary).await;
        server.stop().await;
        results
    }

    async fn run_on_database(
        &self,
        job: &Job,
        database: &Database,
        summary: &mut ServerSummary,
    ) -> Result<Vec<StrategyResult>, ExecutionError> {
        let scratch = Scratch::create(database, &job.strategies, self.interrupt).await?;
        summary.set_scratch_info(&scratch);
        self.progress.log_milestone(&format!("auditing and timing on {}", scratch.server_info.version));
        let show_progress = |line: &str| self.progress.show_status(&format!("{}: {line}", job.dialect), &[]);
        let results = hookproof_claims::evaluate_strategies(
            &scratch,
            &job.strategies,
            &self.config,
            &show_progress,
            self.interrupt,
        )
        .await;
        summary.cleanup_notices = scratch.remove().await;
        for notice in &summary.cleanup_notices {
            self.progress.log(notice);
        }
        Ok(results)
    }

    async fn run_until_interrupted<T>(
        &self,
        future: impl Future<Output = Result<T, impl ToString>>,
    ) -> Result<T, ExecutionError> {
        let result = self.interrupt.run_until_cancelled(future).await.ok_or(ExecutionError::Interrupted)?;
        result.map_err(|error| ExecutionError::Server(error.to_string()))
    }
}
