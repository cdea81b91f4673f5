//! Finds the name that a user probably meant, for "did you mean" hints.

/// Edit distance takes time proportional to the product of the two lengths.
const MAX_COMPARED_CHARS: usize = 100;
const MIN_SIMILARITY: f64 = 0.55;

/// Returns the candidate most similar to `name`, if any is similar. Case and word separators are ignored.
pub fn find_similar_name<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = normalize_name(name);
    let scored = candidates.into_iter().map(|candidate| (get_similarity(&name, &normalize_name(candidate)), candidate));
    let nearest = scored.filter(|(similarity, _)| *similarity >= MIN_SIMILARITY).max_by(|a, b| a.0.total_cmp(&b.0));
    nearest.map(|(_, candidate)| candidate)
}

fn normalize_name(name: &str) -> String {
    name.chars().take(MAX_COMPARED_CHARS).filter(|c| !" -_".contains(*c)).flat_map(char::to_lowercase).collect()
}

/// Edit distance detects a typo, and shared bigrams detect a missing or reordered word.
fn get_similarity(a: &str, b: &str) -> f64 {
    strsim::normalized_damerau_levenshtein(a, b).max(strsim::sorensen_dice(a, b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_only_a_similar_name() {
        for (name, expected) in [
            ("nmae", Some("name")),
            ("jitter", Some("backoff-jitter")),
            ("Shape_Backoff", Some("backoff-shape")),
            ("timeout", None),
            ("", None),
        ] {
            assert_eq!(find_similar_name(name, ["name", "backoff-shape", "backoff-jitter"]), expected, "{name}");
        }
    }
}
