//! Selects the statements of a `schema_file` that define the schema.

use super::Statement;
use super::template::Template;
use crate::Dialect;
use crate::sql::{ScriptStatement, Token, split_script, starts_with_phrase};

/// A dump starts with one of these.
const DUMP_HEADERS: &[&str] = &[
    "-- PostgreSQL database dump",
    "-- MySQL dump",
    "-- MariaDB dump",
    "PRAGMA foreign_keys=OFF;\nBEGIN TRANSACTION;",
];
const HEADER_LENGTH: usize = 500;
/// The rest of the file undoes the migration, for dbmate, goose and sql-migrate.
const DOWN_MARKERS: &[&str] = &["-- migrate:down", "-- +goose Down", "-- +migrate Down"];
/// These concern the server, the original database or its accounts. hookproof commits each statement by itself.
const OMITTED_COMMANDS: &[&str] = &[
    "grant",
    "revoke",
    "alter default privileges",
    "comment on",
    "create database",
    "alter database",
    "drop database",
    "use",
    "create role",
    "create user",
    "alter role",
    "create schema public",
    "create publication",
    "alter publication",
    "create table sqlite_sequence",
    "create table sqlite_stat1",
    "create table sqlite_stat4",
    "start transaction",
    "commit",
];
/// In a dump, these load the application's rows.
const DATA_COMMANDS: &[&str] =
    &["insert", "replace", "delete", "lock", "unlock", "select pg_catalog . setval", "select pg_catalog . set_config"];
const MAX_DISPLAYED_LENGTH: usize = 200;

pub fn parse_schema(file_name: &str, text: &str, dialect: Dialect) -> Vec<Statement> {
    let header = &text[..text.floor_char_boundary(HEADER_LENGTH)];
    let is_dump = DUMP_HEADERS.iter().any(|marker| header.contains(marker));
    let end = DOWN_MARKERS.iter().filter_map(|marker| text.find(marker)).min().unwrap_or(text.len());
    let (mut line, mut counted_length) = (1, 0);
    let definitions = split_script(&text[..end], dialect).filter(|found| !is_omitted(&found.tokens, dialect, is_dump));
    definitions
        .map(|found| {
            let start = found.tokens[0].range.start;
            line += text[counted_length..found.offset + start].matches('\n').count();
            counted_length = found.offset + start;
            let code = &found.sql[start..];
            let displayed = &code[..code.floor_char_boundary(MAX_DISPLAYED_LENGTH)];
            let template = Template::from_sql(adapt_definition(&found, dialect));
            Statement::new(displayed, template, format!("{file_name}:{line}"), 0..0)
        })
        .collect()
}

fn is_omitted(tokens: &[Token], dialect: Dialect, is_dump: bool) -> bool {
    let starts_with_any = |phrases: &[&str]| phrases.iter().any(|phrase| starts_with_phrase(tokens, phrase));
    if dialect == Dialect::Sqlserver {
        // A batch may go on after any other command.
        return matches!(tokens, [command, _] | [command, _, _] if command.is("use"));
    }
    let is_setting = starts_with_any(&["set"]);
    let sets_owner =
        matches!(tokens, [alter, .., owner, to, _] if alter.is("alter") && owner.is("owner") && to.is("to"));
    starts_with_any(OMITTED_COMMANDS)
        || sets_owner
        || starts_with_any(&["begin"]) && tokens.len() <= 2
        || is_setting && tokens.iter().any(|token| token.is_any(&["global", "sql_log_bin", "authorization"]))
        // An older server rejects the settings of a newer pg_dump.
        || is_dump && (starts_with_any(DATA_COMMANDS) || is_setting && dialect == Dialect::Postgresql)
}

fn adapt_definition(ScriptStatement { sql, tokens, .. }: &ScriptStatement<'_>, dialect: Dialect) -> String {
    let is_routine = tokens.iter().take(4).any(|token| token.is_any(&["function", "procedure"]));
    match dialect {
        // pg_dump writes each function before the tables that it names.
        Dialect::Postgresql if is_routine => format!("SET LOCAL check_function_bodies = off; {sql}"),
        // Only a privileged account may name another as `DEFINER=user@host`.
        Dialect::Mysql => {
            let is_definer =
                |[definer, equals, _, at, _]: &&[Token; 5]| definer.is("definer") && equals.is("=") && at.is("@");
            match tokens.array_windows().find(is_definer) {
                Some([first, .., last]) => [&sql[..first.range.start], &sql[last.range.end..]].concat(),
                None => (*sql).into(),
            }
        }
        _ => (*sql).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_definitions(text: &str, dialect: Dialect) -> Vec<String> {
        let describe = |statement: Statement| {
            let sql = statement.template.render_sample(dialect);
            format!("{} {}", statement.location, sql.lines().last().unwrap().trim())
        };
        parse_schema("s", text, dialect).into_iter().map(describe).collect()
    }

    #[test]
    fn a_dump_loses_its_rows_accounts_and_settings() {
        let text = "--\n-- PostgreSQL database dump\n--\nSET transaction_timeout = 0;\n\
                    SELECT pg_catalog.set_config('search_path', '', false);\nCREATE TABLE public.jobs (a int[] DEFAULT '{{1}}');\n\
                    ALTER TABLE public.jobs OWNER TO app;\nINSERT INTO public.jobs VALUES (1);\nGRANT ALL ON public.jobs TO app;";
        assert_eq!(
            list_definitions(text, Dialect::Postgresql),
            ["s:6 CREATE TABLE public.jobs (a int[] DEFAULT '{{1}}')"]
        );
        let text = "-- MySQL dump 10.13\nSET @@GLOBAL.GTID_PURGED='';\nUSE `app`;\n/*!40014 SET FOREIGN_KEY_CHECKS=0 */;\n\
                    /*!50003 CREATE*/ /*!50017 DEFINER=`root`@`%`*/ /*!50003 TRIGGER t */;\nLOCK TABLES jobs WRITE;";
        assert_eq!(
            list_definitions(text, Dialect::Mysql),
            ["s:4 /*!40014 SET FOREIGN_KEY_CHECKS=0 */", "s:5 /*!50003 CREATE*/ /*!50017 */ /*!50003 TRIGGER t */"]
        );
    }

    #[test]
    fn a_migration_keeps_its_rows_and_ends_before_its_reversal() {
        let text = "BEGIN;\nCREATE TABLE queues (name text);\nINSERT INTO queues VALUES ('a');\nCOMMIT;\n-- +goose Down\nDROP TABLE queues;";
        assert_eq!(
            list_definitions(text, Dialect::Sqlite),
            ["s:2 CREATE TABLE queues (name text)", "s:3 INSERT INTO queues VALUES ('a')"]
        );
    }
}
