//! What a report says, and in which order.

use std::collections::BTreeSet;

use latchlab_engine::ByteSize;

use super::document::{Block, Document, Topic};
use super::{answer, tables};
use crate::figures::{count, list, number, percent};
use crate::machine::{mark, stands_for};
use crate::results::{Model, Part, Results, Run, range};

pub fn document(results: &Results) -> Document<'_> {
    let mut blocks = Vec::new();
    blocks.extend(
        results.question.iter().map(|question| Block::Paragraph(format!("Question: {question}"))),
    );
    if results.parts.len() > 1 {
        let answers =
            results.parts.iter().map(|part| (part.name.clone(), answer::of_part(results, part)));
        blocks.push(Block::Facts(answers.collect()));
    }
    for part in &results.parts {
        blocks.extend(section(results, part));
    }
    if !results.comparisons.is_empty() {
        blocks.push(Block::Heading("How far to trust this".into()));
        blocks.extend(method(results).into_iter().map(Block::Paragraph));
    }
    if !results.warnings.is_empty() {
        let warnings = results.warnings.iter().map(|it| (it.code.clone(), it.message.clone()));
        blocks.extend([Block::Heading("Warnings".into()), Block::Facts(warnings.collect())]);
    }
    blocks.extend([
        Block::Heading("Machine".into()),
        Block::Facts(machine(results)),
        Block::Heading("To repeat this".into()),
        Block::Command(results.command.clone()),
    ]);
    for (name, text) in results.parts.iter().flat_map(|part| &part.files).collect::<BTreeSet<_>>() {
        blocks.extend([Block::Subheading(name.clone()), Block::Code(text.clone())]);
    }
    let links: Vec<_> = results.parts.iter().flat_map(|part| &part.links).collect();
    blocks.extend(links.first().map(|_| Block::Heading("Sources".into())));
    blocks.extend(links.into_iter().cloned().map(Block::Link));
    Document { answer: answer::overall(results), blocks }
}

fn section<'a>(results: &'a Results, part: &'a Part) -> Vec<Block<'a>> {
    let name = if part.name.is_empty() { "Results" } else { &part.name };
    let mut facts = vec![("flags".to_owned(), part.flags.clone())];
    facts.push(("rounds".into(), part.rounds.to_string()));
    let work = part.arms.iter().find_map(|arm| arm.settings.get("work"));
    facts.extend(
        work.filter(|_| part.flags.contains("--one-client-tps"))
            .map(|it| ("work".into(), it.clone())),
    );
    for arm in &part.arms {
        let own = arm.command.as_ref().or(Some(&arm.flags).filter(|flags| !flags.is_empty()));
        facts.extend(own.map(|line| ("arm".into(), format!("{}: {line}", arm.name))));
    }
    for arm in &part.arms {
        let runs = results.runs.iter().filter(|run| run.part == part.name && run.arm == arm.name);
        let each = runs
            .filter_map(Run::outcome)
            .map(|it| it.overflow_lookups as f64 / it.transactions.max(1) as f64);
        let most = each.fold(0.0, f64::max);
        if most > 0.0 {
            let text = format!(
                "{}: snapshots overflowed, at a cost of up to {} lookups in the subtransaction \
                 log for each transaction",
                arm.name,
                number(most)
            );
            facts.push(("overflow".into(), text));
        }
    }
    facts.extend(part.notes.iter().map(|note| ("note".into(), note.clone())));
    facts.retain(|(_, text)| !text.is_empty());

    let mark = mark(results.model().is_some());
    let mut blocks = vec![Block::Heading(format!("{name}{mark}")), Block::Facts(facts)];
    let verdicts = tables::verdicts(results, part);
    if !verdicts.groups.is_empty() {
        blocks.extend([Block::Charts(Topic::Verdicts, results, part), Block::Table(verdicts)]);
    }
    let reasons = tables::reasons(results, part);
    if !reasons.groups.is_empty() {
        blocks.extend([
            Block::Subheading(format!("Latency, CPU use and waits{mark}")),
            Block::Table(reasons),
        ]);
        let quiet = tables::quiet_locks(results, part);
        blocks.extend(quiet.first().map(|_| {
            let locks = list(&quiet);
            Block::Paragraph(format!(
                "The arms differ in {locks}, where the clients hardly waited."
            ))
        }));
    }
    let hot_lines = tables::hot_lines(results, part);
    if !hot_lines.groups.is_empty() {
        blocks
            .extend([Block::Subheading(format!("Hot cache lines{mark}")), Block::Table(hot_lines)]);
    }
    blocks.push(Block::Charts(Topic::Reasons, results, part));
    blocks
}

