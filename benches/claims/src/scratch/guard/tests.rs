use super::*;

fn build_database_guard(dialect: Dialect) -> Guard {
    let other_databases = if dialect == Dialect::Postgresql { Vec::new() } else { vec!["App".into()] };
    Guard { other_databases, allows_dynamic_sql: dialect == Dialect::Postgresql, ..Guard::new(dialect) }
}

fn build_schema_guard(is_pooled: bool) -> Guard {
    Guard { other_schemas: Some(vec!["public".into(), "My App".into()]), is_pooled, ..Guard::new(Dialect::Postgresql) }
}

#[track_caller]
fn assert_rejected(guard: &Guard, cases: &[(&str, &str)]) {
    for (sql, expected) in cases {
        let result = guard.check(sql);
        assert!(result.as_ref().is_err_and(|reason| reason.contains(expected)), "{sql}: {result:?}");
    }
}

#[track_caller]
fn assert_allowed(guard: &Guard, statements: &[&str]) {
    for sql in statements {
        assert_eq!(guard.check(sql), Ok(()), "{sql}");
    }
}

#[test]
fn a_scratch_schema_cannot_be_left() {
    let guard = build_schema_guard(false);
    assert_rejected(
        &guard,
        &[
            ("DELETE FROM public.jobs", "`public` is another schema"),
            ("DELETE FROM app.PUBLIC /* a /* b */ */ . jobs", "another schema"),
            (r#"DELETE FROM "My App"."jobs""#, "`my app` is another schema"),
            (r#"DELETE FROM U&"\0070ublic".jobs"#, "U &"),
            ("SELECT setval('public.jobs_id_seq', 1)", "another schema"),
            ("CREATE FUNCTION f() RETURNS void LANGUAGE sql AS 'DELETE FROM public.jobs'", "another schema"),
            ("DO $a$ BEGIN PERFORM nextval('public.ids'); END $a$", "another schema"),
            ("DO $$ BEGIN EXECUTE 'DELETE FROM ' || name; END $$", "dynamic SQL"),
            ("ALTER TABLE jobs SET SCHEMA public", "another schema"),
            ("SET search_path = public", "search_path"),
            ("SET LOCAL SCHEMA 'public'", "SET SCHEMA"),
            ("SELECT set_config('search_path', 'public', true)", "search_path"),
            ("SELECT set_config(name, 'public', true) FROM names", "set_config"),
            ("DROP SCHEMA IF EXISTS public CASCADE", "DROP SCHEMA"),
            ("CREATE EXTENSION pgcrypto", "CREATE EXTENSION"),
            ("ALTER DEFAULT PRIVILEGES REVOKE ALL ON TABLES FROM app", "ALTER DEFAULT"),
            ("SELECT pg_notify('jobs', '1')", "pg_notify"),
            ("SELECT setval(oid, 1) FROM pg_class WHERE relkind = 'S'", "computed sequence name"),
            (r"SELECT setval(E'\x70ublic.ids', 1)", "numeric escapes"),
            ("VACUUM FULL", "VACUUM"),
        ],
    );
    assert_allowed(
        &guard,
        &[
            "UPDATE jobs j SET role = 'public', copy = CASE WHEN j.a THEN copy ELSE load END -- public.jobs",
            "SELECT pg_catalog.now(), pg_advisory_lock(1), 'drop database app'",
            "CREATE OR REPLACE TRIGGER t AFTER INSERT ON jobs FOR EACH ROW EXECUTE FUNCTION f()",
            "SELECT nextval('ids'::regclass), setval(pg_get_serial_sequence('jobs', 'id'), 1)",
            "DO $$ DECLARE a int; stop boolean; BEGIN stop := true; END $$",
            "ALTER TABLE jobs ALTER COLUMN a DROP DEFAULT",
            "CREATE UNIQUE INDEX ON jobs (role); SET lock_timeout = 5",
        ],
    );
}

#[test]
fn a_scratch_database_allows_any_schema_and_no_server_command() {
    let guard = build_database_guard(Dialect::Postgresql);
    assert_allowed(
        &guard,
        &[
            "CREATE SCHEMA queue; CREATE TABLE queue.jobs (id int); SET search_path = queue, public",
            "CREATE EXTENSION pgcrypto",
            "DO $$ BEGIN EXECUTE format('DELETE FROM %I', 'jobs'); END $$",
        ],
    );
    assert_rejected(
        &guard,
        &[
            ("DROP DATABASE app", "DROP DATABASE"),
            ("SELECT 1; ALTER ROLE app SET work_mem = 64", "ALTER ROLE"),
            ("ALTER SYSTEM SET fsync = off", "ALTER SYSTEM"),
            ("DROP OWNED BY app", "DROP OWNED"),
            ("COMMENT ON DATABASE app IS 'a'", "DATABASE"),
            ("SET SESSION ROLE NONE", "SET ROLE"),
            ("RESET SESSION AUTHORIZATION", "RESET AUTHORIZATION"),
            ("DO $$ BEGIN EXECUTE format('ALTER DATABASE %I RENAME TO b', a); END $$", "ALTER DATABASE"),
            ("COPY jobs TO '/tmp/jobs'", "COPY"),
            ("SELECT public.dblink_exec('dbname=app', 'DELETE FROM jobs')", "dblink_exec"),
        ],
    );
}

#[test]
fn no_session_state_is_left_on_a_pooled_connection() {
    let guard = build_schema_guard(true);
    assert_rejected(
        &guard,
        &[
            ("SET lock_timeout = 5", "use SET LOCAL"),
            ("SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL SERIALIZABLE", "use SET LOCAL"),
            ("SELECT set_config('lock_timeout', lower('5'), false)", "use SET LOCAL"),
            ("SELECT pg_catalog.pg_try_advisory_lock(1)", "use pg_try_advisory_xact_lock"),
            ("CREATE FUNCTION f() RETURNS void AS $$ BEGIN PERFORM pg_advisory_lock(1); END $$", "outlive"),
            ("CREATE TEMP TABLE jobs (id int)", "ON COMMIT DROP"),
            ("SELECT 1 INTO TEMPORARY jobs", "ON COMMIT DROP"),
            ("LISTEN jobs", "LISTEN"),
            ("DECLARE c CURSOR WITH HOLD FOR SELECT 1", "DECLARE"),
            ("SELECT 1; COMMIT; DELETE FROM jobs", "remove COMMIT"),
            ("END; DELETE FROM jobs", "remove END"),
        ],
    );
    assert_allowed(
        &guard,
        &[
            "SET LOCAL lock_timeout = 5; SET TRANSACTION ISOLATION LEVEL SERIALIZABLE",
            "SELECT set_config('lock_timeout', lower('5'), true), pg_advisory_xact_lock(1)",
            "CREATE TEMP TABLE picked ON COMMIT DROP AS SELECT 1",
            "INSERT INTO jobs VALUES (1) ON CONFLICT (id) DO UPDATE SET a = 1; ROLLBACK TO SAVEPOINT a",
            "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; END",
        ],
    );
}

#[test]
fn mysql_cannot_reach_another_database() {
    let guard = build_database_guard(Dialect::Mysql);
    assert_rejected(
        &guard,
        &[
            ("DELETE j FROM q JOIN app.jobs j", "`app` is another database"),
            ("DELETE FROM `APP` # a\n . `jobs`", "another database"),
            (r#"DELETE FROM "app".jobs"#, "another database"),
            ("DELETE FROM /*!50000 app*/.jobs", "another database"),
            (r"SELECT 'it\'s' FROM app.jobs", "another database"),
            (r"SELECT 'c:\' FROM app.jobs", "another database"),
            ("SELECT 1; USE app", "USE"),
            ("DROP SCHEMA app", "DROP SCHEMA"),
            ("CREATE PROCEDURE p() DROP DATABASE app", "DROP DATABASE"),
            ("PREPARE s FROM @sql", "dynamic SQL"),
            ("SET @a = 1, @@GLOBAL.sync_binlog = 0", "SET"),
            ("SET PASSWORD = 'a'", "SET PASSWORD"),
            ("SELECT 1 INTO OUTFILE '/tmp/a'", "INTO OUTFILE"),
        ],
    );
    assert_allowed(
        &guard,
        &[
            "SELECT id FROM jobs USE INDEX (due) WHERE class = 'app.Mailer' FOR UPDATE",
            "CREATE PROCEDURE p() BEGIN DECLARE a INT; SET a = 1; IF a THEN UPDATE jobs SET role = 1; END IF; END",
            "ALTER TABLE jobs CHANGE a b INT, DROP FOREIGN KEY c",
            "CREATE SPATIAL INDEX i ON jobs (area)",
            "SET @role = 1",
        ],
    );
}

#[test]
fn sql_server_cannot_reach_another_database() {
    let guard = build_database_guard(Dialect::Sqlserver);
    assert_rejected(
        &guard,
        &[
            ("DELETE FROM app.dbo.jobs", "another database"),
            ("DELETE FROM [App]..jobs", "another database"),
            ("DELETE FROM linked.other.dbo.jobs", "another server"),
            ("SELECT 1 USE app", "USE"),
            ("SELECT 1 DROP DATABASE app", "DROP DATABASE"),
            ("EXEC ('DELETE FROM jobs')", "dynamic SQL"),
            ("EXEC sys.sp_executesql @sql", "sp_executesql"),
            ("CREATE TRIGGER t ON ALL SERVER FOR LOGON AS RETURN", "ON ALL SERVER"),
        ],
    );
    assert_allowed(
        &guard,
        &[
            "UPDATE app SET app.a = 1 OUTPUT inserted.id FROM dbo.jobs app WITH (READPAST)",
            "DECLARE @status int; EXEC @status = sp_getapplock 'q', 'Exclusive'; EXEC dbo.claim @use = 1",
        ],
    );
}

#[test]
fn sqlite_cannot_open_another_file() {
    let cases = [("ATTACH 'app.db' AS app", "ATTACH"), ("VACUUM INTO 'app.db'", "VACUUM INTO")];
    assert_rejected(&Guard::new(Dialect::Sqlite), &cases);
}
