//! Finds the secrets in a target's commands before any of them runs.

use hookproof_checks::redact::Candidate;

use super::Scope;
use super::context::ExecutionContext;
use super::variables::PLACEHOLDER;
use crate::producer::file::database::{DATABASE_ATTRIBUTES, DATABASE_VARIABLE};
use crate::producer::file::{SpannedTemplate, TemplateMap};

/// Registers every argument and `env` value that may be a secret, whatever its name, and the credentials among the
/// variables that commands inherit.
pub fn register_command_secrets(context: &ExecutionContext) {
    let mut scope = Scope::default();
    ["url", "dir", "secret", "self", "ca_file"].iter().for_each(|name| scope.set(name, PLACEHOLDER));
    if context.target.has_database() {
        scope.set_attributes(DATABASE_VARIABLE, DATABASE_ATTRIBUTES.into_iter().map(|name| (name, PLACEHOLDER.into())));
    }
    let renderer = context.create_renderer(&scope).with_placeholders();
    let render =
        |template: &SpannedTemplate| renderer.render_text(template).unwrap_or_else(|_| template.source.clone());
    let register_command = |command: &[SpannedTemplate]| {
        renderer.register_secrets(Candidate::find_in_command(&command.iter().map(render).collect::<Vec<_>>()))
    };
    let register_env = |env: &TemplateMap| {
        env.iter().for_each(|(name, value)| renderer.register_secrets(Candidate::find_in_setting(name, &render(value))))
    };
    for (name, value) in std::env::vars_os() {
        renderer
            .register_secrets(Candidate::find_in_inherited_variable(&name.to_string_lossy(), &value.to_string_lossy()));
    }
    for process in &context.target.file.process {
        process.before.iter().chain([&process.run]).for_each(|command| register_command(command));
        register_env(&process.env);
    }
    for (_, step) in context.target.file.iter_steps() {
        register_command(step.run.as_deref().unwrap_or_default());
        register_env(&step.env);
    }
}
