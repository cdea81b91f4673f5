//! Resolves the flags to the strategies that run on each server.

use std::collections::BTreeSet;

use hookproof_checks::suggestion::find_similar_name;
use hookproof_claims::db::Database;
use hookproof_claims::{Dialect, Strategy};

/// The values of `--dialects`, `--url`, `--strategies` and `--strategy-file`.
pub struct SelectionArgs {
    pub dialects: Option<Vec<String>>,
    pub databases: Vec<Database>,
    pub strategies: Option<Vec<String>>,
    /// The user's own strategies, which always run.
    pub user_strategies: Vec<Strategy>,
}

/// The work for one server.
pub struct Job {
    pub dialect: Dialect,
    /// `None` if a temporary server is to be started.
    pub database: Option<Database>,
    pub strategies: Vec<Strategy>,
}

impl SelectionArgs {
    pub fn build_jobs(&self) -> Result<Vec<Job>, String> {
        let dialects = self.select_dialects()?;
        let names = parse_names("--strategies", self.strategies.as_deref())?;
        names.iter().try_for_each(|name| self.check_known(name, &dialects))?;
        let mut jobs = Vec::new();
        for dialect in dialects {
            let strategies = self.select_strategies(dialect, &names)?;
            let job = |database| Job { dialect, database, strategies: strategies.clone() };
            let mut databases = self.databases.iter().filter(|database| database.dialect() == dialect).peekable();
            match databases.peek() {
                Some(_) => jobs.extend(databases.cloned().map(Some).map(job)),
                None => jobs.push(job(None)),
            }
        }
        Ok(jobs)
    }

    fn select_dialects(&self) -> Result<BTreeSet<Dialect>, String> {
        let names = parse_names("--dialects", self.dialects.as_deref())?;
        let mut requested = names.into_iter().map(parse_dialect).collect::<Result<BTreeSet<_>, _>>()?;
        requested.extend(self.databases.iter().map(Database::dialect));
        if requested.is_empty() {
            requested.extend(self.user_strategies.iter().map(|user_defined| user_defined.dialect));
        }
        if requested.is_empty() {
            requested.insert(Dialect::Sqlite);
        }
        match self.user_strategies.iter().find(|user_defined| !requested.contains(&user_defined.dialect)) {
            Some(Strategy { name, dialect, .. }) => Err(format!(
                "the strategy `{name}` is written for {dialect}, and `--dialects` and `--url` ask only for {}",
                join_with_commas(&requested)
            )),
            None => Ok(requested),
        }
    }

    fn check_known(&self, name: &str, dialects: &BTreeSet<Dialect>) -> Result<(), String> {
        let available = dialects
            .iter()
            .flat_map(|&dialect| Strategy::list_built_in(dialect))
            .chain(self.user_strategies.iter().cloned());
        let known: BTreeSet<_> = available.map(|strategy| strategy.name).collect();
        if known.iter().any(|known| is_same_name(known, name)) {
            return Ok(());
        }
        let has_strategy = |dialect: &Dialect| {
            Strategy::list_built_in(*dialect).iter().any(|built_in| is_same_name(&built_in.name, name))
        };
        let other_dialects: Vec<_> = Dialect::ALL.into_iter().filter(has_strategy).collect();
        let hint = match other_dialects[..] {
            [] => suggest_name(name, &known),
            _ => format!("; it is for {}, which `--dialects` can ask for", join_with_commas(other_dialects)),
        };
        Err(format!(
            "there is no strategy `{name}` for {}{hint}\nThe strategies are: {}",
            join_with_commas(dialects),
            join_with_commas(&known)
        ))
    }

    fn select_strategies(&self, dialect: Dialect, names: &[&str]) -> Result<Vec<Strategy>, String> {
        let user_defined: Vec<_> =
            self.user_strategies.iter().filter(|user_defined| user_defined.dialect == dialect).cloned().collect();
        let mut selected = Strategy::list_built_in(dialect);
        selected.retain(|built_in| match names {
            [] => user_defined.is_empty() || built_in.name == Strategy::BASELINE,
            _ => names.iter().any(|name| is_same_name(name, &built_in.name)),
        });
        let built_in_count = selected.len();
        for strategy in user_defined {
            if let Some(index) = selected.iter().position(|other| is_same_name(&other.name, &strategy.name)) {
                let other =
                    if index < built_in_count { "a built-in strategy that runs beside it" } else { "another file" };
                return Err(format!(
                    "the {dialect} strategy `{}` has the same name as {other}; change its `name`",
                    strategy.name
                ));
            }
            selected.push(strategy);
        }
        if selected.is_empty() {
            let known = join_with_commas(Strategy::list_built_in(dialect).into_iter().map(|strategy| strategy.name));
            return Err(format!("`--strategies` leaves nothing to run on {dialect}, which has: {known}"));
        }
        Ok(selected)
    }
}

