//! Set-returning functions. Several advance in step, and one that ends early is padded with NULLs.

mod log_bounds;

use super::batches::{Batches, Output};
use super::frame::Frame;
use crate::functions::Rows;
use crate::history::LogReader;
use crate::tree::{Expr, SetCall};
use henge_base::Result;
use henge_value::Value;

/// `conditions` are those of a filter just above, which still checks them. They only spare work here.
pub async fn expand(
    calls: &[SetCall],
    with_ordinality: bool,
    conditions: &[Expr],
    mut input: Batches<'_>,
    frame: Frame<'_>,
    output: &mut Output,
) -> Result<()> {
    while let Some(batch) = input.next().await? {
        for row in batch {
            if let Some(call) = lone_log(calls).filter(|_| !with_ordinality) {
                Box::pin(stream_log(call, &row, conditions, frame, output)).await?;
                continue;
            }
            let mut sources = Vec::with_capacity(calls.len());
            for call in calls {
                sources.push(start(call, &row, frame).await?.fuse());
            }
            for ordinal in 1.. {
                let (mut expanded, mut is_live) = (row.clone(), false);
                for (source, call) in sources.iter_mut().zip(calls) {
                    let (next, width) = (source.next().transpose()?, expanded.len() + call.columns.len());
                    is_live |= next.is_some();
                    expanded.extend(next.unwrap_or_default());
                    expanded.resize(width, Value::Null);
                }
                frame.run.pace(1).await?;
                if !is_live {
                    break;
                }
                expanded.extend(with_ordinality.then_some(Value::Int(ordinal)));
                output.push(expanded).await;
            }
        }
    }
    Ok(())
}

pub fn lone_log(calls: &[SetCall]) -> Option<&SetCall> {
    calls.first().filter(|call| calls.len() == 1 && call.function.name == "henge.log")
}

/// Reads a page of a group's log only when its rows are asked for.
async fn stream_log(
    call: &SetCall,
    row: &[Value],
    conditions: &[Expr],
    frame: Frame<'_>,
    output: &mut Output,
) -> Result<()> {
    let arguments = frame.evaluate_all(call.arguments.iter(), row).await?;
    let positions = log_bounds::positions(conditions, call.columns[0], frame).await;
    let mut reader = LogReader::open(&arguments, positions, frame.run.context)?.expecting(output.rows_wanted());
    if let Some(times) = log_bounds::times(conditions, call.columns[1], frame).await {
        reader.confine_to(times).await?;
    }
    while let Some(page) = reader.next_page().await? {
        for change in page {
            frame.run.pace(1).await?;
            output.push(row.iter().cloned().chain(change).collect()).await;
        }
    }
    Ok(())
}

async fn start(SetCall { function, arguments, .. }: &SetCall, row: &[Value], frame: Frame<'_>) -> Result<Rows> {
    let (arguments, context) = (frame.evaluate_all(arguments.iter(), row).await?, frame.run.context);
    if function.routine.is_some() {
        let results = frame.run.call(function.name, function.routine.as_deref(), arguments).await?;
        return Ok(Box::new(results.into_iter().map(|value| Ok(vec![value]))));
    }
    if !function.hosted {
        return function.call(&arguments, frame.session());
    }
    Ok(Box::new(context.host.rows(function.name, &arguments, context).await?.into_iter().map(Ok)))
}
