//! A plotters backend that gathers all shapes of one style into one SVG path.
//!
//! An element for each shape, as the stock backend writes, would make a heatmap five times as large.

use std::convert::Infallible;
use std::fmt::Write;

use plotters_backend::{BackendColor, BackendCoord, BackendStyle, DrawingBackend, DrawingErrorKind};
use serde::Serialize;

use super::palette::hex;

/// The canvas is stretched to the chart's size, and is fine enough to zoom into.
pub const SIZE: (u32, u32) = (9999, 999);

#[derive(Serialize)]
pub struct Path {
    colour: String,
    opacity: f64,
    filled: bool,
    steps: String,
    #[serde(skip)]
    rgb: (u8, u8, u8),
}

pub struct Canvas<'a>(pub &'a mut Vec<Path>);

type Drawn = Result<(), DrawingErrorKind<Infallible>>;

impl Canvas<'_> {
    fn trace(&mut self, points: impl IntoIterator<Item = BackendCoord>, paint: BackendColor, filled: bool) -> Drawn {
        if paint.alpha == 0.0 {
            return Ok(());
        }
        let BackendColor { rgb, alpha: opacity } = paint;
        let same = self.0.iter().position(|path| (path.rgb, path.opacity, path.filled) == (rgb, opacity, filled));
        let index = same.unwrap_or_else(|| {
            self.0.push(Path { colour: hex(rgb), opacity, filled, steps: String::new(), rgb });
            self.0.len() - 1
        });
        let (steps, mut previous) = (&mut self.0[index].steps, None);
        for (x, y) in points {
            let _ = match previous.replace((x, y)).map(|(from_x, from_y)| (x - from_x, y - from_y)) {
                None => write!(steps, "M{x} {y}"),
                Some((0, 0)) => Ok(()),
                Some((across, 0)) => write!(steps, "h{across}"),
                Some((0, down)) => write!(steps, "v{down}"),
                Some((across, down)) => write!(steps, "l{across} {down}"),
            };
        }
        Ok(())
    }
}

impl DrawingBackend for Canvas<'_> {
    type ErrorType = Infallible;

    fn get_size(&self) -> (u32, u32) {
        (SIZE.0 + 1, SIZE.1 + 1)
    }

    fn ensure_prepared(&mut self) -> Drawn {
        Ok(())
    }

    fn present(&mut self) -> Drawn {
        Ok(())
    }

    fn draw_pixel(&mut self, point: BackendCoord, paint: BackendColor) -> Drawn {
        self.draw_rect(point, point, &paint, true)
    }

    fn draw_rect<S: BackendStyle>(&mut self, from: BackendCoord, to: BackendCoord, style: &S, filled: bool) -> Drawn {
        let to = (to.0.max(from.0 + 1), to.1.max(from.1 + 1));
        self.trace([from, (to.0, from.1), to, (from.0, to.1)], style.color(), filled)
    }

    fn draw_path<S: BackendStyle, I: IntoIterator<Item = BackendCoord>>(&mut self, path: I, style: &S) -> Drawn {
        self.trace(path, style.color(), false)
    }

    fn fill_polygon<S: BackendStyle, I: IntoIterator<Item = BackendCoord>>(&mut self, corners: I, style: &S) -> Drawn {
        self.trace(corners, style.color(), true)
    }
}
