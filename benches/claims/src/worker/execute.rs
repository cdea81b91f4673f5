//! Executes a list of statements, passes the rows from each to the next, and retries on retryable errors.

use std::collections::HashMap;

use super::{QueueOperation, Worker};
use crate::ExecutionError;
use crate::claim::{Claim, QueueRow};
use crate::db::{ErrorKind, KeyColumn, StatementResult};
use crate::retry::Backoff;
use crate::statement_executor::StatementError;
use crate::step_controller::StepController;
use crate::strategy::{Bindings, Statement, Strategy, Transaction};
use crate::violation::format_ids;

/// What one statement of an operation passes to the next.
struct RowList {
    /// `None` until a statement returns keys.
    rows: Option<Vec<QueueRow>>,
    key_column: KeyColumn,
}

impl Worker {
    /// Retries `operation` until it succeeds. Returns `claim` with the rows that remain after the last statement.
    pub async fn execute_operation(
        &mut self,
        operation: QueueOperation,
        mut claim: Claim,
        controller: Option<&StepController>,
    ) -> Result<Claim, ExecutionError> {
        let strategy = self.strategy.clone();
        let mut backoff = Backoff::new(&self.retry_counters);
        self.executor.set_clock_offset(claim.clock_offset.as_secs_f64()).await?;
        loop {
            let Err(failure) = self.try_operation(&strategy, operation, &mut claim, controller).await else {
                return Ok(claim);
            };
            let is_rejected = failure.error.kind == ErrorKind::Raised && operation != QueueOperation::Claim;
            log_step(controller, || {
                format!("{} → {}", failure.error.message, if is_rejected { "rejected" } else { "retrying" })
            });
            if strategy.is_one_transaction() && failure.error.kind != ErrorKind::Server {
                self.executor.connection.rollback().await.map_err(StatementError::from)?;
            }
            if is_rejected {
                return Ok(Claim { rows: Vec::new(), ids: Vec::new(), rejection: Some(failure.into()), ..claim });
            }
            backoff.wait_for_retry(failure).await?;
        }
    }

    async fn try_operation(
        &mut self,
        strategy: &Strategy,
        operation: QueueOperation,
        claim: &mut Claim,
        controller: Option<&StepController>,
    ) -> Result<(), StatementError> {
        let statements = strategy.get_statements(operation);
        let copy_input = || (operation != QueueOperation::Claim && !claim.rows.is_empty()).then(|| claim.rows.clone());
        match &strategy.transaction {
            _ if self.is_in_outer_transaction => {}
            Transaction::None => {}
            Transaction::Plain => self.executor.connection.begin().await?,
            Transaction::OpenedBy(opening) => self.executor.begin_with(opening, &claim.to_bindings(&[])).await?,
        }
        let (mut list, mut max_row_count) = (RowList { rows: copy_input(), key_column: KeyColumn::default() }, 0);
        let mut is_id_column_ambiguous = false;
        for statement in statements {
            // An empty list ends the operation, but an explicit lock must still be released, and `reclaim` may have
            // independent parts.
            let needs_rows = if operation == QueueOperation::Reclaim {
                statement.needs_rows()
            } else {
                statement.accesses_queue_rows
            };
            if list.rows.as_ref().is_some_and(Vec::is_empty) && needs_rows {
                if !claim.runs_every_statement {
                    continue;
                }
                list.rows = copy_input();
            }
            begin_step(controller, &statement.text).await;
            self.apply_statement(statement, operation, claim, &mut list, controller).await?;
            max_row_count = max_row_count.max(list.rows.as_ref().map_or(0, Vec::len));
            is_id_column_ambiguous |= list.key_column.is_ambiguous;
        }
        if strategy.is_one_transaction() && !self.is_in_outer_transaction {
            self.commit(controller).await?;
        }
        if let (None, QueueOperation::Claim, Some(last)) = (&list.rows, operation, statements.last()) {
            return Err(StatementError::from_message(last, "no statement returned a column `id`"));
        }
        claim.rows = list.rows.unwrap_or_default();
        let get_id = |row: &QueueRow| match operation {
            QueueOperation::Claim => self.keys.assign_id(&row.key, list.key_column),
            _ => self.keys.get_id(&row.key),
        };
        claim.ids = claim.rows.iter().map(get_id).collect();
        claim.lost_race_count = max_row_count - max_row_count.min(claim.ids.len());
        claim.is_id_column_ambiguous = is_id_column_ambiguous;
        Ok(())
    }

    /// Executes `statement` and updates `list`.
    async fn apply_statement(
        &mut self,
        statement: &Statement,
        operation: QueueOperation,
        claim: &Claim,
        list: &mut RowList,
        controller: Option<&StepController>,
    ) -> Result<(), StatementError> {
        if list.rows.is_none() && statement.needs_rows() {
            return Err(StatementError::from_message(statement, "no earlier statement returned a column `id`"));
        }
        if statement.runs_for_each_row() {
            let rows = list.rows.take().unwrap_or_default();
            list.rows = Some(self.apply_to_each_row(statement, operation, claim, rows, controller).await?);
            return Ok(());
        }
        let bindings = claim.to_bindings(list.rows.as_deref().unwrap_or_default());
        let result = self.execute_statement(statement, &bindings, controller).await?;
        let needs_match =
            operation.is_by_owner() || (operation == QueueOperation::Reclaim && statement.uses_owner_variable());
        match result.key_column {
            _ if statement.is_lock_denied(&result) => list.rows = Some(Vec::new()),
            _ if !statement.accesses_queue_rows => {}
            Some(key_column) => {
                let mut rows = QueueRow::list_from_result(result);
                if self.strategy.uses_row_columns {
                    inherit_columns(&mut rows, list.rows.take().unwrap_or_default());
                }
                *list = RowList { rows: Some(rows), key_column };
            }
            None if needs_match && result.affected_row_count == 0 => list.rows = Some(Vec::new()),
            None => {}
        }
        Ok(())
    }

