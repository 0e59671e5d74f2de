//! An SVG image that is drawn from the top down.
//!
//! The image has its own style and background and takes one line of HTML, so it can be cut out of a
//! page.

use crate::figures::printable;
use crate::report::text::lines;

/// The width of an image, which is narrow enough for its text to be legible on a phone.
pub const WIDTH: f64 = 480.0;
pub const MARGIN: f64 = 14.0;
pub const LINE: f64 = 16.0;
/// The mean width of a character. It is generous, since the reader's font is not known.
pub const LETTER: f64 = 6.9;
const LETTERS_IN_A_LINE: usize = 62;
const STYLE: &str = include_str!("chart.css");
/// The number of colours, which are Okabe and Ito's adjusted for contrast. Together with the
/// shapes, they tell 35 arms apart.
const COLOURS: usize = 7;
const SHAPES: [&str; 5] = [
    "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0z",
    "m-3.5-3.5h7v7h-7z",
    "m0-5 4.6 8.3h-9.2z",
    "m0-5 5 5-5 5-5-5z",
    "m0 5 4.6-8.3h-9.2z",
];

type Point = (f64, f64);

/// Text for HTML or SVG, also within an attribute.
pub fn escape(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;")];
    entities.iter().fold(printable(text), |text, (letter, entity)| text.replace(*letter, entity))
}

pub struct Canvas {
    title: String,
    body: String,
    /// Where the free space begins.
    pub bottom: f64,
}

impl Canvas {
    pub fn new(title: &str, caption: &str) -> Self {
        let mut canvas = Self { title: escape(title), body: String::new(), bottom: 24.0 };
        canvas.text((MARGIN, canvas.bottom), "title", "start", title);
        canvas.bottom += 2.0;
        canvas.paragraph("caption", caption);
        canvas
    }

    pub fn paragraph(&mut self, class: &str, text: &str) {
        for line in lines(text, LETTERS_IN_A_LINE) {
            self.bottom += LINE;
            self.text((MARGIN, self.bottom), class, "start", &line);
        }
    }

    pub fn text(&mut self, (x, y): Point, class: &str, anchor: &str, text: &str) {
        let text = escape(text);
        self.body += &format!(
            r#"<text x="{x:.1}" y="{y:.1}" class="{class}" text-anchor="{anchor}">{text}</text>"#
        );
    }

    pub fn line(&mut self, class: &str, points: &[Point]) {
        if points.len() > 1 {
            let points: Vec<_> = points.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
            self.body += &format!(r#"<polyline class="{class}" points="{}"/>"#, points.join(" "));
        }
    }

    pub fn bar(&mut self, class: &str, (x, y): Point, width: f64, height: f64) {
        self.body += &format!(
            r#"<rect class="{class}" x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}"/>"#
        );
    }

    /// Draws the dot for one run. The hint shows under the pointer.
    pub fn dot(&mut self, (x, y): Point, hint: &str) {
        let hint = escape(hint);
        self.body += &format!(
            r#"<circle class="dot" cx="{x:.1}" cy="{y:.1}" r="2.4"><title>{hint}</title></circle>"#
        );
    }

    /// Draws the shape that stands for an arm.
    pub fn marker(&mut self, arm: usize, class: &str, (x, y): Point, hint: &str) {
        let (shape, hint) = (SHAPES[arm % SHAPES.len()], escape(hint));
        self.body += &format!(
            r#"<path class="{class}" d="M{x:.1} {y:.1}{shape}"><title>{hint}</title></path>"#
        );
    }

    /// Draws in an arm's colour.
    pub fn as_arm(&mut self, arm: usize, draw: impl FnOnce(&mut Self)) {
        self.body += &format!(r#"<g class="arm{}">"#, arm % COLOURS);
        draw(self);
        self.body += "</g>";
    }

    /// Ends the image with a legend of these arms.
    pub fn finish(mut self, legend: impl IntoIterator<Item = (usize, String)>) -> String {
        let mut x = WIDTH;
        self.bottom += 4.0;
        for (arm, name) in legend {
            let lines = lines(&name, LETTERS_IN_A_LINE);
            let letters = lines.iter().map(|line| textwrap::core::display_width(line)).max();
            let width = 16.0 + LETTER * letters.unwrap_or(0) as f64;
            if lines.len() > 1 || x + width > WIDTH - MARGIN {
                (x, self.bottom) = (MARGIN, self.bottom + LINE);
            }
            let key = (x + 5.0, self.bottom - 4.0);
            self.as_arm(arm, |canvas| canvas.marker(arm, "solid", key, &name));
            for (index, line) in lines.iter().enumerate() {
                self.bottom += if index > 0 { LINE } else { 0.0 };
                self.text((x + 16.0, self.bottom), "name", "start", line);
            }
            x += width + 18.0;
        }
        let Self { title, body, bottom } = self;
        let (height, style) = (bottom + MARGIN, STYLE.lines().map(str::trim).collect::<String>());
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" class=\"chart\" role=\"img\" \
             aria-label=\"{title}\" viewBox=\"0 0 {WIDTH} {height}\"><style>{style}</style>\
             <rect class=\"paper\" x=\"0.5\" y=\"0.5\" width=\"{}\" height=\"{}\" rx=\"6\"/>\
             {body}</svg>\n",
            WIDTH - 1.0,
            height - 1.0,
        )
    }
}
