//! The kinds of chart that several plots share. Each gives no chart if there would be nothing to see.

use super::palette::Colour;
use super::{Axis, Chart, Mark, Probe, Readings, Unit, shortened};

const HEIGHT: u32 = 170;

pub struct Series {
    pub name: String,
    pub colour: Colour,
    pub values: Vec<Option<f64>>,
}

impl Series {
    pub fn new(name: &str, colour: Colour, values: impl IntoIterator<Item = Option<f64>>) -> Self {
        Self { name: shortened(name, 48), colour, values: values.into_iter().collect() }
    }

    pub fn whole(name: &str, colour: Colour, values: impl IntoIterator<Item = Option<i64>>) -> Self {
        Self::new(name, colour, values.into_iter().map(|value| Some(value? as f64)))
    }

    fn at(&self, index: usize) -> f64 {
        self.values[index].unwrap_or(0.0)
    }
}

/// The series that have something to show, and their length.
fn visible(series: impl IntoIterator<Item = Series>) -> Option<(Vec<Series>, usize)> {
    let shown = |series: &Series| series.values.iter().flatten().any(|&value| value != 0.0);
    let series: Vec<Series> = series.into_iter().filter(shown).collect();
    let count = series.first()?.values.len();
    Some((series, count))
}

/// A chart without marks, whose x axis has `count` equal columns.
fn frame(x: Axis, y: Axis, count: usize, unit: Unit, series: &[Series]) -> Chart {
    let readings = series.iter().map(|series| Readings::new(&series.name, unit, series.values.clone())).collect();
    let (start, width) = (x.range.0, (x.range.1 - x.range.0) / count as f64);
    Chart {
        legend: series.iter().map(|series| (series.name.clone(), series.colour)).collect(),
        probe: Some(Probe { start, width, columns: Vec::new(), rows: Vec::new(), readings }),
        ..Chart::new(x, y, HEIGHT)
    }
}

fn position(x: &Axis, count: usize) -> impl Fn(f64) -> f64 + use<> {
    let (from, to) = x.range;
    move |column| from + (to - from) * column / count as f64
}

fn each_value(title: &str, unit: Unit, series: &[Series]) -> Axis {
    Axis::covering(title, unit, series.iter().flat_map(|series| series.values.iter().flatten().copied()))
}

fn each_sum(title: &str, unit: Unit, series: &[Series], count: usize) -> Axis {
    Axis::covering(title, unit, (0..count).map(|index| series.iter().map(|series| series.at(index).max(0.0)).sum()))
}

/// Overlaid steps, for a rate in each bin of time.
pub fn areas(x: Axis, title: &str, unit: Unit, series: impl IntoIterator<Item = Series>) -> Option<Chart> {
    let (series, count) = visible(series)?;
    let at = position(&x, count);
    let mut chart = frame(x, each_value(title, unit, &series), count, unit, &series);
    for series in &series {
        let indices: Vec<usize> = (0..count).collect();
        // Each burst stands alone, so that an idle series does not draw over the axis.
        for burst in indices.chunk_by(|&a, &b| (series.at(a) == 0.0) == (series.at(b) == 0.0)) {
            let step = |&bin: &usize| [bin, bin + 1].map(|edge| (at(edge as f64), series.at(bin)));
            let [first, last] = [burst[0], burst[0] + burst.len()].map(|edge| [(at(edge as f64), 0.0)]);
            if series.at(burst[0]) != 0.0 {
                let outline = first.into_iter().chain(burst.iter().flat_map(step)).chain(last);
                chart.marks.push(Mark::Area(outline.collect(), series.colour));
            }
        }
    }
    Some(chart)
}

/// Joins the known values of each series, for readings of a level.
pub fn lines(x: Axis, title: &str, unit: Unit, series: impl IntoIterator<Item = Series>) -> Option<Chart> {
    let (series, count) = visible(series)?;
    let at = position(&x, count);
    let mut chart = frame(x, each_value(title, unit, &series), count, unit, &series);
    for series in &series {
        let known = series.values.iter().enumerate().filter_map(|(bin, value)| Some((bin as f64, (*value)?)));
        let points = known.flat_map(|(bin, value)| [(at(bin + 0.25), value), (at(bin + 0.75), value)]);
        chart.marks.push(Mark::Line(points.collect(), series.colour));
    }
    Some(chart)
}

