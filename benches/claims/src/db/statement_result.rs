//! The result of a statement, and the choice of the column that holds its keys.

use std::sync::Arc;

use super::ColumnValue;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StatementResult {
    /// The rows of the last result set.
    pub rows: Vec<ResultRow>,
    /// `None` if there is no result set, or none of its columns can hold keys.
    pub key_column: Option<KeyColumn>,
    /// The rows that a write matched, changed or not. For a statement that returns rows, their number.
    pub affected_row_count: u64,
}

impl StatementResult {
    /// The keys that are integers. `None` without a key column.
    pub fn list_ids(&self) -> Option<Vec<i64>> {
        let index = self.key_column?.index;
        Some(self.rows.iter().filter_map(|row| row.values.get(index)?.to_integer()).collect())
    }

    /// Whether it is one value, which is false or 0.
    pub fn is_false(&self) -> bool {
        matches!(&self.rows[..], [row] if matches!(&row.values[..], [value] if value.to_integer() == Some(0)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ResultRow {
    pub column_names: Arc<[String]>,
    pub values: Vec<ColumnValue>,
}

impl ResultRow {
    pub fn get_value(&self, name: &str) -> Option<&ColumnValue> {
        self.values.get(self.column_names.iter().position(|column| column.eq_ignore_ascii_case(name))?)
    }

    /// As in `id = 4, status = pending`. The value of a sole column stands alone.
    pub fn format_columns(&self) -> String {
        if let [value] = &self.values[..] {
            return value.to_string();
        }
        let columns = self.column_names.iter().zip(&self.values).map(|(name, value)| format!("{name} = {value}"));
        columns.collect::<Vec<_>>().join(", ")
    }
}

/// The column named `id`, else the first of integers, else the first whose name ends in `id`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeyColumn {
    pub index: usize,
    /// Whether its name ends in `id`.
    pub is_named: bool,
    /// Whether another column is as likely to hold the keys.
    pub is_ambiguous: bool,
}

impl KeyColumn {
    fn find(names: &[String], integer_indices: &[usize]) -> Option<Self> {
        if let Some(index) = names.iter().position(|name| name.eq_ignore_ascii_case("id")) {
            return Some(Self { index, is_named: true, is_ambiguous: false });
        }
        let named_indices: Vec<_> =
            (0..names.len()).filter(|&index| names[index].to_ascii_lowercase().ends_with("id")).collect();
        let index = *integer_indices.first().or(named_indices.first())?;
        let is_named = named_indices.contains(&index);
        let is_ambiguous = match (is_named, integer_indices) {
            (true, []) => named_indices.len() > 1,
            (true, [_, others @ ..]) => others.iter().any(|other| named_indices.contains(other)),
            (false, _) => integer_indices.len() > 1 || !named_indices.is_empty(),
        };
        Some(Self { index, is_named, is_ambiguous })
    }
}

/// A result set as it is read.
pub(super) struct ResultSet {
    column_names: Arc<[String]>,
    result: StatementResult,
}

impl ResultSet {
    /// Takes each column's name, and whether it holds integers.
    pub fn new<'a>(columns: impl Iterator<Item = (&'a str, bool)>) -> Self {
        let (mut names, mut integer_indices) = (Vec::new(), Vec::new());
        for (name, is_integer) in columns {
            integer_indices.extend(is_integer.then_some(names.len()));
            names.push(name.to_owned());
        }
        let key_column = KeyColumn::find(&names, &integer_indices);
        Self { column_names: names.into(), result: StatementResult { key_column, ..StatementResult::default() } }
    }

    pub fn has_keys(&self) -> bool {
        self.result.key_column.is_some()
    }

    pub fn add_row(&mut self, values: impl Iterator<Item = ColumnValue>) {
        self.result.affected_row_count += 1;
        self.result.rows.push(ResultRow { column_names: self.column_names.clone(), values: values.collect() });
    }
}

impl From<ResultSet> for StatementResult {
    fn from(result_set: ResultSet) -> Self {
        result_set.result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_column_is_chosen_by_name_and_type() {
        // An integer column has a `#`.
        for (columns, expected) in [
            ("#tries ID", Some((1, false))),
            ("payload #job", Some((1, false))),
            ("#job_id #tries", Some((0, false))),
            ("#job_id #queue_id", Some((0, true))),
            ("#tries #job", Some((0, true))),
            ("job_uuid #tries", Some((1, true))),
            ("payload job_uuid", Some((1, false))),
            ("job_id worker_id", Some((0, true))),
            ("payload", None),
        ] {
            let result_set =
                ResultSet::new(columns.split(' ').map(|name| (name.trim_matches('#'), name.contains('#'))));
            let key_column = result_set.result.key_column;
            assert_eq!(key_column.map(|column| (column.index, column.is_ambiguous)), expected, "{columns}");
        }
    }
}
