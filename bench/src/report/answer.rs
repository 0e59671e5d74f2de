//! The answer in one sentence, which claims no more than the verdicts do.

use crate::figures::{count, factor, list, number};
use crate::results::{Comparison, Part, Results, Summary, Verdict};

/// With more arms than this, or more client counts in a phrase, the sentence counts them instead.
const NAMED_ARMS: usize = 2;
const NAMED_COUNTS: usize = 4;
/// The most arms whose effects one sentence gives.
const NAMED_EFFECTS: usize = 3;
/// The warnings that undermine the verdicts themselves.
const DOUBTS: [(&str, &str); 7] = [
    ("unequal-work", "the arms do different work"),
    ("known-miss", "the model misses this experiment's published result"),
    ("not-steady", "some runs were still drifting"),
    ("not-applied", "some setting was not applied"),
    ("single-node", "one node can show nothing about NUMA"),
    ("identical-samples", "some arms have identical samples"),
    ("unstable", "some series are unstable"),
];

pub fn overall(results: &Results) -> String {
    let mut sentence = finding(results, &results.parts);
    if !results.complete && !results.runs.is_empty() {
        let (done, planned) = (results.runs.len(), results.runs_planned());
        sentence = format!("in incomplete results ({done} of {planned} runs), {sentence}");
    }
    let is_raised = |code| results.warnings.iter().any(|warning| warning.code == code);
    let doubts: Vec<_> =
        DOUBTS.iter().filter(|doubt| is_raised(doubt.0)).map(|doubt| doubt.1).collect();
    if !doubts.is_empty() {
        sentence += &format!("; note that {}", list(&doubts));
    }
    finish(results, sentence)
}

pub fn of_part(results: &Results, part: &Part) -> String {
    finish(results, finding(results, std::slice::from_ref(part)))
}

/// Turns a finding into a sentence. Every finding starts with a fixed word, so capitalising it
/// never changes a user's name for an arm.
fn finish(results: &Results, mut sentence: String) -> String {
    if let Some(model) = results.model() {
        sentence = format!("on the modelled {}, {sentence}", model.name);
    }
    sentence[..1].make_ascii_uppercase();
    sentence + "."
}

/// Says what the verdicts of these parts show, or why there are none.
fn finding(results: &Results, parts: &[Part]) -> String {
    let is_wanted = |cell: &&Comparison| parts.iter().any(|part| part.name == cell.part);
    let cells: Vec<_> = results.comparisons.iter().filter(is_wanted).collect();
    let arms: Vec<_> = cells.chunk_by(|a, b| a.part == b.part && a.arm == b.arm).collect();
    let baseline = match (parts, cells.first()) {
        (_, None) => return without_comparisons(results, parts),
        ([_], Some(cell)) => &cell.baseline,
        _ => "the baselines",
    };
    if cells.iter().all(|cell| cell.not_applied.is_some()) {
        "there is no verdict, since the arms did not run with the settings that they name".into()
    } else if cells.iter().all(|cell| cell.not_steady.is_some()) {
        let so_far = ratios(&cells).map(|span| format!(", at {span} times the rate of {baseline}"));
        let verdict = "there is no verdict, since the runs had not reached a steady state";
        format!("{verdict}{}", so_far.unwrap_or_default())
    } else if cells.iter().all(|cell| cell.unequal_work.is_some() && cell.low.is_none()) {
        "there is no verdict, since a transaction of one arm is not a transaction of another".into()
    } else if cells.iter().all(|cell| cell.ratio.is_none()) {
        "there is no verdict, since runs with a rate of zero have no ratio".into()
    } else if let Some(span) = ratios(&cells).filter(|_| cells.iter().all(|it| it.rounds == 1)) {
        format!(
            "one round gives no verdict: the rates were {span} times those of {baseline}, which \
             may be noise"
        )
    } else if results.question.is_none() && parts.len() == 1 && arms.len() <= NAMED_ARMS {
        let clauses: Vec<_> = arms.into_iter().map(of_arm).collect();
        format!("against {baseline}, {}", clauses.join("; "))
    } else {
        effects(&cells, parts)
    }
}

fn without_comparisons(results: &Results, parts: &[Part]) -> String {
    let mut rates = Vec::new();
    for part in parts {
        for arm in &part.arms {
            for &clients in &part.clients {
                let tps = Summary::of(&results.series(part, arm, clients)).tps;
                rates.extend(tps.map(|tps| (tps, &arm.name, clients)));
            }
        }
    }
    let Some((tps, arm, clients)) = rates.iter().max_by(|a, b| a.0.total_cmp(&b.0)) else {
        return "no run has finished, so there is no answer".into();
    };
    let best = if rates.len() > 1 { " at best," } else { "" };
    let (tps, clients) = (number(*tps), count(*clients, "client"));
    format!("there is nothing to compare: {arm} ran at {tps} tps{best} with {clients}")
}

/// The range of the cells' ratios, such as `1.20 to 1.50`.
fn ratios(cells: &[&Comparison]) -> Option<String> {
    let ratios = || cells.iter().filter_map(|cell| cell.ratio);
    let (low, high) = (factor(ratios().reduce(f64::min)?), factor(ratios().reduce(f64::max)?));
    Some(if low == high { low } else { format!("{low} to {high}") })
}

fn having<'a>(cells: &[&'a Comparison], verdict: Verdict) -> Vec<&'a Comparison> {
    cells.iter().copied().filter(|cell| cell.verdict == verdict).collect()
}

