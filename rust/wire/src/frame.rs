//! Splits a watch stream into lines, whatever the size of the chunks it arrives in.

/// The longest line kept. etcd stores no object near this size.
pub const MAX_FRAME_BYTES: usize = 16 << 20;

/// One line of a watch stream.
#[derive(Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// A line without its newline.
    Line(&'a [u8]),
    /// A line over [`MAX_FRAME_BYTES`], whose bytes were dropped.
    Oversized,
}

/// Holds the unfinished line between chunks. Each byte is scanned once.
#[derive(Debug, Default)]
pub struct Framer {
    partial: Vec<u8>,
    oversized: bool,
}

impl Framer {
    /// Calls `emit` for each non-blank line that `chunk` completes.
    pub fn feed(&mut self, mut chunk: &[u8], mut emit: impl FnMut(Frame<'_>)) {
        while let Some(end) = memchr::memchr(b'\n', chunk) {
            let mut line = &chunk[..end];
            if !self.partial.is_empty() || line.len() > MAX_FRAME_BYTES {
                self.keep(line);
                line = &self.partial;
            }
            if self.oversized {
                emit(Frame::Oversized);
            } else if !line.trim_ascii().is_empty() {
                emit(Frame::Line(line));
            }
            *self = Self::default();
            chunk = &chunk[end + 1..];
        }
        self.keep(chunk);
    }

    fn keep(&mut self, bytes: &[u8]) {
        if self.oversized || self.partial.len() + bytes.len() > MAX_FRAME_BYTES {
            self.partial = Vec::new();
            self.oversized = true;
        } else {
            self.partial.extend_from_slice(bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(input: &[u8], chunk_size: usize) -> Vec<Option<Vec<u8>>> {
        let mut framer = Framer::default();
        let mut found = Vec::new();
        for chunk in input.chunks(chunk_size) {
            framer.feed(chunk, |frame| {
                found.push(match frame {
                    Frame::Line(line) => Some(line.to_vec()),
                    Frame::Oversized => None,
                });
            });
        }
        found
    }

    #[test]
    fn every_chunk_size_gives_the_same_lines() {
        let input = b"one\n\r\n\ntwo two\nunfinished";
        for size in 1..=input.len() {
            assert_eq!(lines(input, size), [Some(b"one".to_vec()), Some(b"two two".to_vec())]);
        }
    }

    #[test]
    fn an_oversized_line_is_dropped_and_the_next_survives() {
        let mut input = vec![b'x'; MAX_FRAME_BYTES + 1];
        input.extend_from_slice(b"\nnext\n");
        for size in [4096, MAX_FRAME_BYTES, MAX_FRAME_BYTES + 1, input.len()] {
            assert_eq!(lines(&input, size), [None, Some(b"next".to_vec())]);
        }
    }
}
