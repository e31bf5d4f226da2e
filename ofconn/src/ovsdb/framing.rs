//! Finds where each JSON-RPC message ends, for the stream has no delimiters.

use bytes::BytesMut;

use crate::session::Fault;

/// Far above the first update from a switch with 65,000 ports.
const MAX_MESSAGE: usize = 256 << 20;

/// Looks at each byte once, however the message is cut up.
#[derive(Debug, Default)]
pub(crate) struct Framer {
    scanned: usize,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Framer {
    /// Splits the first whole message off `input`.
    pub(crate) fn next(&mut self, input: &mut BytesMut) -> Result<Option<BytesMut>, Fault> {
        for (index, &byte) in input.iter().enumerate().skip(self.scanned) {
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' if self.depth > 0 => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b'{' => self.depth += 1,
                b'}' if self.depth > 1 => self.depth -= 1,
                b'}' if self.depth == 1 => {
                    *self = Self::default();
                    return Ok(Some(input.split_to(index + 1)));
                }
                _ if self.depth > 0 || byte.is_ascii_whitespace() => {}
                _ => return Err(Fault::garbage(format!("byte {byte:#04x} begins no JSON object"))),
            }
        }
        self.scanned = input.len();
        if self.scanned > MAX_MESSAGE {
            return Err(Fault::garbage(format!("a message of over {} MiB", MAX_MESSAGE >> 20)));
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_are_found_wherever_the_stream_is_cut() {
        let messages = [r#"{"a":"}\"{","b":{"c":"\\"}}"#, "\n{}", r#"{"d":[{}]}"#];
        let stream = messages.concat();
        for size in 1..=stream.len() {
            let (mut framer, mut input, mut found) = (Framer::default(), BytesMut::new(), vec![]);
            for piece in stream.as_bytes().chunks(size) {
                input.extend_from_slice(piece);
                found.extend(std::iter::from_fn(|| framer.next(&mut input).unwrap()));
            }
            assert_eq!(found, messages.map(str::as_bytes), "pieces of {size}");
        }
    }

    #[test]
    fn another_protocol_is_refused_at_its_first_byte() {
        let fault = Framer::default().next(&mut BytesMut::from("HTTP/1.1 400")).unwrap_err();
        assert!(fault.to_string().contains("0x48"), "{fault}");
    }
}
