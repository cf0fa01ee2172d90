//! Reads the lines of a text file, whichever system saved it.

use std::io::{self, BufRead};

/// Appends a line with its ending, which is LF, CR LF or a lone CR, and returns its length: 0 at the end of the input.
pub fn read_line(input: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<usize> {
    let start = line.len();
    loop {
        let available = input.fill_buf()?;
        let ending = available.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
        let length = ending.map_or(available.len(), |index| index + 1);
        line.extend_from_slice(&available[..length]);
        input.consume(length);
        if ending.is_some() || length == 0 {
            break;
        }
    }

    if line[start..].ends_with(b"\r") && input.fill_buf()?.starts_with(b"\n") {
        line.push(b'\n');
        input.consume(1);
    }
    Ok(line.len() - start)
}

/// How many lines end within `text`.
pub fn count_endings(text: &str) -> usize {
    text.matches(['\n', '\r']).count() - text.matches("\r\n").count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_ending_ends_one_line_wherever_the_buffer_ends() {
        for capacity in 1..5 {
            let mut input = io::BufReader::with_capacity(capacity, &b"a\r\nb\r\rc\n\nd"[..]);
            for expected in ["a\r\n", "b\r", "\r", "c\n", "\n", "d", ""] {
                let mut line = Vec::new();
                assert_eq!(read_line(&mut input, &mut line).unwrap(), expected.len());
                assert_eq!(line, expected.as_bytes());
            }
        }
    }
}