    /// Returns the rows for which `statement` affected one row.
    async fn apply_to_each_row(
        &mut self,
        statement: &Statement,
        operation: QueueOperation,
        claim: &Claim,
        rows: Vec<QueueRow>,
        controller: Option<&StepController>,
    ) -> Result<Vec<QueueRow>, StatementError> {
        // The statement is one step for all rows. Only for an owner's one row is its commit a step too.
        let (row_controller, list_controller) =
            if operation.is_by_owner() && rows.len() == 1 { (controller, None) } else { (None, controller) };
        let input_keys = list_controller.map(|_| format_keys(&rows)).unwrap_or_default();
        let mut retained_rows = Vec::new();
        for mut row in rows {
            let bindings = claim.to_bindings(std::slice::from_ref(&row));
            let result = self.execute_statement(statement, &bindings, row_controller).await?;
            if result.affected_row_count == 1 && !statement.is_lock_denied(&result) {
                row.results.extend(result.rows);
                retained_rows.push(row);
            }
        }
        log_step(list_controller, || {
            format!("{} → of {input_keys}, keeps {}", statement.text, format_keys(&retained_rows))
        });
        Ok(retained_rows)
    }

    /// In autocommit the earlier statements are already committed, so only `statement` is retried.
    async fn execute_statement(
        &mut self,
        statement: &Statement,
        bindings: &Bindings<'_>,
        controller: Option<&StepController>,
    ) -> Result<StatementResult, StatementError> {
        let is_autocommit = !self.strategy.is_one_transaction();
        let is_commit_delayed =
            controller.is_some() && !self.is_in_outer_transaction && self.strategy.can_delay_commit(statement);
        let mut backoff = None;
        loop {
            let failure = match self.execute_once(statement, bindings, is_commit_delayed, controller).await {
                Ok(result) => return Ok(result),
                Err(failure) if !is_autocommit => return Err(failure),
                Err(failure) => failure,
            };
            if is_commit_delayed && failure.error.kind != ErrorKind::Server {
                self.executor.connection.rollback().await?;
            }
            match failure.error.kind {
                ErrorKind::Duplicate if statement.runs_for_each_row() => return Ok(StatementResult::default()),
                ErrorKind::Duplicate => return Err(failure),
                _ => backoff.get_or_insert_with(|| Backoff::new(&self.retry_counters)).wait_for_retry(failure).await?,
            }
        }
    }

    async fn execute_once(
        &mut self,
        statement: &Statement,
        bindings: &Bindings<'_>,
        is_commit_delayed: bool,
        controller: Option<&StepController>,
    ) -> Result<StatementResult, StatementError> {
        if is_commit_delayed {
            self.executor.connection.begin().await?;
        }
        let result = self.executor.execute(statement, bindings).await?;
        log_step(controller, || match result.key_column {
            _ if statement.is_lock_denied(&result) => format!("{} → no", statement.text),
            _ if !statement.accesses_queue_rows => statement.text.clone(),
            Some(_) => format!("{} → {}", statement.text, format_keys(&QueueRow::list_from_result(result.clone()))),
            None => format!("{} → affects {}", statement.text, result.affected_row_count),
        });
        if is_commit_delayed {
            self.commit(controller).await?;
        }
        Ok(result)
    }

    async fn commit(&mut self, controller: Option<&StepController>) -> Result<(), StatementError> {
        begin_step(controller, "COMMIT").await;
        // Logged before the commit, as a worker that it unblocks may get its response first.
        log_step(controller, || "COMMIT".into());
        Ok(self.executor.connection.commit().await?)
    }
}

/// Keeps the columns that earlier statements returned for the same keys.
fn inherit_columns(rows: &mut [QueueRow], earlier_rows: Vec<QueueRow>) {
    let mut earlier_results: HashMap<_, _> =
        earlier_rows.into_iter().map(|row| (row.key.to_canonical(), row.results)).collect();
    for row in rows {
        row.results.splice(..0, earlier_results.remove(&row.key.to_canonical()).unwrap_or_default());
    }
}

fn format_keys(rows: &[QueueRow]) -> String {
    format_ids(&rows.iter().map(|row| &row.key).collect::<Vec<_>>())
}

async fn begin_step(controller: Option<&StepController>, statement: &str) {
    if let Some(controller) = controller {
        controller.begin_step(statement).await;
    }
}

fn log_step(controller: Option<&StepController>, line: impl FnOnce() -> String) {
    if let Some(controller) = controller {
        controller.log(&line());
    }
}
