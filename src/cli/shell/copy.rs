//! The shell's end of COPY: data that follows the statement, or a file named by `\copy`.

use super::Shell;
use super::input::{Input, Line};
use crate::{byte_progress, err, file_error, open_input};
use futures::FutureExt;
use henge_client::Result;
use henge_sql::parse::scan::{Kind, Lexeme, Scanner};
use indicatif::ProgressBar;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::PathBuf;

const CHUNK_BYTES: usize = 64 << 10;

pub enum CopyFile<'a> {
    /// COPY FROM reads the shell's own input, up to `\.`, and COPY TO writes to standard output.
    Inline(&'a mut Input),
    /// Like `Inline`, once data has been written.
    Stdout,
    From(Box<dyn Read>, ProgressBar),
    /// The file is made only once the statement is known to be good.
    To(PathBuf, Option<BufWriter<File>>, ProgressBar),
}

impl CopyFile<'_> {
    pub fn went_to_stdout(&self) -> bool {
        matches!(self, Self::Stdout)
    }

    pub fn write(&mut self, data: &[u8]) -> Result<()> {
        let Self::To(path, file, bar) = self else {
            *self = Self::Stdout;
            return Ok(io::stdout().write_all(data)?);
        };
        bar.inc(data.len() as u64);
        let written = match file {
            Some(file) => file.write_all(data),
            None => File::create(&path).and_then(|created| file.insert(BufWriter::new(created)).write_all(data)),
        };
        written.map_err(|error| file_error("write", path, error))
    }

    pub fn finish(mut self) -> Result<()> {
        if matches!(self, Self::To(..)) {
            self.write(&[])?;
        }
        let Self::To(path, Some(mut file), _) = self else { return Ok(()) };
        file.flush().map_err(|error| file_error("write", &path, error))
    }

    /// The next data, and whether there is more.
    fn read(&mut self) -> Result<(Vec<u8>, bool)> {
        let mut chunk = Vec::new();
        match self {
            Self::From(file, bar) => {
                bar.inc(file.take(CHUNK_BYTES as u64).read_to_end(&mut chunk)? as u64);
                if chunk.is_empty() {
                    bar.finish_and_clear();
                }
            }
            Self::Inline(input) => {
                while chunk.len() < CHUNK_BYTES {
                    match input.next_line(">> ")? {
                        Line::Text(line) if line.trim_end() != "\\." => chunk.extend(line.as_bytes()),
                        Line::Text(_) | Line::End => return Ok((chunk, false)),
                        Line::Interrupted => return Err(cancelled()),
                    }
                }
            }
            Self::Stdout | Self::To(..) => {}
        }
        let has_more = !chunk.is_empty();
        Ok((chunk, has_more))
    }
}

fn cancelled() -> henge_client::Error {
    err!(QUERY_CANCELED, "cancelled by the user")
}

impl Shell {
    pub(super) async fn send_copy(&mut self, file: &mut CopyFile<'_>) -> Result<()> {
        match file {
            CopyFile::Inline(input) if input.is_terminal() => {
                println!("Type the rows, and then \\. on a line of its own.")
            }
            CopyFile::Inline(input) if input.leaves_stdin_free => {
                *file = CopyFile::From(Box::new(io::stdin()), ProgressBar::hidden())
            }
            _ => {}
        }
        loop {
            let is_interrupted = self.interrupts.as_mut().is_some_and(|signal| signal.recv().now_or_never().is_some());
            match if is_interrupted { Err(cancelled()) } else { file.read() } {
                Ok((chunk, has_more)) => {
                    self.session.copy_data(chunk).await?;
                    if !has_more {
                        break self.session.end_copy("").await;
                    }
                }
                Err(error) => break self.session.end_copy(&error.message).await,
            }
        }
        Ok(())
    }

    /// `\copy`: COPY, with a file on this machine where the statement names one.
    pub(super) async fn copy(&mut self, arguments: &str, input: &mut Input) -> Result<()> {
        let (before, is_from, name, after) = split_copy(arguments).ok_or_else(|| {
            err!(SYNTAX_ERROR, "write \\copy TABLE FROM 'FILE' or \\copy TABLE TO 'FILE', then any options")
        })?;
        let sql = format!("COPY {before} {} {after}", if is_from { "FROM STDIN" } else { "TO STDOUT" });
        let file = match name {
            None => CopyFile::Inline(input),
            Some(name) if is_from => {
                let (file, size) = open_input(name.as_ref())?;
                CopyFile::From(file, byte_progress(size))
            }
            Some(name) => CopyFile::To(name.into(), None, byte_progress(None)),
        };
        self.statement(&sql, &[], file).await
    }
}

/// What is copied, the direction, the file unless it is the shell's own stream, and the options.
fn split_copy(arguments: &str) -> Option<(&str, bool, Option<String>, &str)> {
    let mut depth = 0;
    let is_word = |lexeme: &Lexeme<'_>, word| lexeme.kind == Kind::Word && lexeme.text.eq_ignore_ascii_case(word);
    let direction = Scanner::new(arguments).find(|lexeme| {
        depth += i32::from(lexeme.text == "(") - i32::from(lexeme.text == ")");
        depth == 0 && (is_word(lexeme, "from") || is_word(lexeme, "to"))
    })?;
    let rest = arguments[direction.end()..].trim();
    let (name, options) = super::commands::take_argument(rest)?;
    let is_stream = !rest.starts_with('\'') && ["stdin", "stdout"].contains(&name.to_lowercase().as_str());
    Some((&arguments[..direction.offset], is_word(&direction, "from"), (!is_stream).then_some(name), options))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_file_outside_queries_and_quotes() {
        let split = split_copy("(SELECT 'to' FROM t) TO 'it''s here.csv' WITH (FORMAT csv)");
        assert_eq!(split, Some(("(SELECT 'to' FROM t) ", false, Some("it's here.csv".into()), "WITH (FORMAT csv)")));
        assert_eq!(
            split_copy("t (a, \"to\") from ../x.tsv"),
            Some(("t (a, \"to\") ", true, Some("../x.tsv".into()), ""))
        );
        assert_eq!(split_copy("t FROM stdin csv"), Some(("t ", true, None, "csv")));
        assert_eq!(split_copy("t"), None);
    }
}
