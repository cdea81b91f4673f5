//! The existing files that a target's commands name, such as a script or a payload.

use std::path::PathBuf;

use super::Target;

/// What separates a path from the rest of `--data=@payload.json`, or of a script given to `sh -c`.
const PATH_DELIMITERS: &[char] = &[' ', '\t', '\n', '=', '@', '\'', '"', ';', '|', '&', '<', '>', '(', ')', ','];

impl Target {
    /// Searches the commands, their environments and the variables as written, without rendering templates.
    pub fn find_command_files(&self) -> Vec<PathBuf> {
        let steps = || self.file.iter_steps().map(|(_, step)| step);
        let processes = || self.file.process.iter();
        let commands = || {
            let process_commands = processes().flat_map(|process| process.before.iter().chain([&process.run]));
            process_commands.chain(steps().filter_map(|step| step.run.as_ref()))
        };
        let tables = processes().map(|process| &process.env).chain(steps().map(|step| &step.env));
        let templates = commands().flatten().chain(tables.chain([&self.file.vars]).flat_map(|table| table.values()));
        let values = templates.map(|template| &template.source).chain(self.cli_variables.values());
        let arguments = values.flat_map(|value| list_path_candidates(value)).map(|path| self.directory.join(path));
        let programs = commands().filter_map(|command| which::which(&command.first()?.source).ok());
        arguments.filter(|path| path.is_file()).chain(programs).collect()
    }
}

fn list_path_candidates(value: &str) -> Vec<String> {
    // A path may contain a delimiter, so each word is also tried whole and after its `=` or `@`.
    let words = shlex::split(value).unwrap_or_default().into_iter().chain([value.to_owned()]);
    let with_suffixes = words.flat_map(|word| {
        let suffixes = ['=', '@'].map(|delimiter| word.split_once(delimiter).map(|(_, suffix)| suffix.to_owned()));
        suffixes.into_iter().flatten().chain([word])
    });
    with_suffixes.chain(value.split(PATH_DELIMITERS).map(String::from)).collect()
}
