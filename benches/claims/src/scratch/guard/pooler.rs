//! Rejects session state that the other clients of a connection pooler would inherit.

use crate::sql::{Token, starts_with_phrase};

pub fn check_session_state(command: &[Token], is_command_start: bool) -> Result<(), String> {
    let contains = |phrase| (0..command.len()).any(|index| starts_with_phrase(&command[index..], phrase));
    let starts_with_any = |phrases: &[&str]| phrases.iter().any(|phrase| starts_with_phrase(command, phrase));
    let creates_temporary_object = command.first().is_some_and(|first| first.is_any(&["create", "into"]))
        && command
            .iter()
            .skip(1)
            .find(|token| !token.is_any(&["or", "replace", "local", "global"]))
            .is_some_and(|token| token.is_any(&["temp", "temporary", "pg_temp"]));
    if (creates_temporary_object || starts_with_any(&["pg_temp ."])) && !contains("on commit drop") {
        Err(describe_session_state("a temporary object", "ON COMMIT DROP"))
    } else if !is_command_start || starts_with_any(&["set local", "set transaction", "set constraints"]) {
        Ok(())
    } else if starts_with_any(&["set", "reset"]) {
        Err(describe_session_state("a session setting", "SET LOCAL"))
    } else if starts_with_any(&["listen", "unlisten", "prepare", "deallocate"])
        || starts_with_any(&["declare"]) && contains("with hold")
    {
        Err(describe_session_state(&command[0].text.to_uppercase(), "a plain statement"))
    } else {
        Ok(())
    }
}

/// On a pooled connection the search path is set for one transaction, so a statement must not end it.
pub fn check_transaction_control(tokens: &[Token]) -> Result<(), String> {
    let mut is_in_function_body = false;
    for command in tokens.split(|token| token.is(";")) {
        let Some(first) = command.first() else { continue };
        if is_in_function_body && first.is("end") {
            is_in_function_body = false;
        } else if first.is_any(&["commit", "end", "abort", "rollback"]) && !command.iter().any(|token| token.is("to")) {
            let keyword = first.text.to_uppercase();
            return Err(format!("behind a connection pooler only hookproof may end a transaction; remove {keyword}"));
        }
        is_in_function_body |= command
            .array_windows()
            .any(|[begin, atomic, next]| begin.is("begin") && atomic.is("atomic") && !next.is("end"));
    }
    Ok(())
}

pub fn describe_session_state(construct: &str, replacement: &str) -> String {
    format!(
        "behind a connection pooler, {construct} would outlive its transaction and affect other clients; \
         use {replacement}, or give the server's direct address as --url"
    )
}
