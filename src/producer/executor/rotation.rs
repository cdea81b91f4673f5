//! Generates signing secrets, and rotates one with the `[[rotate]]` steps.

use base64::Engine;

use super::context::ExecutionContext;
use super::{Scope, StepError, step};
use crate::producer::file::Section;
use crate::producer::file::variable_analysis::NEW_SECRET_VARIABLE;

pub fn generate_secret() -> Result<String, String> {
    let mut key = [0; 32];
    getrandom::fill(&mut key).map_err(|error| format!("cannot generate a secret: {error}"))?;
    Ok(format!("whsec_{}", base64::engine::general_purpose::STANDARD.encode(key)))
}

/// Runs the steps in a subscription's `scope`, adds their captures to it, and returns the new secret. `scope` keeps the
/// old one, which the producer may still sign with.
pub async fn rotate_secret(context: &ExecutionContext, scope: &mut Scope) -> Result<String, StepError> {
    let _trace_guard = context.guard_trace(Section::Rotate);
    let read_new_secret = |scope: &Scope| {
        let value = context.create_renderer(scope).resolve_variable(NEW_SECRET_VARIABLE);
        value.map(|value| value.map(|value| value.to_string())).map_err(|error| context.create_error(&error))
    };
    let old_secret = scope.secret().map(str::to_owned);
    let offered = match read_new_secret(scope)? {
        Some(secret) => secret,
        None => generate_secret().map_err(|error| context.create_error(&error))?,
    };
    context.secrets().register(&offered);
    scope.set(NEW_SECRET_VARIABLE, &offered);
    step::run_section(context, Section::Rotate, scope).await?;
    let captures_secret = context.target.file.rotate.iter().any(|step| step.capture.contains_key("secret"));
    let captured = scope.secret().filter(|_| captures_secret).map(str::to_owned);
    let new_secret = captured.or(read_new_secret(scope)?).unwrap_or(offered);
    context.secrets().register(&new_secret);
    match old_secret {
        Some(old) if old == new_secret => {
            Err(context.create_error("[[rotate]] gave a `new_secret` equal to the old one"))
        }
        Some(old) => {
            scope.set("secret", &old);
            Ok(new_secret)
        }
        None => Ok(new_secret),
    }
}
