//! Rejects a statement that would leave the scratch database or schema.
//!
//! Unqualified names need no check, as they resolve inside it. What remains is a qualified name, a change of the
//! session's database, schema or role, a command on the whole server, and session state on a pooled connection.

mod keywords;
mod names;
mod pooler;

use self::keywords::{
    APPLICATION_LOCKS, COMMAND_PREFIXES, DATABASE_COMMANDS, DATABASE_FUNCTIONS, DATABASE_OBJECTS, GLOBAL_SCOPES,
    IDENTITY_SETTINGS, RESERVED_MYSQL_COMMANDS, SCHEMA_OBJECTS, SERVER_NAME_PREFIXES, SERVER_OBJECTS, SERVER_PHRASES,
    SESSION_LOCKS, list_server_commands,
};
use self::pooler::{check_session_state, check_transaction_control, describe_session_state};
use crate::Dialect;
use crate::sql::{Escapes, Token, TokenKind, starts_with_phrase, tokenize};

/// A routine body may hold dynamic SQL, which may define a routine, and so on.
const MAX_STRING_DEPTH: usize = 8;

/// What a strategy may not do on one server.
#[derive(Clone, Debug)]
pub struct Guard {
    pub dialect: Dialect,
    /// The databases that a qualified name could reach.
    pub other_databases: Vec<String>,
    /// The other schemas of the database, if the scratch schema is in the user's database.
    pub other_schemas: Option<Vec<String>>,
    /// Whether other clients inherit the session after each transaction.
    pub is_pooled: bool,
    /// Whether the server itself confines SQL that is assembled at run time.
    pub allows_dynamic_sql: bool,
}

