//! Which properties and enum values of a JSON Schema an instance uses.
//!
//! An item is the JSON pointer of a property's schema, or `POINTER=VALUE` for an enum value.

use std::collections::BTreeSet;

use serde_json::Value;

fn list_enum_values(node: &Value) -> impl Iterator<Item = &Value> {
    node["enum"].as_array().into_iter().flatten().chain(node.get("const"))
}

fn list_properties(node: &Value) -> impl Iterator<Item = (&String, &Value)> {
    node["properties"].as_object().into_iter().flatten()
}

fn format_enum_item(pointer: &str, value: &Value) -> String {
    format!("{pointer}={}", value.to_string().trim_matches('"'))
}

pub fn list_declared_items(schema: &Value) -> BTreeSet<String> {
    let mut items = BTreeSet::new();
    let mut pending = vec![(String::new(), schema)];
    while let Some((pointer, node)) = pending.pop() {
        items.extend(list_enum_values(node).map(|value| format_enum_item(&pointer, value)));
        items.extend(list_properties(node).map(|(name, _)| format!("{pointer}/properties/{name}")));
        let fields = node.as_object().into_iter().flatten().map(|(key, child)| (format!("{pointer}/{key}"), child));
        let elements = node.as_array().into_iter().flatten().enumerate();
        pending.extend(fields.chain(elements.map(|(index, child)| (format!("{pointer}/{index}"), child))));
    }
    items
}

/// The property names and enum values alone, which do not change when a type is renamed.
pub fn list_declared_names(schema: &Value) -> BTreeSet<String> {
    list_declared_items(schema).iter().filter_map(|item| item.rsplit(['/', '=']).next()).map(String::from).collect()
}

/// A property counts only with a value other than null or `[]`.
pub fn list_used_items(schema: &Value, instance: &Value) -> BTreeSet<String> {
    let mut items = BTreeSet::new();
    let mut pending = vec![(String::new(), instance)];
    while let Some((pointer, value)) = pending.pop() {
        let Some(node) = schema.pointer(&pointer).filter(|node| matches_variant(node, value)) else { continue };
        items.extend(list_enum_values(node).next().map(|_| format_enum_item(&pointer, value)));
        pending.extend(node["$ref"].as_str().map(|reference| (reference.trim_start_matches('#').to_owned(), value)));
        for keyword in ["oneOf", "anyOf"] {
            let variant_count = node[keyword].as_array().map_or(0, Vec::len);
            pending.extend((0..variant_count).map(|index| (format!("{pointer}/{keyword}/{index}"), value)));
        }
        pending.extend(value.as_array().into_iter().flatten().map(|element| (format!("{pointer}/items"), element)));
        for (name, _) in list_properties(node) {
            if !value[name].is_null() && !value[name].as_array().is_some_and(Vec::is_empty) {
                items.insert(format!("{pointer}/properties/{name}"));
                pending.push((format!("{pointer}/properties/{name}"), &value[name]));
            }
        }
    }
    items
}

/// Validates only what tells the variants of a `oneOf` apart: constants, tags and required properties.
fn matches_variant(node: &Value, value: &Value) -> bool {
    let has_enum_value =
        list_enum_values(node).next().is_none() || list_enum_values(node).any(|allowed| allowed == value);
    let mut required = node["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let has_tags =
        list_properties(node).all(|(name, property)| property.get("const").is_none_or(|tag| *tag == value[name]));
    has_enum_value && has_tags && required.all(|name| value.get(name).is_some())
}
