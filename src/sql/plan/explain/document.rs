//! A tree of named values, and its forms in JSON, YAML and XML.

use std::fmt::Write;

pub enum Document {
    Text(String),
    /// As it is to be printed.
    Number(String),
    /// With the name that XML gives each item.
    List(&'static str, Vec<Document>),
    Object(Vec<(&'static str, Document)>),
}

impl Document {
    pub fn number(number: f64, decimals: usize) -> Self {
        Self::Number(format!("{number:.decimals$}"))
    }

    pub fn json(&self, depth: usize) -> String {
        let (brackets, items): (_, Vec<String>) = match self {
            Self::Text(text) => return quoted(text),
            Self::Number(number) => return number.clone(),
            Self::List(_, items) => (['[', ']'], items.iter().map(|item| item.json(depth + 1)).collect()),
            Self::Object(fields) => (
                ['{', '}'],
                fields.iter().map(|(name, value)| format!("\"{name}\": {}", value.json(depth + 1))).collect(),
            ),
        };
        let margin = "  ".repeat(depth);
        format!("{}\n{margin}  {}\n{margin}{}", brackets[0], items.join(&format!(",\n{margin}  ")), brackets[1])
    }

    /// The first line has no margin, since it may follow a dash.
    pub fn yaml(&self, depth: usize) -> String {
        let margin = "  ".repeat(depth);
        let field = |(name, value): &(&str, Self)| match value {
            Self::Text(_) | Self::Number(_) => format!("{name}: {}", value.yaml(depth + 1)),
            Self::List(..) | Self::Object(_) => format!("{name}:\n{margin}  {}", value.yaml(depth + 1)),
        };
        let items: Vec<String> = match self {
            Self::Text(_) | Self::Number(_) => return self.json(0),
            Self::List(_, items) => items.iter().map(|item| format!("- {}", item.yaml(depth + 1))).collect(),
            Self::Object(fields) => fields.iter().map(field).collect(),
        };
        items.join(&format!("\n{margin}"))
    }

    pub fn xml(&self, name: &str, depth: usize) -> String {
        let (tag, margin) = (name.replace(' ', "-"), "  ".repeat(depth));
        let children: Vec<String> = match self {
            Self::Text(text) | Self::Number(text) => {
                let escaped = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                return format!("{margin}<{tag}>{escaped}</{tag}>");
            }
            Self::List(item_name, items) => items.iter().map(|item| item.xml(item_name, depth + 1)).collect(),
            Self::Object(fields) => fields.iter().map(|(name, value)| value.xml(name, depth + 1)).collect(),
        };
        format!("{margin}<{tag}>\n{}\n{margin}</{tag}>", children.join("\n"))
    }
}

/// As a string of JSON, which is also one of YAML.
fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            _ if character.is_control() => _ = write!(quoted, "\\u{:04x}", u32::from(character)),
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}