/// The names in `values`. Empty only if `flag` is absent.
fn parse_names<'a>(flag: &str, values: Option<&'a [String]>) -> Result<Vec<&'a str>, String> {
    let names: Vec<_> = values.into_iter().flatten().map(|name| name.trim()).filter(|name| !name.is_empty()).collect();
    // Rejected here, so that no later message contains a password.
    if names.iter().any(|name| name.contains("://") || name.contains('=')) {
        return Err(format!("`{flag}` takes names; give a server's address with `--url`"));
    }
    if names.is_empty() && values.is_some() { Err(format!("`{flag}` names nothing")) } else { Ok(names) }
}

fn parse_dialect(name: &str) -> Result<Dialect, String> {
    name.parse()
        .map_err(|error: String| error + &suggest_name(name, &Dialect::ALL.map(|known| known.to_string()).into()))
}

fn suggest_name(input: &str, known: &BTreeSet<String>) -> String {
    let nearest = find_similar_name(input, known.iter().map(String::as_str));
    nearest.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default()
}

fn is_same_name(a: &str, b: &str) -> bool {
    normalize_name(a) == normalize_name(b)
}

fn normalize_name(name: &str) -> String {
    name.to_lowercase().replace([' ', '-', '_'], "")
}

fn join_with_commas(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each argument is a list with commas. A file is `dialect/name`.
    fn describe_jobs(dialects: &str, urls: &str, strategies: &str, files: &str) -> Result<Vec<String>, String> {
        let list = |text: &str| (!text.is_empty()).then(|| text.split(',').map(String::from).collect::<Vec<_>>());
        let file = |file: &String| {
            let (dialect, name) = file.split_once('/').unwrap();
            let claim = "UPDATE {{table}} SET status = 'claimed', claimed_by = {{worker}} RETURNING id";
            Strategy::parse("f.toml", &format!("name = '{name}'\ndialect = '{dialect}'\nclaim = [\"{claim}\"]"))
                .unwrap()
        };
        let selection = SelectionArgs {
            dialects: list(dialects),
            databases: list(urls).iter().flatten().map(|url| Database::from_url(url).unwrap()).collect(),
            strategies: list(strategies),
            user_strategies: list(files).iter().flatten().map(file).collect(),
        };
        let describe_job = |job: &Job| {
            let prefix = if job.database.is_some() { "given " } else { "" };
            format!(
                "{prefix}{}: {}",
                job.dialect,
                join_with_commas(job.strategies.iter().map(|strategy| &strategy.name))
            )
        };
        Ok(selection.build_jobs()?.iter().map(describe_job).collect())
    }

    #[test]
    fn omitted_flags_default_from_the_others() {
        assert_eq!(describe_jobs("", "", "", "").unwrap(), ["sqlite: cas, cas-batch, single-statement"]);
        assert_eq!(describe_jobs("", "", "", "pg/ours").unwrap(), ["postgresql: cas, ours"]);
        assert_eq!(describe_jobs("", "", " Skip Locked", "pg/ours").unwrap(), ["postgresql: skip-locked, ours"]);
        assert_eq!(describe_jobs("", "", "ours", "pg/ours").unwrap(), ["postgresql: ours"]);
        assert_eq!(
            describe_jobs("H2, sqlite,MariaDB", "", "CAS,skip_locked", "").unwrap(),
            ["sqlite: cas", "mysql: cas, skip-locked"]
        );
        let two_urls = "mysql://u@127.0.0.1/a,mysql://u@127.0.0.1/b";
        assert_eq!(
            describe_jobs("sqlite", two_urls, "cas", "").unwrap(),
            ["sqlite: cas", "given mysql: cas", "given mysql: cas"]
        );
    }

    #[test]
    fn invalid_selection_reports_the_cause() {
        for (plan, message) in [
            (describe_jobs("mysq", "", "", ""), "did you mean `mysql`?"),
            (describe_jobs(" ,", "", "", ""), "`--dialects` names nothing"),
            (describe_jobs("", "", "cas-bach", ""), "did you mean `cas-batch`?"),
            (describe_jobs("", "", "readpast", ""), "it is for sqlserver"),
            (describe_jobs("sqlite,mysql", "", "skip-locked", ""), "nothing to run on sqlite"),
            (describe_jobs("mysql", "", "", "pg/ours"), "written for postgresql"),
            (describe_jobs("", "", "", "pg/ours,pg/Ours"), "same name as another file"),
            (describe_jobs("", "", "", "pg/cas"), "same name as a built-in"),
        ] {
            assert!(plan.as_ref().is_err_and(|error| error.contains(message)), "{message}: {plan:?}");
        }
    }
}
