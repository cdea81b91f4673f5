//! hookproof's own SQL on the scratch tables, in each dialect.

use std::fmt::Write;

use crate::db::format_placeholder;
use crate::scratch::generate_table_name;
use crate::strategy::TABLE_PLACEHOLDER;
use crate::{Dialect, Strategy};

/// SQL Server takes 1,000 rows in one `VALUES`.
pub const ROWS_PER_INSERT: usize = 500;
const PAYLOAD_BYTES: usize = 200;

/// A row to add.
#[derive(Clone, Copy)]
pub struct Row {
    pub id: i64,
    /// In Unix milliseconds.
    pub due: i64,
}

#[derive(Clone, Copy)]
pub enum Status {
    Pending,
    Done,
}

pub struct Table {
    /// The value of `{{table}}`.
    pub name: String,
    /// The table that most likely holds the queue.
    pub queue_table: String,
    dialect: Dialect,
}

impl Table {
    pub fn with_new_name(dialect: Dialect) -> Self {
        let name = generate_table_name();
        Self { queue_table: name.clone(), name, dialect }
    }

    /// If `create` uses only real names, `{{table}}` stands for the table that `seed` fills.
    pub fn for_strategy(strategy: &Strategy) -> Self {
        let (mut table, own_tables) = (Self::with_new_name(strategy.dialect), strategy.list_queue_tables());
        let Some(first) = own_tables.first() else { return table };
        table.queue_table = first.full_name.replace(TABLE_PLACEHOLDER, &table.name);
        if !strategy.created_objects.iter().any(|object| object.name.contains(TABLE_PLACEHOLDER)) {
            table.name.clone_from(&first.full_name);
        }
        table
    }

    pub fn format_create(&self) -> [String; 2] {
        let name = &self.name;
        let (id, word, payload) = match self.dialect {
            Dialect::Sqlite => ("INTEGER", "TEXT", "TEXT"),
            Dialect::Postgresql => ("BIGINT", "TEXT", "TEXT"),
            Dialect::Mysql => ("BIGINT", "VARCHAR(100)", "TEXT"),
            // Text is bound as NVARCHAR, and any other type would cost the index seek.
            Dialect::Sqlserver => ("BIGINT", "NVARCHAR(100)", "VARCHAR(1000)"),
        };
        [
            format!(
                "CREATE TABLE {name} (id {id} NOT NULL PRIMARY KEY, status {word} NOT NULL, \
                 next_retry_at BIGINT NOT NULL, claimed_by {word} NULL, payload {payload} NOT NULL)"
            ),
            format!("CREATE INDEX {name}_due ON {name} (status, next_retry_at)"),
        ]
    }

    /// Each row has two parameters: its id and its due time.
    pub fn format_insert(&self, row_count: usize, status: Status) -> String {
        let (status, payload) =
            (if let Status::Pending = status { "pending" } else { "done" }, "x".repeat(PAYLOAD_BYTES));
        let mut sql = format!("INSERT INTO {} (id, status, next_retry_at, payload) VALUES ", self.queue_table);
        for index in 0..row_count {
            let [id, due] = [1, 2].map(|position| format_placeholder(self.dialect, 2 * index + position));
            let _ = write!(sql, "({id}, '{status}', {due}, '{payload}'),");
        }
        sql.pop();
        sql
    }

    /// A query for the quoted name of each table in the scratch database, or in the scratch schema.
    pub fn format_table_list(&self, is_in_scratch_schema: bool) -> String {
        match self.dialect {
            Dialect::Sqlite => {
                r#"SELECT printf('"%w"', name) FROM pragma_table_list WHERE type = 'table' AND name NOT GLOB 'sqlite_*' ORDER BY 1"#.into()
            }
            Dialect::Postgresql => format!(
                "SELECT format('%I.%I', schemaname, tablename) FROM pg_tables WHERE schemaname {} ORDER BY 1",
                if is_in_scratch_schema { "= current_schema()" } else { "!~ '^pg_|^information_schema$'" }
            ),
            Dialect::Mysql => "SELECT CONCAT('`', REPLACE(table_name, '`', '``'), '`') FROM information_schema.tables \
                               WHERE table_schema = DATABASE() AND table_type <> 'VIEW' ORDER BY 1"
                .into(),
            Dialect::Sqlserver => format!(
                "SELECT QUOTENAME(SCHEMA_NAME(schema_id)) + N'.' + QUOTENAME(name) FROM sys.tables WHERE {} ORDER BY 1",
                if is_in_scratch_schema { "schema_id = SCHEMA_ID()" } else { "is_ms_shipped = 0" }
            ),
        }
    }

    /// A query for the bytes of `tables` with their indexes. `None` for SQLite, whose file is measured.
    pub fn format_size_query(&self, tables: &[String]) -> Option<String> {
        let join_names = |format_name: fn(String) -> String, separator| {
            tables.iter().map(|name| format_name(name.replace('\'', "''"))).collect::<Vec<_>>().join(separator)
        };
        Some(match self.dialect {
            Dialect::Sqlite => return None,
            Dialect::Postgresql => {
                format!("SELECT {} AS id", join_names(|name| format!("pg_total_relation_size('{name}')"), " + "))
            }
            // InnoDB estimates these columns.
            Dialect::Mysql => format!(
                "SELECT CAST(SUM(data_length + index_length) AS SIGNED) AS id FROM information_schema.tables \
                 WHERE table_schema = DATABASE() AND table_name IN ({})",
                join_names(|name| format!("'{}'", name.trim_matches('`')), ", ")
            ),
            Dialect::Sqlserver => format!(
                "SELECT CAST(SUM(used_pages) AS bigint) * 8192 AS id FROM sys.partitions \
                 JOIN sys.allocation_units ON container_id = partition_id WHERE object_id IN ({})",
                join_names(|name| format!("OBJECT_ID(N'{name}')"), ", ")
            ),
        })
    }

    pub fn format_pending_query(&self, now: i64) -> String {
        format!("SELECT id FROM {} WHERE status = 'pending' AND next_retry_at <= {now}", self.queue_table)
    }

    pub fn format_gather_statistics(&self, name: &str) -> String {
        match self.dialect {
            Dialect::Sqlite | Dialect::Postgresql => format!("ANALYZE {name}"),
            Dialect::Mysql => format!("ANALYZE TABLE {name}"),
            // Without the option, the command turns automatic updates on again.
            Dialect::Sqlserver => format!(
                "IF EXISTS (SELECT 1 FROM sys.stats WHERE object_id = OBJECT_ID(N'{}') AND no_recompute = 1) \
                 UPDATE STATISTICS {name} WITH NORECOMPUTE ELSE UPDATE STATISTICS {name}",
                name.replace('\'', "''")
            ),
        }
    }

    /// A statement that disables automatic statistics updates.
    pub fn format_freeze_statistics(&self, name: &str) -> Option<String> {
        match self.dialect {
            Dialect::Sqlite => None,
            Dialect::Sqlserver => Some(format!("UPDATE STATISTICS {name} WITH NORECOMPUTE")),
            Dialect::Postgresql => Some(format!("ALTER TABLE {name} SET (autovacuum_enabled = false)")),
            Dialect::Mysql => Some(format!("ALTER TABLE {name} STATS_AUTO_RECALC = 0")),
        }
    }

    pub fn format_delete(&self) -> String {
        format!("DELETE FROM {}", self.queue_table)
    }

    pub fn format_drop(&self) -> String {
        format!("DROP TABLE IF EXISTS {}", self.name)
    }
}
