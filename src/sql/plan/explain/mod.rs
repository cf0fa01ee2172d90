//! EXPLAIN: a plan as lines of text, or as a document for programs.
//!
//! Estimates and counts tell of every row that a step meets. They are left out if any of those is hidden from the role.

mod describe;
mod document;
mod render;

use super::{Operator, Plan, Prepared, ResultColumn};
use crate::parse::{ExplainFormat, ExplainOptions};
use crate::stack::with_stack;
use crate::tree::Step;
use document::Document;
use henge_base::{Result, err};
use henge_catalog::Catalog;
use henge_entity::Reach;
use henge_value::DataType;
use render::Renderer;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// A document is nested as deeply as its plan, and so are the programs that read it.
const DOCUMENT_DEPTH_MAX: usize = 200;

pub struct Explanation {
    pub options: ExplainOptions,
    /// Whether the role may read every row that the plan meets.
    pub shows_figures: bool,
    pub(super) has_statistics: bool,
    pub(super) planning_time: Duration,
    pub(super) catalog: Arc<Catalog>,
}

/// What one operator did, in all its runs together.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub loops: u64,
    pub rows: u64,
    /// The rows or index entries that a scan took from storage.
    pub read: u64,
    /// That of its inputs included.
    pub time: Duration,
    /// What it wrote to scratch files, in all its loops and passes.
    pub spilled_bytes: u64,
}

/// By each operator's `address`.
pub type Profile = BTreeMap<usize, Counts>;

pub fn address(plan: &Plan) -> usize {
    std::ptr::from_ref(plan).addr()
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

impl Explanation {
    /// The rows of the result. `profile` and `execution_time` count only if the statement was run.
    pub fn rows(
        &self,
        prepared: &Prepared,
        profile: Option<&Profile>,
        execution_time: Duration,
    ) -> Result<Vec<String>> {
        let ExplainOptions { analyze, costs, summary, format, .. } = self.options;
        let reach = reach_of(prepared);
        let mut times = Vec::new();
        if summary.unwrap_or(analyze) {
            times.push(("Planning Time", milliseconds(self.planning_time)));
            times.extend(analyze.then(|| ("Execution Time", milliseconds(execution_time))));
        }

        // Without statistics the estimates are only guesses, which a plain EXPLAIN spares its reader.
        let shows_costs = costs.unwrap_or(analyze || self.has_statistics || format != ExplainFormat::Text);
        let shows_costs = shows_costs && self.shows_figures;
        let renderer = Renderer { labels: &prepared.labels, hides_constants: false, catalog: Some(&self.catalog) };
        let printer = Printer { renderer, options: self.options, shows_costs, profile };
        if format == ExplainFormat::Text {
            let mut lines = printer.all_lines(prepared);
            lines.extend(times.into_iter().map(|(label, time)| format!("{label}: {time:.3} ms")));
            return Ok(lines);
        }

        let root = printer.document(&prepared.program.root, None, named_subplans(prepared), 0)?;
        let mut fields = vec![("Plan", root), ("Reach", Document::Text(reach.to_owned()))];
        fields.extend(times.into_iter().map(|(label, time)| (label, Document::number(time, 3))));
        let whole = Document::List("Query", vec![Document::Object(fields)]);
        Ok(vec![match format {
            ExplainFormat::Xml => whole.xml("explain", 0),
            ExplainFormat::Yaml => whole.yaml(0),
            _ => whole.json(0),
        }])
    }
}

/// The one column of EXPLAIN's result.
pub fn column(options: ExplainOptions) -> ResultColumn {
    let data_type = if options.format == ExplainFormat::Json { DataType::JSON } else { DataType::TEXT };
    ResultColumn { name: "QUERY PLAN".into(), data_type, origin: None }
}

/// The start of a plan's text, with no constant or estimate in it, and so fit to be kept.
pub fn without_constants(prepared: &Prepared) -> String {
    const BYTES_MAX: usize = 4096;
    let renderer = Renderer { labels: &prepared.labels, hides_constants: true, catalog: None };
    let printer = Printer { renderer, options: ExplainOptions::default(), shows_costs: false, profile: None };
    let text = printer.all_lines(prepared).join("\n");
    text[..text.floor_char_boundary(BYTES_MAX)].to_owned()
}

fn reach_of(prepared: &Prepared) -> &'static str {
    match prepared.reach {
        _ if prepared.objects.is_empty() => "No entity group",
        Reach::OneGroup => "Single entity group",
        Reach::ManyGroups => "Across entity groups",
    }
}

fn named_subplans(prepared: &Prepared) -> Vec<(String, &Plan)> {
    let program = &prepared.program;
    let name = |id: usize| match program.keyed.iter().find(|(_, keyed)| keyed.subplan == id) {
        Some((original, _)) => format!("Subquery {} for all keys, if it is called often", original + 1),
        None => format!("Subquery {}", id + 1),
    };
    program.subplans.iter().map(|(id, plan)| (name(*id), plan)).collect()
}

/// Skips the steps that only compute columns.
fn shown(mut plan: &Plan) -> &Plan {
    while let Operator::Step(Step::Compute(_) | Step::Project(_)) = plan.operator {
        plan = &plan.inputs[0];
    }
    plan
}

struct Printer<'a> {
    renderer: Renderer<'a>,
    options: ExplainOptions,
    shows_costs: bool,
    profile: Option<&'a Profile>,
}

