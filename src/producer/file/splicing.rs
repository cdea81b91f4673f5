//! Classifies how a target's templates splice a variable into their text. A probe uses only the characters that the
//! target itself passes on intact, so that the target's own quoting is never blamed on the producer.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use hookproof_checks::history::Splice;
use regex::Regex;

use super::template::{JsonTemplate, Template, get_root_name};
use super::{Section, Step, TargetFile};

static TAG: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s)\{\{.*?\}\}|\{%.*?%\}").expect("the pattern is valid"));

/// What receives a rendered template.
#[derive(Clone, Copy)]
enum Destination {
    /// A JSON string or an environment variable, which may hold any text.
    Value,
    /// An argument of a command, which may be a script or a body.
    Argument,
    /// A URL, a header or a body.
    Document,
}

/// Returns the least safe splice of `variable` in the steps of `sections`, or `None` if they don't use it.
pub fn classify_splices(file: &TargetFile, sections: &[Section], variable: &str) -> Option<Splice> {
    let dependent_variables = find_dependent_variables(file, variable);
    let steps = sections.iter().flat_map(|&section| file.get_steps(section));
    let splices = steps.flat_map(|step| iter_templates(step)).filter_map(|(destination, template)| {
        let outer = classify_template(template, destination, &dependent_variables)?;
        let is_indirect =
            template.variables.iter().any(|name| name != variable && dependent_variables.contains(name.as_str()));
        let vars = file.vars.values().filter(|_| is_indirect);
        Some(vars.filter_map(|var| classify_template(var, destination, &dependent_variables)).fold(outer, Splice::min))
    });
    splices.min()
}

/// Returns `variable`, and the `[vars]` whose value contains it.
fn find_dependent_variables<'a>(file: &'a TargetFile, variable: &'a str) -> BTreeSet<&'a str> {
    let mut dependent_variables = BTreeSet::from([variable]);
    for _ in 0..super::variable_analysis::MAX_VARIABLE_DEPTH {
        let found =
            file.vars.iter().filter(|(_, var)| uses_any(var, &dependent_variables)).map(|(name, _)| name.as_str());
        let found: Vec<_> = found.collect();
        dependent_variables.extend(found);
    }
    dependent_variables
}

fn uses_any(template: &Template, names: &BTreeSet<&str>) -> bool {
    template.variables.iter().any(|name| names.contains(get_root_name(name)))
}

fn iter_templates(step: &Step) -> impl Iterator<Item = (Destination, &Template)> {
    let documents = step.iter_requests().map(|(_, url)| url).chain(step.headers.values()).chain(&step.body);
    let json_strings = step.json.iter().flat_map(|json| JsonTemplate::list_templates(json));
    let values = step.env.values().map(|value| &**value).chain(json_strings);
    documents
        .map(|document| (Destination::Document, &**document))
        .chain(step.run.iter().flatten().map(|argument| (Destination::Argument, &**argument)))
        .chain(values.map(|value| (Destination::Value, value)))
}

fn classify_template(
    template: &Template,
    destination: Destination,
    dependent_variables: &BTreeSet<&str>,
) -> Option<Splice> {
    if !uses_any(template, dependent_variables) {
        return None;
    }
    let source = template.source.as_str();
    let literal_text = TAG.replace_all(source, "");
    let is_flag = |prefix: &str| {
        let name = prefix.strip_prefix('-').and_then(|name| name.strip_suffix('='));
        name.is_some_and(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)))
    };
    let is_whole_value = match destination {
        Destination::Value => !literal_text.contains(['"', '\'', '{', '<', '\\', '=']),
        Destination::Argument => literal_text.is_empty() || is_flag(&literal_text),
        Destination::Document => false,
    };
    let splices = TAG.find_iter(source).filter_map(|tag| {
        let words: Vec<_> = tag.as_str().split(|c: char| !c.is_alphanumeric() && c != '_').collect();
        let (before, after) = (source[..tag.start()].chars().next_back(), source[tag.end()..].chars().next());
        words.iter().any(|word| dependent_variables.contains(word)).then(|| match () {
            () if tag.as_str().starts_with("{%") => Splice::Bare,
            () if matches!(after, Some('/' | '?' | '#')) => Splice::Extended,
            () if is_whole_value || words.iter().any(|word| ["tojson", "urlencode"].contains(word)) => Splice::Escaped,
            // XML needs `&` escaped in an attribute too.
            () if before == after && matches!(before, Some('"' | '\'')) && !literal_text.contains("</") => {
                Splice::Quoted
            }
            () => Splice::Bare,
        })
    });
    Some(splices.min().unwrap_or(Splice::Bare))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classify(step: &str) -> Option<Splice> {
        let vars = "[vars]\nplain = 'note {{text}}'\nobject = '{\"t\": \"{{plain}}\"}'";
        let vars = if step.contains("object") { vars } else { "[vars]\nplain = 'note {{text}}'" };
        let file: TargetFile = toml::from_str(&format!("{vars}\n[[trigger]]\n{step}")).unwrap();
        classify_splices(&file, &[Section::Trigger], "text")
    }

    #[test]
    fn a_value_that_is_serialised_or_passed_whole_is_escaped() {
        for step in [
            "json = { a = 'note: {{text}}' }",
            "json = { a = '{{plain}}' }",
            "run = ['send', '{{text}}', '--text={{ text }}']",
            "env = { TEXT = '{{text}}' }",
            "body = '{\"a\": {{text | tojson}}}'",
            "post = 'http://a/?t={{text | urlencode}}'",
        ] {
            assert_eq!(classify(step), Some(Splice::Escaped), "{step}");
        }
    }

    #[test]
    fn the_least_safe_splice_counts() {
        for (step, expected) in [
            ("body = '{\"a\": \"{{text}}\"}'", Some(Splice::Quoted)),
            ("json = { a = '{{text}}', b = '{\"a\": \"{{text}}\"}' }", Some(Splice::Quoted)),
            ("json = { a = '{{object}}' }", Some(Splice::Quoted)),
            ("run = ['sh', '-c', 'send {{text}}']", Some(Splice::Bare)),
            ("run = ['curl', '-d', 'text={{text}}']", Some(Splice::Bare)),
            ("headers = { X-Text = '{{text}}' }", Some(Splice::Bare)),
            ("body = '<a b=\"{{text}}\"></a>'", Some(Splice::Bare)),
            ("json = { a = '{% set copy = text %}{{copy}}' }", Some(Splice::Bare)),
            ("json = { a = '{{text}}?token=abc' }", Some(Splice::Extended)),
            ("json = { context = '{{marker}}' }", None),
        ] {
            assert_eq!(classify(step), expected, "{step}");
        }
    }
}
