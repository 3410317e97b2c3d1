//! Lays a chart out for the templates.
//!
//! Plotters draws the marks on a canvas that is stretched to fit. Text lies outside it, placed in percent, so that
//! it keeps its size on a phone and under zoom.

use plotters::prelude::*;
use serde::Serialize;

use super::axis::{CHARACTER, Tick, spaced_across};
use super::canvas::{Canvas, Path, SIZE};
use super::palette::hex;
use super::{Chart, Heat, Mark, Range, Unit};

/// Charts of time have one margin, so that they line up.
const TIME_MARGIN: f64 = 96.0;

#[derive(Serialize)]
pub struct Drawing {
    height: u32,
    /// The room that the labels on the left take.
    margin: u32,
    canvas: (u32, u32),
    paths: Vec<Path>,
    x_title: String,
    y_title: String,
    x_ticks: Vec<Tick>,
    y_ticks: Vec<Tick>,
    x_grid: bool,
    y_grid: bool,
    timed: bool,
    range: Range,
    legend: Vec<Key>,
    shades: Option<[String; 2]>,
    opacities: [f64; 6],
    /// The start and width of each, in percent.
    bands: Vec<Range>,
    band_ticks: Vec<Tick>,
    spots: Vec<PlacedSpot>,
    /// JSON.
    probe: Option<String>,
}

#[derive(Serialize)]
struct Key {
    name: String,
    colour: String,
    /// In pixels, for a picture that must place it by itself.
    width: u32,
}

#[derive(Serialize)]
struct PlacedSpot {
    /// The start and extent, in percent.
    x: Range,
    y: Range,
    label: String,
    tip: String,
}

fn text_width(text: &str) -> f64 {
    text.chars().count() as f64 * CHARACTER
}

fn stretch(a: f64, b: f64) -> Range {
    (a.min(b), (1e3 * (a - b).abs()).round() / 1e3)
}

impl Chart {
    pub fn draw(&self) -> Drawing {
        let paths = self.paths();
        let (x, y) = (&self.x, &self.y);
        let timed = x.unit() == Some(Unit::Elapsed);
        let from_top = |percent: f64| (1e5 - 1e3 * percent).round() / 1e3;
        let mut y_ticks = y.ticks_down(self.height);
        y_ticks.iter_mut().for_each(|tick| tick.at = from_top(tick.at));
        let labels = y_ticks.iter().map(|tick| text_width(&tick.text) + 8.0).fold(0.0, f64::max);
        let margin = (labels + if y.title.is_empty() { 0.0 } else { 20.0 }).max(if timed { TIME_MARGIN } else { 6.0 });

        let across = |(from, to): Range| stretch(x.percent(from).max(0.0), x.percent(to).min(100.0));
        let bands: Vec<Range> = self.bands.iter().map(|(range, _)| across(*range)).collect();
        let names =
            bands.iter().zip(&self.bands).map(|((start, width), (_, name))| (start + width / 2.0, name.clone()));
        let key = |(name, colour): &(String, RGBColor)| {
            let width = text_width(name) as u32 + 30;
            Key { name: name.clone(), colour: hex(colour.rgb()), width }
        };
        let spot = |spot: &super::Spot| PlacedSpot {
            x: across(spot.x),
            y: stretch(from_top(y.percent(spot.y.0)), from_top(y.percent(spot.y.1))),
            label: spot.label.clone(),
            tip: spot.tip.clone(),
        };
        Drawing {
            height: self.height,
            margin: margin as u32,
            canvas: SIZE,
            paths,
            x_title: x.title.clone(),
            y_title: y.title.clone(),
            x_ticks: x.ticks_across(),
            y_ticks,
            x_grid: x.unit().is_some() && !timed && self.spots.is_empty(),
            y_grid: y.unit().is_some(),
            timed,
            range: x.range,
            legend: self.legend.iter().map(key).collect(),
            shades: self.shades.clone(),
            opacities: Heat::SHADES,
            band_ticks: spaced_across(names.collect()),
            bands,
            spots: self.spots.iter().map(spot).collect(),
            probe: self.probe.as_ref().map(|probe| serde_json::to_string(probe).expect("plain data")),
        }
    }

    fn paths(&self) -> Vec<Path> {
        let mut paths = Vec::new();
        self.plot(Canvas(&mut paths)).expect("the canvas cannot fail");
        paths
    }

    fn plot(&self, canvas: Canvas) -> DrawResult<(), Canvas<'_>> {
        let (root, (x, y)) = (canvas.into_drawing_area(), (self.x.range, self.y.range));
        let mut plot = ChartBuilder::on(&root).build_cartesian_2d(x.0..x.1, y.0..y.1)?;
        for mark in &self.marks {
            match mark {
                Mark::Block { x, y, colour, opacity } => {
                    let corners = [(x.0, y.0), (x.1, y.1)];
                    plot.plotting_area().draw(&Rectangle::new(corners, colour.mix(*opacity).filled()))?;
                }
                Mark::Area(points, colour) => {
                    let area = AreaSeries::new(points.iter().copied(), 0.0, colour.mix(0.3));
                    plot.draw_series(area.border_style(colour))?;
                }
                Mark::Line(points, colour) => {
                    plot.draw_series(LineSeries::new(points.iter().copied(), colour))?;
                }
            }
        }
        Ok(())
    }
}
