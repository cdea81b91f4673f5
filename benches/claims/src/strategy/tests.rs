use std::assert_matches;

use super::*;
use crate::claim::QueueRow;
use crate::db::ColumnValue;

fn parse_claim(statements: &[&str]) -> Result<Strategy, StrategyError> {
    Strategy::parse("ours.toml", &format!("dialect = 'postgresql'\nclaim = {statements:?}"))
}

fn render_statement(sql: &str, ids: &[i64]) -> (String, usize) {
    let strategy = parse_claim(&["SELECT id FROM {{table}}", sql]).unwrap();
    let rows: Vec<_> = ids.iter().map(|&id| QueueRow::from_key(ColumnValue::Int(id))).collect();
    let bindings = Bindings { batch_size: 10, rows: &rows, ..Bindings::default() };
    let template = &strategy.claim[1].template;
    (template.render_sql(Dialect::Postgresql, "q", &bindings), template.collect_values(&bindings).unwrap().len())
}

#[test]
fn built_in_strategies_match_the_documentation() {
    let names = |dialect| {
        let strategies = Strategy::list_built_in(dialect);
        assert!(strategies.iter().all(|strategy| strategy.dialect == dialect));
        strategies.into_iter().map(|strategy| strategy.name).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        Dialect::ALL.map(names),
        [
            "cas cas-batch single-statement",
            "cas cas-batch skip-locked single-statement",
            "cas cas-batch skip-locked",
            "cas cas-batch readpast"
        ]
    );
}

#[test]
fn values_are_bound_and_names_are_inlined() {
    let sql = "UPDATE {{ Table }} SET a = '{{worker}}', b = 'it''s {{table}}', c = '{{1},{2}}' -- don't {{now}}\n\
               WHERE id IN ({{ids}}) LIMIT {{batch}}";
    let expected =
        "UPDATE q SET a = $1, b = 'it''s q', c = '{{1},{2}}' -- don't {{now}}\nWHERE id IN ($2, $3) LIMIT 10";
    assert_eq!(render_statement(sql, &[7, 8]), (expected.into(), 3));
}

#[test]
fn long_id_list_is_inlined() {
    let (sql, values) = render_statement("SELECT {{now}} WHERE id IN ({{ids}})", &Vec::from_iter(1..=3_000));
    assert!(sql.starts_with("SELECT $1 WHERE id IN (1, 2, ") && sql.ends_with("3000)"));
    assert_eq!(values, 1);
}

#[test]
fn lock_statement_does_not_access_queue_rows() {
    let strategy = parse_claim(&["SELECT GET_LOCK('{{table}}', 5)", "SELECT * FROM {{table}}", "SELECT @id"]).unwrap();
    assert_eq!(
        strategy.claim.iter().map(|statement| statement.accesses_queue_rows).collect::<Vec<_>>(),
        [false, true, true]
    );
}

#[test]
fn a_claim_may_open_its_own_transaction() {
    let strategy = parse_claim(&["begin immediate;", "DELETE FROM {{table}} RETURNING id", "COMMIT"]).unwrap();
    assert_matches!(strategy.transaction, Transaction::OpenedBy(_));
    assert_eq!((strategy.name.as_str(), strategy.claim.len()), ("ours", 1));
}

#[test]
fn invalid_claim_reports_the_cause() {
    let select = "SELECT id FROM {{table}}";
    for (statements, expected) in [
        (&[][..], "never names the scratch table"),
        (&["BEGIN"], "never names the scratch table"),
        (&["SELECT id FROM jobs"], "never names the scratch table"),
        (&["SELECT {{limit}} FROM {{table}}"], "no variable {{limit}}"),
        (&["SELECT id FROM {{table"], "never closed"),
        (&["SELECT 'w-{{worker}}' FROM {{table}}"], "concatenate"),
        (&["DELETE FROM {{table}} WHERE id = {{id}}"], "no ids yet"),
        (&["DELETE FROM {{table}} WHERE id = {{row.id}}"], "no ids yet"),
        (&[select, "SELECT {{row.version}}, {{ids}}"], "but not both"),
        (&[select, "COMMIT", select], "COMMIT last"),
        (&[select, " -- nothing"], "empty"),
    ] {
        let error = parse_claim(statements).unwrap_err().to_string();
        assert!(error.contains(expected), "{statements:?}: {error}");
    }
}

#[test]
fn a_placeholder_is_reported_at_its_line() {
    let text = "dialect = 'postgresql'\nclaim = [\"\"\"SELECT id FROM {{table}} -- $1 is the limit\n LIMIT $1\"\"\"]";
    let error = Strategy::parse("ours.toml", text).unwrap_err();
    assert!(error.message.contains("`$1`") && error.message.contains("{{batch}}"), "{error}");
    assert_eq!(error.span, text.rfind("$1").map(|start| start..start + 2).unwrap());
}

#[test]
fn a_lease_needs_a_unit_and_a_measurable_length() {
    let parse = |lease| {
        Strategy::parse("a", &format!("dialect = 'pg'\nlease = '{lease}'\nclaim = ['SELECT id FROM {{{{table}}}}']"))
    };
    assert_eq!(parse(" 1H 30 min").unwrap().lease, Some(Duration::from_mins(90)));
    for lease in ["30", "500ms", "2 weeks"] {
        assert!(parse(lease).unwrap_err().message.contains("from 1s to 6d"), "{lease}");
    }
}

#[test]
fn the_queue_table_is_found_under_its_real_name() {
    let text = r#"dialect = "postgresql"
        create = ["CREATE TABLE tenants (id int); CREATE TEMP TABLE picked (id int)",
          'CREATE UNLOGGED TABLE IF NOT EXISTS queue."Jobs" (id int)', "CREATE OR REPLACE FUNCTION take() RETURNS int"]
        seed = ['INSERT INTO queue."Jobs" VALUES ({{id}})']
        claim = ["SELECT pg_advisory_xact_lock(hashtext('take'))", "SELECT take()"]"#;
    let strategy = Strategy::parse("ours.toml", text).unwrap();
    let tables: Vec<_> = strategy.list_queue_tables().iter().map(|table| table.full_name.as_str()).collect();
    assert_eq!(tables, [r#"queue."Jobs""#, "tenants"]);
    assert_eq!(strategy.claim.iter().map(|statement| statement.accesses_queue_rows).collect::<Vec<_>>(), [false, true]);
}

#[test]
fn ids_render_as_an_array_in_array_functions() {
    let (sql, values) =
        render_statement("SELECT 1 WHERE id = any ( {{ids}}::bigint[]) OR id = ANY(ARRAY[{{ids}}])", &[7, 8]);
    assert_eq!((&*sql, values), ("SELECT 1 WHERE id = any ( ARRAY[$1, $2]::bigint[]) OR id = ANY(ARRAY[$3, $4])", 4));
}

#[test]
fn a_no_break_space_is_a_space_outside_a_string() {
    let template = template::Template::parse("SELECT\u{a0}'a\u{a0}b'", Dialect::Sqlite, &[]).unwrap();
    assert_eq!(template.render_sql(Dialect::Sqlite, "q", &Bindings::default()), "SELECT 'a\u{a0}b'");
}
