//! What a chart holds, in the units of its data. [`draw`] turns it into SVG.

mod axis;
mod canvas;
mod draw;
pub mod palette;
mod shapes;

pub use axis::{Axis, Scale, Unit};
use palette::Colour;
use serde::Serialize;
pub use shapes::{Heat, Series, areas, bars, columns, lines};

pub type Range = (f64, f64);

pub struct Chart {
    pub x: Axis,
    pub y: Axis,
    /// Of the plot, in pixels. Its width is whatever there is room for.
    pub height: u32,
    pub marks: Vec<Mark>,
    pub legend: Vec<(String, Colour)>,
    /// What the faintest and the strongest shade stand for.
    pub shades: Option<[String; 2]>,
    /// Named stretches of the x axis.
    pub bands: Vec<(Range, String)>,
    pub probe: Option<Probe>,
    pub spots: Vec<Spot>,
}

pub enum Mark {
    Block { x: Range, y: Range, colour: Colour, opacity: f64 },
    Area(Vec<(f64, f64)>, Colour),
    Line(Vec<(f64, f64)>, Colour),
}

/// The exact values under the pointer, for a chart that is an even grid.
#[derive(Serialize)]
pub struct Probe {
    /// Where the columns start on the x axis, and the width of each.
    pub start: f64,
    pub width: f64,
    /// A name for each column; none if they are bins of time.
    pub columns: Vec<String>,
    /// From the top; none if there is one row.
    pub rows: Vec<String>,
    pub readings: Vec<Readings>,
}

/// One quantity in each cell of a [`Probe`], row by row.
#[derive(Serialize)]
pub struct Readings {
    pub names: Vec<String>,
    /// Each cell's index into `names`; none if there is one name.
    pub named: Vec<usize>,
    pub unit: Unit,
    pub values: Vec<serde_json::Value>,
}

impl Readings {
    pub fn new(name: &str, unit: Unit, values: impl IntoIterator<Item = Option<f64>>) -> Self {
        let whole = |value: f64| value.fract() == 0.0 && value.abs() < 9e18;
        let number = |value| if whole(value) { (value as i64).into() } else { serde_json::Value::from(value) };
        let values = values.into_iter().map(|value| value.map(number).unwrap_or_default()).collect();
        Self { names: vec![name.into()], named: Vec::new(), unit, values }
    }
}

/// A part of an uneven chart, with its own words.
pub struct Spot {
    pub x: Range,
    pub y: Range,
    /// Written within it.
    pub label: String,
    /// Shown under the pointer.
    pub tip: String,
}

impl Chart {
    pub fn new(x: Axis, y: Axis, height: u32) -> Self {
        let (marks, legend, bands, spots) = Default::default();
        Self { x, y, height, marks, legend, shades: None, bands, probe: None, spots }
    }

    pub fn block(&mut self, x: Range, y: Range, colour: Colour, opacity: f64) {
        // A heatmap's neighbours are often alike.
        if let Some(Mark::Block { x: last_x, y: last_y, colour: last_colour, opacity: last_opacity }) =
            self.marks.last_mut()
            && (last_x.1, *last_y, *last_colour, *last_opacity) == (x.0, y, colour, opacity)
        {
            last_x.1 = x.1;
        } else {
            self.marks.push(Mark::Block { x, y, colour, opacity });
        }
    }
}

/// Text of at most `limit` characters: its start and its end, which tell paths and symbols apart.
pub fn shortened(text: &str, limit: usize) -> String {
    let length = text.chars().count();
    if length <= limit {
        return text.into();
    }
    text.chars().take(limit / 2).chain(['…']).chain(text.chars().skip(length - (limit - 1 - limit / 2))).collect()
}
