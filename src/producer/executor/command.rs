//! Builds and runs the commands of steps and processes.

use hookproof_checks::redact::{Candidate, REDACTED, is_program_name};

use super::context::ExecutionContext;
use super::step::StepFailure;
use super::step_output::{StepOutput, StepStatus};
use super::{Scope, proxy};
use crate::producer::excerpt;
use crate::producer::file::{SpannedTemplate, TemplateMap};
use crate::producer::os::child_process::{ProcessGroup, Program, spawn};
use crate::producer::os::output::TruncationMode;
use crate::warp::Supervisor;

/// Determines when a command is complete.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CommandKind {
    /// Complete when the program exits, which it must do within `step_timeout`.
    Ordinary,
    /// The command is the producer: it has no timeout, and is complete when all its descendants have exited.
    Delivery,
}

pub fn build_program(
    context: &ExecutionContext,
    run: &[SpannedTemplate],
    env: &TemplateMap,
    user: Option<&str>,
    scope: &Scope,
) -> Result<Program, String> {
    let renderer = context.create_renderer(scope);
    let mut argv = run.iter().map(|argument| renderer.render_text(argument));
    let name = argv.next().transpose()?.unwrap_or_default();
    let args: Vec<_> = argv.collect::<Result<_, _>>()?;
    renderer.register_secrets(Candidate::find_named_in_arguments(&args));

    let account = context.workspace.get_account(user).cloned();
    let mut env_vars = Vec::new();
    if let Some(account) = &account {
        env_vars.extend(["USER", "LOGNAME"].map(|key| (key.to_owned(), account.name.clone())));
        env_vars.push(("HOME".to_owned(), context.workspace.path.display().to_string()));
    }
    for (key, value) in env {
        env_vars.push((key.clone(), renderer.render_field(key, value)?));
    }
    let get_env =
        |key: &str| env_vars.iter().rfind(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value.clone());
    let search_path = get_env("PATH").map(Into::into).or_else(|| std::env::var_os("PATH"));
    let no_proxy = proxy::build_no_proxy_list(get_env("no_proxy"), &context.url, &context.receiver_hosts);
    env_vars.extend(["NO_PROXY", "no_proxy"].map(|key| (key.to_owned(), no_proxy.clone())));

    let directory = &context.target.directory;
    let path = which::which_in(&name, search_path, directory).map_err(|_| {
            let search_location = if name.contains(std::path::is_separator) { "from the target's directory" } else { "on the PATH" };
            if is_program_name(&name) {
                format!("no executable program `{name}` was found {search_location}")
            } else {
                format!(
                    "no executable program `{REDACTED}` was found {search_location}; there is no shell, so give each argument \
                     separately, and start with `env` to set a variable"
                )
            }
        })?;
    // Another user may lack permission to enter the target file's directory.
    let directory = if account.is_some() { &context.workspace.path } else { directory };
    let public_values = ["marker", "topic", "text"].iter().filter_map(|name| scope.get(name)).map(Into::into).collect();
    Ok(Program {
        public_values,
        path,
        args,
        env: env_vars,
        working_directory: directory.clone(),
        account,
        tag: context.descendants.get_command_tag(),
    })
}

/// Formats the command line of `program`, redacted and without its environment.
pub fn format_program(context: &ExecutionContext, program: &Program) -> String {
    let name = program.path.file_name().unwrap_or_default().to_string_lossy();
    let redacted = context.secrets().redact_arguments(&program.args);
    let select_argument = |(raw, redacted)| if program.public_values.contains(raw) { raw } else { redacted };
    let arguments = program.args.iter().zip(&redacted).map(select_argument);
    let line = std::iter::once(&*name).chain(arguments.map(String::as_str)).collect::<Vec<_>>().join(" ");
    format!("`{}`", excerpt::format_head(line.as_bytes(), context.secrets()))
}

pub async fn run_program(
    context: &ExecutionContext,
    program: &Program,
    kind: CommandKind,
) -> Result<StepOutput, StepFailure> {
    let supervisor = context.supervisor.as_ref().filter(|_| kind == CommandKind::Delivery);
    let mut group = start_program(program, TruncationMode::KeepHead, supervisor).map_err(StepFailure::Other)?;
    if kind == CommandKind::Delivery {
        group.wait_until_ended().await;
    }
    let Some(status) = context.run_with_timeout(group.wait_for_leader()).await else {
        let stderr = excerpt::format_tail(&group.stderr.to_bytes(), context.secrets());
        return Err(StepFailure::Timeout(format!(
            "was still running after {}; stderr: {stderr}",
            context.describe_step_timeout()
        )));
    };
    let status = status.map_err(|error| StepFailure::Other(format!("could not be waited for: {error}")))?;
    let _jump_inhibitor = context.clock.inhibit_jumps();
    group.flush().await;
    let output = StepOutput {
        body: group.stdout.to_bytes(),
        status: StepStatus::Exit { status, stderr: group.stderr.to_bytes() },
    };
    if !group.has_ended() {
        context.orphan_groups.insert(group);
    }
    Ok(output)
}

pub fn start_program(
    program: &Program,
    stdout_truncation: TruncationMode,
    supervisor: Option<&Supervisor>,
) -> Result<ProcessGroup, String> {
    spawn(program, stdout_truncation, supervisor).map_err(|error| match &program.account {
        Some(account) => format!(
            "could not be started as {name}: {error}. If {name} cannot read the program, install it outside root's \
             home, or run hookproof as an ordinary user",
            name = account.name
        ),
        None => format!("could not be started: {error}"),
    })
}