/// The paragraphs of "How far to trust this".
fn method(results: &Results) -> Vec<String> {
    let mut paragraphs = vec![
        "Rates, latencies and CPU use are medians of the runs. A ratio is an arm's rate over the \
         baseline's, paired by round. The verdict is \"same\" if its 95% interval lies within 2% \
         of 1, and otherwise \"faster\" or \"slower\" if the interval excludes 1."
            .to_owned(),
    ];
    let cells = || results.comparisons.iter();
    if cells().any(|cell| cell.rounds_needed.is_some()) {
        paragraphs[0] += " \"Needs\" is the number of rounds that would settle a \"cannot-tell\", \
                          if its ratio and noise stayed as they are.";
    }
    if results.model().is_some() {
        paragraphs.push(
            "Every figure is modelled: the engine's code ran in virtual time, on a model of the \
             machine's caches, memory, scheduler and disk. The rounds vary its latencies, how long a \
             core retains a contended line, and the seed. \"Faster\" and \"slower\" also need \
             agreement: a difference of over 2% in every round. The intervals do not cover what \
             the model leaves out, so trust a ranking more than a rate, and confirm it on hardware."
                .into(),
        );
    }
    let judged = cells().filter(|cell| cell.low.is_some()).count();
    paragraphs.push(if judged == 0 {
        "No cell has an interval, so there are no verdicts, true or false.".into()
    } else {
        format!(
            "If no arms differed, expect {:.2} false verdicts of \"faster\" or \"slower\" among \
             {}. This report has {} of that kind, true or false.",
            results.false_verdicts_expected(),
            count(judged, "cell"),
            count(cells().filter(|cell| cell.verdict.is_difference()).count(), "verdict"),
        )
    });
    if results.parts.iter().flat_map(|part| &part.arms).any(|arm| !arm.published.is_empty()) {
        paragraphs.push(
            "Published ratios are from other people's figures, on other machines, and have no \
             interval. Compare their direction and rough size with ours."
                .into(),
        );
    }
    paragraphs
}

/// A label, and its text if that is known.
type Fact = (&'static str, Option<String>);

fn machine(results: &Results) -> Vec<(String, String)> {
    let mut facts = results.model().map_or_else(|| host(results), |it| modelled(results, it));
    facts.push(("version", Some(results.measured_by.clone())));
    facts.push(("commit", results.commit.clone()));
    facts.push(("random seed", Some(results.seed.to_string())));
    facts
        .into_iter()
        .map(|(label, text)| (label.into(), text.unwrap_or("unknown".into())))
        .collect()
}

fn modelled(results: &Results, model: &Model) -> Vec<Fact> {
    let band = |(low, high)| format!("{low:.2} to {high:.2} times the file's, over the rounds");
    let outcomes = || results.runs.iter().filter_map(Run::outcome);
    let accuracies =
        || outcomes().filter_map(|outcome| outcome.machine.as_ref()?.accuracy.as_ref());
    let joined = |all: BTreeSet<&str>| Vec::from_iter(all).join(", ");
    let unvalidated =
        joined(accuracies().flat_map(|it| &it.unvalidated).map(String::as_str).collect());
    let mut facts = vec![
        ("modelled", Some(format!("{}: {}", model.name, model.description))),
        ("CPUs", Some(results.machine.cpus.to_string())),
        ("latencies", range(&results.runs, |machine| machine.latency_factor).map(band)),
        ("retention", range(&results.runs, |machine| machine.retention_factor).map(band)),
        ("stands for", Some(joined(outcomes().map(stands_for).collect()))),
    ];
    facts.extend(accuracies().next().map(|it| ("model's error", Some(it.to_string()))));
    facts.extend((!unvalidated.is_empty()).then_some(("not validated", Some(unvalidated))));
    facts
}

fn host(results: &Results) -> Vec<Fact> {
    let host = &results.machine;
    let limits: Vec<_> = [
        host.cgroup_cpus.map(|cpus| format!("{} CPUs", number(cpus))),
        host.cgroup_memory_bytes.map(|bytes| format!("{} of memory", ByteSize(bytes))),
    ]
    .into_iter()
    .flatten()
    .collect();
    let model = host.cpu.as_deref().unwrap_or("unknown model");
    vec![
        ("CPU", Some(format!("{model}, {} usable", host.cpus))),
        ("kernel", host.kernel.clone()),
        ("governor", host.governor.clone()),
        ("huge pages", host.huge_pages.clone()),
        ("cgroup limits", Some(if limits.is_empty() { "none".into() } else { limits.join(", ") })),
        ("steal time", host.steal.map(|share| percent(share, 1.0, 1))),
    ]
}
