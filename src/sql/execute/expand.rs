//! Set-returning functions. Several advance in step, and one that ends early is padded with NULLs.

use super::batches::{Batches, Output};
use super::frame::Frame;
use crate::functions::Rows;
use crate::tree::SetCall;
use henge_base::Result;
use henge_value::Value;

pub async fn expand(
    calls: &[SetCall],
    with_ordinality: bool,
    mut input: Batches<'_>,
    frame: Frame<'_>,
    output: &mut Output,
) -> Result<()> {
    while let Some(batch) = input.next().await? {
        for row in batch {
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

async fn start(SetCall { function, arguments, .. }: &SetCall, row: &[Value], frame: Frame<'_>) -> Result<Rows> {
    let (arguments, context) = (frame.evaluate_all(arguments.iter(), row).await?, frame.run.context);
    if !function.hosted {
        return function.call(&arguments, frame.session());
    }
    Ok(Box::new(context.host.rows(function.name, &arguments, context).await?.into_iter().map(Ok)))
}
