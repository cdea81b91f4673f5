//! hookproof's own SQL, for checking with a vendor's parser.

use crate::Dialect;
use crate::claim::QueueRow;
use crate::db::ColumnValue;
use crate::scratch::list_sqlserver_sql;
use crate::strategy::{Bindings, Strategy};
use crate::table::{Status, Table};

/// Every statement that hookproof generates for `dialect`, rendered with sample values.
pub fn list_sample_sql(dialect: Dialect) -> Vec<String> {
    let table = Table::with_new_name(dialect);
    let rows = &[1, 2].map(ColumnValue::Int).map(QueueRow::from_key);
    let bindings = Bindings { batch_size: 10, rows, ..Default::default() };
    let claims = Strategy::list_built_in(dialect).into_iter().flat_map(|strategy| strategy.claim);
    let mut sql: Vec<_> =
        claims.map(|statement| statement.template.render_sql(dialect, &table.name, &bindings)).collect();
    sql.extend(table.format_create().into_iter().chain(table.format_freeze_statistics(&table.name)));
    sql.extend([
        table.format_insert(2, Status::Pending),
        table.format_pending_query(0),
        table.format_drop(),
        table.format_gather_statistics(&table.name),
        table.format_table_list(false),
        table.format_table_list(true),
    ]);
    sql.extend(table.format_size_query(std::slice::from_ref(&table.name)));
    if dialect == Dialect::Sqlserver {
        sql.extend(list_sqlserver_sql());
    }
    sql
}
