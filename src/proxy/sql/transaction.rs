//! Attributes a transaction's effect and marker to its COMMIT.

use std::sync::Arc;

use crate::proxy::StatementResult;
use crate::proxy::decoder::{Context, Event};
use crate::proxy::marker::MarkerMatch;
use crate::proxy::statement::{SentStatement, Source, StatementKind};

/// What a statement's response has shown so far.
#[derive(Default)]
pub struct Outcome {
    pub has_changed_rows: bool,
    pub first_row_shape: Option<u32>,
    pub has_failed: bool,
    pub marker_match: MarkerMatch,
}

#[derive(Default)]
pub struct Transaction {
    /// With the shape of its response.
    last_effective_source: Option<(Arc<Source>, u32)>,
    marker_match: MarkerMatch,
}

impl Transaction {
    /// `in_flight` has the statements that were sent earlier and have not completed.
    pub fn start_statement<'a>(
        &self,
        source: Arc<Source>,
        marker_match: MarkerMatch,
        in_flight: impl DoubleEndedIterator<Item = &'a SentStatement>,
        context: Context,
    ) -> SentStatement {
        let mut statement = SentStatement::new(source, marker_match, context);
        statement.last_effective_source = self.last_effective_source.as_ref().map(|(source, _)| source.clone());
        // The effects of a pipelined transaction are not known yet, so the last statement that may have one is used.
        if get_kind(&statement, context) == StatementKind::Commit
            && let Some(previous) = in_flight.rev().find(|sent| get_kind(sent, context) != StatementKind::Utility)
        {
            let is_in_transaction = get_kind(previous, context) == StatementKind::Other;
            statement.last_effective_source = is_in_transaction.then(|| previous.source.clone());
        }
        statement
    }

    pub fn complete_statement(&mut self, statement: SentStatement, outcome: Outcome, context: Context) -> Event {
        let kind = get_kind(&statement, context);
        let mut marker_match = statement.marker_match;
        marker_match |= outcome.marker_match;
        self.marker_match |= marker_match;
        let mut shape = outcome.first_row_shape.unwrap_or_default();
        let mut has_effect = (outcome.has_changed_rows || outcome.first_row_shape.is_some())
            && !outcome.has_failed
            && matches!(kind, StatementKind::Other | StatementKind::Commit);
        if has_effect {
            self.last_effective_source = Some((statement.source.clone(), shape));
        }
        if kind == StatementKind::Commit {
            marker_match = self.marker_match;
            if let Some((_, committed_shape)) = self.last_effective_source {
                (has_effect, shape) = (!outcome.has_failed, committed_shape);
            }
        }
        if matches!(kind, StatementKind::Commit | StatementKind::Rollback) {
            self.end();
        }
        Event::Response(statement, StatementResult { has_effect, shape, has_marker: marker_match.is_current(context) })
    }

    /// The server has reported that no transaction is open.
    pub fn end(&mut self) {
        *self = Self::default();
    }
}

/// An unarmed proxy does not normalise, and follows transactions by the server's status alone.
fn get_kind(statement: &SentStatement, context: Context) -> StatementKind {
    context.arming_id.map_or(StatementKind::Other, |_| statement.source.describe(context.marker).kind)
}