impl Printer<'_> {
    fn counts(&self, plan: &Plan) -> Option<Counts> {
        Some(self.profile?.get(&address(plan)).copied().unwrap_or_default())
    }

    /// That of the step that is shown for this one, and of those that it stands for.
    fn spilled_kb(&self, mut plan: &Plan) -> Option<u64> {
        let (last, mut bytes) = (shown(plan), self.counts(plan)?.spilled_bytes);
        while !std::ptr::eq(plan, last) {
            plan = &plan.inputs[0];
            bytes += self.counts(plan)?.spilled_bytes;
        }
        (bytes > 0).then(|| bytes.div_ceil(1024))
    }

    /// The columns of a plan's rows, for VERBOSE.
    fn outputs(&self, plan: &Plan) -> Vec<String> {
        match &plan.operator {
            _ if !self.options.verbose => Vec::new(),
            Operator::Step(Step::Project(items)) => {
                items.iter().map(|(_, expr)| self.renderer.expression(expr)).collect()
            }
            _ => plan.columns.iter().map(|column| self.renderer.column(*column)).collect(),
        }
    }

    fn all_lines(&self, prepared: &Prepared) -> Vec<String> {
        let mut lines = vec![reach_of(prepared).to_owned()];
        self.lines(&prepared.program.root, 0, &mut lines);
        for (name, plan) in named_subplans(prepared) {
            lines.push(name);
            self.lines(plan, 1, &mut lines);
        }
        lines
    }

    fn lines(&self, plan: &Plan, depth: usize, lines: &mut Vec<String>) {
        let (outputs, spilled_kb, plan) = (self.outputs(plan), self.spilled_kb(plan), shown(plan));
        let describe::Description { mut title, mut details, .. } = self.renderer.describe(&plan.operator);
        if let Some(Counts { loops, rows, read, time, .. }) = self.counts(plan) {
            let read = if matches!(plan.operator, Operator::Scan(_)) { format!(" read={read}") } else { String::new() };
            title += &format!(" (actual rows={rows}{read} loops={loops})");
            if self.options.timing != Some(false) {
                title += &format!(" (time={:.3} ms)", milliseconds(time));
            }
            details.extend(spilled_kb.map(|size| ("Spilled", format!("{size} kB"))));
        }
        if self.shows_costs {
            let estimate = plan.estimate;
            title += &format!(" (cost={:.2}..{:.2} rows={:.0})", estimate.startup, estimate.cost, estimate.rows);
        }
        details.extend((!outputs.is_empty()).then(|| ("Output", outputs.join(", "))));

        let margin = "  ".repeat(depth);
        lines.push(format!("{margin}{}{title}", if depth == 0 { "" } else { "-> " }));
        lines.extend(details.into_iter().map(|(label, text)| format!("{margin}     {label}: {text}")));
        with_stack(|| plan.inputs.iter().for_each(|input| self.lines(input, depth + 1, lines)));
    }

    /// Fields that PostgreSQL has too bear its names, and its meanings: actual rows and time are means over the loops.
    fn document(
        &self,
        plan: &Plan,
        name: Option<String>,
        subplans: Vec<(String, &Plan)>,
        depth: usize,
    ) -> Result<Document> {
        if depth > DOCUMENT_DEPTH_MAX {
            return Err(err!(
                STATEMENT_TOO_COMPLEX,
                "a plan of more than {DOCUMENT_DEPTH_MAX} levels is shown only as text"
            ));
        }
        let (outputs, spilled_kb, plan) = (self.outputs(plan), self.spilled_kb(plan), shown(plan));
        let description = self.renderer.describe(&plan.operator);
        let texts = [("Node Type", description.node_type)].into_iter().chain(name.map(|name| ("Subplan Name", name)));
        let texts = texts.chain(description.parts).chain(description.details);
        let mut fields: Vec<_> = texts.map(|(label, text)| (label, Document::Text(text))).collect();

        if self.shows_costs {
            fields.push(("Startup Cost", Document::number(plan.estimate.startup, 2)));
            fields.push(("Total Cost", Document::number(plan.estimate.cost, 2)));
            fields.push(("Plan Rows", Document::number(plan.estimate.rows, 0)));
        }
        if let Some(Counts { loops, rows, read, time, .. }) = self.counts(plan) {
            let mean = |total: f64, decimals| Document::number(total / loops.max(1) as f64, decimals);
            fields.extend(
                (self.options.timing != Some(false)).then(|| ("Actual Total Time", mean(milliseconds(time), 3))),
            );
            fields.push(("Actual Rows", mean(rows as f64, 0)));
            fields.push(("Actual Loops", Document::number(loops as f64, 0)));
            fields.extend(spilled_kb.map(|size| ("Disk Usage", Document::number(size as f64, 0))));
            fields.extend(
                matches!(plan.operator, Operator::Scan(_)).then(|| ("Rows Read", Document::number(read as f64, 0))),
            );
        }
        if !outputs.is_empty() {
            fields.push(("Output", Document::List("Item", outputs.into_iter().map(Document::Text).collect())));
        }

        let below = plan.inputs.iter().map(|input| (None, input));
        let below = below.chain(subplans.into_iter().map(|(name, subplan)| (Some(name), subplan)));
        let below = below.map(|(name, plan)| with_stack(|| self.document(plan, name, Vec::new(), depth + 1)));
        let below: Vec<Document> = below.collect::<Result<_>>()?;
        fields.extend((!below.is_empty()).then_some(("Plans", Document::List("Plan", below))));
        Ok(Document::Object(fields))
    }
}