/// Upright bars, `stacked` or side by side. Without `names`, the columns are bins of time.
pub fn columns(
    x: Axis,
    names: Vec<String>,
    (title, unit): (&str, Unit),
    stacked: bool,
    series: impl IntoIterator<Item = Series>,
) -> Option<Chart> {
    let (series, count) = visible(series)?;
    let y = if stacked { each_sum(title, unit, &series, count) } else { each_value(title, unit, &series) };
    // The least that stays visible, so that one slow call among millions is seen.
    let least = if stacked { 0.0 } else { 1.5 * y.range.1 / f64::from(HEIGHT) };
    let (at, gap) = (position(&x, count), if count > 100 { 0.0 } else { 0.08 });
    let mut chart = frame(x, y, count, unit, &series);
    let width = (1.0 - 2.0 * gap) / if stacked { 1.0 } else { series.len() as f64 };
    for column in 0..count {
        let (mut left, mut base) = (column as f64 + gap, 0.0);
        for series in &series {
            let value = series.at(column).max(0.0);
            if value > 0.0 {
                chart.block((at(left), at(left + width)), (base, base + value.max(least)), series.colour, 1.0);
            }
            if stacked { base += value } else { left += width }
        }
    }
    chart.probe.as_mut()?.columns = names;
    Some(chart)
}

/// A level bar for each name, `stacked` or one below the other.
pub fn bars(
    names: &[String],
    (title, unit): (&str, Unit),
    stacked: bool,
    series: impl IntoIterator<Item = Series>,
) -> Option<Chart> {
    let (series, count) = visible(series)?;
    let x = if stacked { each_sum(title, unit, &series, count) } else { each_value(title, unit, &series) };
    let labels: Vec<String> = names.iter().map(|name| shortened(name, 36)).collect();
    let mut chart = frame(x, Axis::rows("", &labels), 1, unit, &series);
    chart.height = count as u32 * if count > 12 { 18 } else { 30 };
    let thickness = 0.7 / if stacked { 1.0 } else { series.len() as f64 };
    for row in 0..count {
        let (mut top, mut base) = (row as f64 + 0.15, 0.0);
        for series in &series {
            let value = series.at(row).max(0.0);
            if value > 0.0 {
                chart.block((base, base + value), (top, top + thickness), series.colour, 1.0);
            }
            if stacked { base += value } else { top += thickness }
        }
    }
    chart.probe.as_mut()?.rows = names.iter().map(|name| shortened(name, 200)).collect();
    Some(chart)
}

/// A grid whose cells have the colour of their largest series, in a shade that shows their sum on a log scale.
pub struct Heat {
    pub x: Axis,
    pub y: Axis,
    pub height: u32,
    /// From the top. The series hold their cells row by row.
    pub rows: Vec<String>,
    /// None if they are bins of time.
    pub columns: Vec<String>,
    pub unit: Unit,
    pub show: fn(i64) -> String,
}

impl Heat {
    pub const SHADES: [f64; 6] = [1.0, 0.82, 0.65, 0.5, 0.36, 0.24];

    pub fn of(self, series: impl IntoIterator<Item = Series>) -> Option<Chart> {
        let (series, cells) = visible(series)?;
        let count = cells / self.rows.len();
        let sum = |cell: usize| series.iter().map(|series| series.at(cell)).sum::<f64>();
        let filled = || (0..cells).map(sum).filter(|&sum| sum > 0.0);
        let (least, most) = (filled().reduce(f64::min)?, filled().reduce(f64::max)?);
        let faintest = Self::SHADES.len() - 1;
        let step = (most / least).powf(1.0 / Self::SHADES.len() as f64).clamp(1.25, 4.0);

        let (at, (bottom, top)) = (position(&self.x, count), self.y.range);
        let down = |row: usize| top + (bottom - top) * row as f64 / self.rows.len() as f64;
        let mut chart = frame(self.x, self.y, count, self.unit, &series);
        for cell in (0..cells).filter(|&cell| sum(cell) > 0.0) {
            let (row, column) = (cell / count, (cell % count) as f64);
            let shade = Self::SHADES[((most / sum(cell)).log(step) as usize).min(faintest)];
            let colour = series.iter().max_by(|a, b| a.at(cell).total_cmp(&b.at(cell)))?.colour;
            chart.block((at(column), at(column + 1.0)), (down(row), down(row + 1)), colour, shade);
        }
        let low = (most / step.powi(faintest as i32)).ceil() as i64;
        chart.shades = Some([format!("≤ {}", (self.show)(low)), format!("{} a cell", (self.show)(most as i64))]);
        chart.height = self.height;
        let probe = chart.probe.as_mut()?;
        (probe.rows, probe.columns) = (self.rows, self.columns);
        Some(chart)
    }
}