impl Guard {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, other_databases: Vec::new(), other_schemas: None, is_pooled: false, allows_dynamic_sql: false }
    }

    /// The error says why `sql` is rejected.
    pub fn check(&self, sql: &str) -> Result<(), String> {
        let modes: &[_] = match self.dialect {
            Dialect::Postgresql | Dialect::Mysql => &[Escapes::Standard, Escapes::Backslash],
            Dialect::Sqlite | Dialect::Sqlserver => &[Escapes::Standard],
        };
        modes.iter().try_for_each(|&escapes| self.check_code(sql, escapes, 0))
    }

    fn check_code(&self, sql: &str, escapes: Escapes, depth: usize) -> Result<(), String> {
        if depth > MAX_STRING_DEPTH {
            return Err(format!("SQL is nested in more than {MAX_STRING_DEPTH} levels of strings"));
        }
        let tokens = tokenize(sql, self.dialect, escapes);
        self.check_names(&tokens)?;
        if self.dialect == Dialect::Postgresql && self.other_schemas.is_some() {
            names::check_names_are_literal(sql, &tokens)?;
        }
        for (index, token) in tokens.iter().enumerate() {
            let (before, rest) = tokens.split_at(index);
            let command = rest.split(|token| token.is(";")).next().unwrap_or_default();
            if token.kind == TokenKind::String {
                self.check_string(token, before, escapes, depth)?;
            } else if token.is_name() {
                self.check_function(command)?;
                if !before.last().is_some_and(|previous| previous.is_any(&[".", "@"])) {
                    self.check_keyword(before, command)?;
                }
            }
        }
        if self.is_pooled && depth == 0 { check_transaction_control(&tokens) } else { Ok(()) }
    }

    /// A string may be a routine body or dynamic SQL, or in PostgreSQL a name, as in `nextval('app.ids')`.
    fn check_string(&self, string: &Token, before: &[Token], escapes: Escapes, depth: usize) -> Result<(), String> {
        let command = before.rsplit(|token| token.is(";")).next().unwrap_or_default();
        let is_body = self.dialect == Dialect::Postgresql
            && (command.last().is_some_and(|previous| previous.is_any(&["as", "do"]))
                || command.first().is_some_and(|first| first.is("do")));
        if is_body || (0..command.len()).any(|index| self.is_dynamic_sql(&command[index..])) {
            self.check_code(&string.text, escapes, depth + 1)
        } else if self.dialect == Dialect::Postgresql {
            self.check_names(&tokenize(&string.text, self.dialect, escapes))
        } else {
            Ok(())
        }
    }

    fn check_names(&self, tokens: &[Token]) -> Result<(), String> {
        names::check_qualifiers(tokens, self.dialect, &self.other_databases, self.other_schemas.as_deref())
    }

    /// `tokens` starts with a name, which may be quoted or qualified.
    fn check_function(&self, tokens: &[Token]) -> Result<(), String> {
        let [Token { text: name, .. }, rest @ ..] = tokens else { return Ok(()) };
        let is_call = starts_with_phrase(rest, "(");
        let is_system_procedure = self.dialect == Dialect::Sqlserver
            && (name.starts_with("sp_") || name.starts_with("xp_"))
            && !APPLICATION_LOCKS.contains(&name.as_str());
        if is_system_procedure
            || is_call && SERVER_NAME_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            || is_call && self.other_schemas.is_some() && DATABASE_FUNCTIONS.contains(&name.as_str())
        {
            return Err(describe_escape(name));
        }
        if is_call && self.is_pooled && SESSION_LOCKS.contains(&name.as_str()) {
            return Err(describe_session_state(name, &name.replace("advisory_", "advisory_xact_")));
        }
        if is_call && name == "set_config" { self.check_set_config(&rest[1..]) } else { Ok(()) }
    }

    fn check_set_config(&self, arguments: &[Token]) -> Result<(), String> {
        let is_known_setting = matches!(arguments, [setting, comma, ..]
            if setting.kind == TokenKind::String && comma.is(",") && !IDENTITY_SETTINGS.contains(&setting.text.as_str()));
        if !is_known_setting {
            return Err(describe_escape("set_config"));
        }
        let mut depth = 1;
        let end = arguments.iter().position(|token| {
            depth += i32::from(token.is("(")) - i32::from(token.is(")"));
            depth == 0
        });
        let is_local = matches!(&arguments[..end.unwrap_or(0)], [.., comma, last] if comma.is(",") && last.is("true"));
        if self.is_pooled && !is_local { Err(describe_session_state("set_config", "SET LOCAL")) } else { Ok(()) }
    }

    /// `command` runs from the keyword to the next `;`.
    fn check_keyword(&self, before: &[Token], command: &[Token]) -> Result<(), String> {
        let find = |phrases: &[&str]| {
            phrases.iter().find(|phrase| starts_with_phrase(command, phrase)).map(|phrase| phrase.to_uppercase())
        };
        if let Some(phrase) = find(SERVER_PHRASES) {
            return Err(describe_escape(&phrase));
        }
        if self.is_dynamic_sql(command) && !self.allows_dynamic_sql {
            return Err("dynamic SQL could name any table on this server; write the statement out, \
                        or omit --url to use a temporary server"
                .into());
        }
        let is_command_start = self.is_command_start(before, command);
        self.check_definition(command, is_command_start)?;
        if self.is_pooled {
            check_session_state(command, is_command_start)?;
        }
        if !is_command_start {
            return Ok(());
        }
        match find(list_server_commands(self.dialect))
            .or_else(|| self.other_schemas.as_ref().and(find(DATABASE_COMMANDS)))
        {
            Some(phrase) => Err(describe_escape(&phrase)),
            None => self.check_setting(command),
        }
    }

    fn is_command_start(&self, before: &[Token], command: &[Token]) -> bool {
        let [first, rest @ ..] = command else { return false };
        let is_reserved = match self.dialect {
            // T-SQL needs no separator between commands.
            Dialect::Sqlserver => first.is_any(list_server_commands(self.dialect)),
            Dialect::Mysql => first.is_any(RESERVED_MYSQL_COMMANDS),
            Dialect::Postgresql | Dialect::Sqlite => false,
        };
        // A column or variable, as in `THEN copy ELSE` or `; copy := 1`, is no command.
        let is_operand =
            rest.first().is_some_and(|next| next.is_any(&["end", "else", "when", "in", ":", "=", ".", ","]));
        is_reserved
            || before.last().is_none_or(|previous| previous.is(";") || previous.is_any(COMMAND_PREFIXES)) && !is_operand
    }

    fn is_dynamic_sql(&self, tokens: &[Token]) -> bool {
        let [first, rest @ ..] = tokens else { return false };
        match self.dialect {
            Dialect::Sqlite => false,
            Dialect::Postgresql => {
                first.is("execute") && !rest.first().is_some_and(|next| next.is_any(&["function", "procedure"]))
            }
            Dialect::Mysql => first.is_any(&["prepare", "execute"]),
            Dialect::Sqlserver => {
                // `EXEC @status = procedure` assigns the return value.
                let target = if rest.get(2).is_some_and(|token| token.is("=")) { &rest[3..] } else { rest };
                first.is_any(&["exec", "execute"]) && target.first().is_some_and(|next| next.is_any(&["(", "@", "as"]))
            }
        }
    }

    /// Only an object that is removed with the scratch database or schema may be created, altered or dropped.
    fn check_definition(&self, command: &[Token], is_command_start: bool) -> Result<(), String> {
        let [verb, rest @ ..] = command else { return Ok(()) };
        if !verb.is_any(&["create", "alter", "drop"]) && !starts_with_phrase(command, "comment on") {
            return Ok(());
        }
        // In MySQL a schema is a database.
        let owns_database = self.other_schemas.is_none() && self.dialect != Dialect::Mysql;
        let is_allowed = |kind: &Token| kind.is_any(SCHEMA_OBJECTS) || owns_database && kind.is_any(DATABASE_OBJECTS);
        let rejected_kind = if is_command_start {
            let is_kind = |token: &&Token| {
                [SCHEMA_OBJECTS, DATABASE_OBJECTS, SERVER_OBJECTS].iter().any(|kinds| token.is_any(kinds))
            };
            rest.iter().find(is_kind).or(rest.first()).filter(|kind| !is_allowed(kind))
        } else {
            // This may be a clause of `ALTER TABLE`, such as `DROP DEFAULT`.
            rest.first().filter(|kind| (kind.is_any(SERVER_OBJECTS) || kind.is("schema")) && !is_allowed(kind))
        };
        rejected_kind
            .map_or(Ok(()), |kind| Err(describe_escape(&format!("{} {}", verb.text, kind.text).to_uppercase())))
    }

    fn check_setting(&self, command: &[Token]) -> Result<(), String> {
        let [verb, rest @ ..] = command else { return Ok(()) };
        let setting = rest.iter().find(|token| !token.is_any(&["local", "session"]));
        let is_identity = setting.is_some_and(|name| name.is_name() && IDENTITY_SETTINGS.contains(&name.text.as_str()));
        let is_global = command
            .array_windows()
            .any(|[previous, scope]| previous.is_any(&["set", ",", "@"]) && scope.is_any(GLOBAL_SCOPES));
        let is_search_path = self.other_schemas.is_some() && setting.is_some_and(|name| name.is("schema"));
        let resets_too_much =
            self.dialect == Dialect::Mysql || is_identity || setting.is_some_and(|name| name.is("all"));
        if verb.is("set") && (is_identity || is_global || is_search_path) || verb.is("reset") && resets_too_much {
            let name = setting.map_or("", |name| &name.text);
            return Err(describe_escape(&format!("{} {name}", verb.text).to_uppercase()));
        }
        Ok(())
    }
}

fn describe_escape(construct: &str) -> String {
    format!("`{construct}` could act outside the scratch database or schema; remove it")
}

#[cfg(test)]
mod tests;