const VERDICTS: [(Verdict, &str); 4] = [
    (Verdict::Faster, "faster"),
    (Verdict::Slower, "slower"),
    (Verdict::Same, "the same within 2%"),
    (Verdict::CannotTell, "undecided"),
];

/// Describes one arm's verdicts over all its client counts.
fn of_arm(cells: &[&Comparison]) -> String {
    let phrases = VERDICTS.into_iter().filter_map(|(verdict, word)| {
        let some = having(cells, verdict);
        let clients = match some[..] {
            [] => return None,
            [cell] => format!("with {}", count(cell.clients, "client")),
            _ if some.len() == cells.len() => "at every client count".into(),
            _ if some.len() > NAMED_COUNTS => {
                format!("at {} of {} client counts", some.len(), cells.len())
            }
            _ => {
                let counts: Vec<_> = some.iter().map(|cell| cell.clients.to_string()).collect();
                format!("with {} clients", list(&counts))
            }
        };
        let size = match cells {
            [cell] => with_interval(cell),
            _ if verdict.is_difference() => ratios(&some).map(|span| format!("{span} times")),
            _ => None,
        };
        let size = size.map_or(String::new(), |size| format!(" ({size})"));
        Some(format!("{word} {clients}{size}"))
    });
    format!("{} is {}", cells[0].arm, list(&phrases.collect::<Vec<_>>()))
}

fn with_interval(cell: &Comparison) -> Option<String> {
    let [ratio, low, high] = [cell.ratio?, cell.low?, cell.high?].map(factor);
    Some(format!("{ratio} times, 95% interval {low} to {high}"))
}

/// How far from 1 a cell's interval is, if its verdict is a difference.
fn margin(cell: &Comparison) -> f64 {
    let margin = cell.low.zip(cell.high).map(|(low, high)| low.ln().max(-high.ln()));
    margin.filter(|_| cell.verdict.is_difference()).unwrap_or(0.0)
}

/// Says what the arms do to the rate. It speaks of the first part with any verdict, which is an
/// experiment's main one, at the client count with the clearest difference, or else the highest.
fn effects(cells: &[&Comparison], parts: &[Part]) -> String {
    let first = cells.iter().find(|cell| cell.verdict != Verdict::CannotTell).unwrap_or(&cells[0]);
    let in_part = || cells.iter().copied().filter(|cell| cell.part == first.part);
    let clearest =
        in_part().max_by(|a, b| margin(a).total_cmp(&margin(b)).then(a.clients.cmp(&b.clients)));
    let Comparison { clients, baseline, part, .. } = clearest.unwrap_or(first);
    let mut row: Vec<_> = in_part().filter(|cell| cell.clients == *clients).collect();
    row.sort_by(|a, b| margin(b).total_cmp(&margin(a)));
    let shared_effect = shared_effect(&row);
    let others = row.split_off(row.len().min(NAMED_EFFECTS)).len();

    let arms = || parts.iter().filter(|it| it.name == *part).flat_map(|it| &it.arms);
    let phrase = |name: &String| {
        let change = arms().find(|arm| arm.name == *name).and_then(|arm| arm.change.clone());
        change.unwrap_or_else(|| format!("\"{name}\""))
    };
    let clause = |cell: &&Comparison| {
        let effect = match (cell.verdict, cell.ratio.unwrap_or(1.0)) {
            (Verdict::Faster, ratio @ 2.0..) => format!("multiplies the rate by {}", number(ratio)),
            (Verdict::Faster, ratio) => format!("raises the rate by {:.0}%", 100.0 * (ratio - 1.0)),
            // As a percentage, this cut would round to 100.
            (Verdict::Slower, ratio @ ..=0.005) => {
                format!("divides the rate by {}", number(ratio.recip()))
            }
            (Verdict::Slower, ratio) => format!("cuts the rate by {:.0}%", 100.0 * (1.0 - ratio)),
            (Verdict::Same, _) => "makes no difference".into(),
            (Verdict::CannotTell, ratio) if cell.not_steady.is_some() && cell.ratio.is_some() => {
                format!("gives {} times the rate while it still drifts", factor(ratio))
            }
            (Verdict::CannotTell, _) => "shows no clear difference".into(),
        };
        format!("{} {effect}", phrase(&cell.arm))
    };
    let clients = count(*clients, "client");
    let place = if parts.len() > 1 { format!(" in {part}") } else { String::new() };
    let rest = match others {
        _ if shared_effect.is_some() => String::new(),
        0 => String::new(),
        1 => " (see below for the other arm)".into(),
        _ => format!(" (see below for the other {others} arms)"),
    };
    let clauses =
        shared_effect.unwrap_or_else(|| list(&row.iter().map(clause).collect::<Vec<_>>()));
    format!("with {clients}{place}, {clauses}, against {}{rest}", phrase(baseline))
}

/// Returns one clause for three or more arms, if none of them drifts or differs from the baseline.
/// Naming each would only repeat the same words.
fn shared_effect(row: &[&Comparison]) -> Option<String> {
    let has_news = |cell: &&Comparison| cell.verdict.is_difference() || cell.not_steady.is_some();
    let are_same = row.iter().all(|cell| cell.verdict == Verdict::Same);
    let effect = if are_same { "makes a difference" } else { "shows a clear difference" };
    (row.len() >= NAMED_EFFECTS && !row.iter().any(has_news))
        .then(|| format!("none of the {} arms {effect}", row.len()))
}
