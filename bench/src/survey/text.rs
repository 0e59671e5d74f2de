//! A survey, for people.

use super::{MACHINE_FILE, Survey};
use crate::figures::{count, number, percent};
use crate::machine::mark;
use crate::report::document::ColumnKind::{Number, Remarks};
use crate::report::document::{Block, Document, Table};

pub fn document(survey: &Survey) -> Document<'static> {
    let mut blocks = Vec::new();
    let remark = |words: &[(bool, &str)]| -> String {
        words.iter().filter(|(applies, _)| *applies).map(|(_, word)| format!(", {word}")).collect()
    };
    if !survey.validation.is_empty() {
        let columns = [
            ("measured tps", Number),
            ("modelled tps", Number),
            ("error", Number),
            ("case", Remarks),
        ];
        let rows = survey.validation.iter().map(|case| {
            vec![
                case.measured.map(number).unwrap_or_default(),
                case.modelled.map(number).unwrap_or_default(),
                case.error().map(|error| format!("{:+.0}%", 100.0 * error)).unwrap_or_default(),
                case.name() + &remark(&[(case.fitted, "fitted"), (case.unsure, "unsure")]),
            ]
        });
        blocks.push(Block::Heading("Measured against modelled".into()));
        blocks.push(Block::Table(Table::plain(&columns, rows)));
    }
    let figures = survey.figures.iter().filter_map(|(name, figure)| {
        let remarks = remark(&[(figure.readings.is_empty(), "fitted"), (figure.unsure, "unsure")]);
        Some(vec![figure.value?.to_string(), format!("{name}{remarks}")])
    });
    blocks.push(Block::Heading("Figures".into()));
    blocks.push(Block::Table(Table::plain(&[("value", Number), ("figure", Remarks)], figures)));
    if survey.figures.values().any(|it| it.unsure) || survey.validation.iter().any(|it| it.unsure) {
        let cause = "An unsure figure or rate had few readings, or they differed by more than 15%.";
        blocks.push(Block::Paragraph(cause.into()));
    }
    if !survey.left_out.is_empty() {
        let rows = survey.left_out.iter().map(|(name, reason)| vec![format!("{name}: {reason}")]);
        blocks.push(Block::Heading("Left out".into()));
        blocks.push(Block::Table(Table::plain(&[("what, and why", Remarks)], rows)));
    }
    if !survey.checklist.is_empty() {
        let findings = survey.checklist.iter().map(|item| {
            (item.name.clone(), item.found.clone().unwrap_or_else(|| "not reported".into()))
        });
        blocks.extend([Block::Heading("The host".into()), Block::Facts(findings.collect())]);
    }
    for (name, remedy) in
        survey.checklist.iter().filter_map(|it| Some((&it.name, it.remedy.clone()?)))
    {
        blocks.extend([Block::Paragraph(format!("To mend \"{name}\":")), Block::Command(remedy)]);
    }
    Document { answer: answer(survey), blocks }
}

fn answer(survey: &Survey) -> String {
    let subject = format!("{}{}", survey.subject, mark(survey.source == "modelled"));
    let unfitted = survey.validation.iter().filter(|case| !case.fitted).count();
    match survey.median_error {
        _ if !survey.complete => {
            format!("The survey of {subject} was cut short. The same command resumes it.")
        }
        Some(error) => format!(
            "{MACHINE_FILE} models {subject}, with a median error of {} on {} that it was not \
             fitted to.",
            percent(error, 1.0, 0),
            count(unfitted, "case"),
        ),
        None => format!("{MACHINE_FILE} models {subject}, but no case was left to test it on."),
    }
}
