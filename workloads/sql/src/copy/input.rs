//! Reads a file of any size in chunks, and converts each chunk to UTF-8.

use std::io::Read;

use encoding_rs::{Decoder, DecoderResult, UTF_8, WINDOWS_1252};

use crate::{Error, Result};

const CHUNK_BYTES: usize = 64 << 10;

/// The encodings that `ENCODING` may name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charset {
    /// UTF-8, unless a byte-order mark declares UTF-16.
    Unicode,
    Latin1,
    Windows1252,
}

impl Charset {
    pub fn named(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().replace(['-', '_'], "").as_str() {
            "utf8" | "unicode" => Some(Self::Unicode),
            "latin1" | "iso88591" => Some(Self::Latin1),
            "win1252" | "windows1252" => Some(Self::Windows1252),
            _ => None,
        }
    }
}

/// The bytes of a file, after conversion to UTF-8.
pub struct DecodedFile {
    file: Box<dyn Read>,
    /// `None` for Latin-1, which needs no state: each byte is one character.
    decoder: Option<Decoder>,
    /// The converted chunk, of which `position` bytes have been taken.
    text: String,
    position: usize,
    after_text: AfterText,
}

/// What the file holds after the converted chunk.
enum AfterText {
    NextChunk,
    EndOfFile,
    /// The error waits until the reader gets here, so that the error names the right line.
    InvalidBytes,
}

impl DecodedFile {
    pub fn new(file: Box<dyn Read>, charset: Charset) -> Self {
        let decoder = match charset {
            Charset::Unicode => Some(UTF_8.new_decoder()),
            Charset::Windows1252 => Some(WINDOWS_1252.new_decoder()),
            Charset::Latin1 => None,
        };
        Self { file, decoder, text: String::new(), position: 0, after_text: AfterText::NextChunk }
    }

    #[inline]
    pub fn peek(&mut self) -> Result<Option<u8>> {
        if self.position == self.text.len() {
            self.refill()?;
        }
        Ok(self.text.as_bytes().get(self.position).copied())
    }

    /// Takes the next byte, if there is one and it is `wanted`.
    #[inline]
    pub fn take_if(&mut self, wanted: impl FnOnce(u8) -> bool) -> Result<Option<u8>> {
        let byte = self.peek()?.filter(|&byte| wanted(byte));
        self.position += usize::from(byte.is_some());
        Ok(byte)
    }

    #[cold]
    fn refill(&mut self) -> Result<()> {
        self.text.clear();
        self.position = 0;
        if let AfterText::NextChunk = self.after_text {
            self.convert_chunk()?;
        }
        match self.after_text {
            AfterText::InvalidBytes if self.text.is_empty() => Err(Error::failed(
                "invalid byte sequence; save the file as UTF-8, or give COPY an ENCODING, such as \
                 'WIN1252'",
            )),
            _ => Ok(()),
        }
    }

    /// Reads the next chunk, and converts it into `text` up to its first invalid byte.
    ///
    /// Follows `CopyConvertBuf` in `commands/copyfromparse.c`.
    #[doc(alias = "CopyConvertBuf")]
    fn convert_chunk(&mut self) -> Result<()> {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        let read = self.file.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk);
        let is_last = read.map_err(Error::failed)? < CHUNK_BYTES;
        if is_last {
            self.after_text = AfterText::EndOfFile;
        }
        let Some(decoder) = &mut self.decoder else {
            self.text.push_str(&encoding_rs::mem::decode_latin1(&chunk));
            return Ok(());
        };
        let room = decoder.max_utf8_buffer_length_without_replacement(chunk.len());
        self.text.reserve(room.unwrap_or_default());
        let (result, _) =
            decoder.decode_to_string_without_replacement(&chunk, &mut self.text, is_last);
        if result != DecoderResult::InputEmpty {
            self.after_text = AfterText::InvalidBytes;
        }
        Ok(())
    }
}
