//! Fills the templates.

use std::sync::LazyLock;

use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value, escape_formatter};
use serde::Serialize;

macro_rules! embedded {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("../templates/", $name)))),+] };
}

static TEMPLATES: LazyLock<Environment> = LazyLock::new(|| {
    let mut templates = Environment::new();
    templates.set_trim_blocks(true);
    templates.set_lstrip_blocks(true);
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    templates.set_auto_escape_callback(|_| AutoEscape::Html);
    let is_unprintable = |character| character != '\n' && is_unprintable(character);
    templates.set_formatter(move |out, state, value| match value.as_str() {
        Some(text) if !value.is_safe() && text.contains(is_unprintable) => {
            escape_formatter(out, state, &text.replace(is_unprintable, "\u{fffd}").into())
        }
        _ => escape_formatter(out, state, value),
    });
    for (name, source) in embedded!("base.html", "report.html", "diff.html", "parts.html", "plot.svg", "figure.svg") {
        templates.add_template(name, source).expect("a valid template");
    }
    let assets = embedded!("page.css", "plot.css", "charts.js", "tables.js");
    templates.add_global(
        "assets",
        Value::from_iter(assets.map(|(name, text)| (name, Value::from_safe_string(text.into())))),
    );
    templates.add_global("version", env!("CARGO_PKG_VERSION"));
    templates
});

/// Characters that drive a terminal, that XML has no way to write, or that turn the text around them about.
pub fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{fffe}' | '\u{ffff}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn render(template: &str, context: impl Serialize) -> String {
    let rendered = TEMPLATES.get_template(template).and_then(|template| template.render(context));
    rendered.unwrap_or_else(|error| panic!("the templates do not fit their data: {error:#}"))
}
