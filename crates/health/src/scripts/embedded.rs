//! Reading the files of a Go `embed.FS` out of a 64-bit little-endian ELF program.
//!
//! The linker lays one out as a slice header (pointer, length, capacity) followed at once by its
//! entries: name pointer and length, data pointer and length, and a hash. Release builds have no
//! symbols, so a table is recognised by its header, which points just past itself. The program is
//! over 200 MB and is only ever read a piece at a time.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::{Elf, ProgramHeader, program_header};

const WORD: usize = 8;
const SLICE_HEADER: usize = 3 * WORD;
const ENTRY: usize = 6 * WORD;

/// Enough for a program's headers, and the step in which it is searched.
const CHUNK: usize = 256 << 10;
const MAX_ENTRIES: u64 = 100_000;
const MAX_NAME_BYTES: u64 = 1024;
const MAX_FILE_BYTES: u64 = 16 << 20;

pub(super) struct Embedded {
    program: Program,
    files: BTreeMap<String, Span>,
}

#[derive(Clone, Copy)]
struct Span {
    address: u64,
    length: u64,
}

struct Program {
    file: File,
    segments: Vec<Segment>,
}

/// A part of the file that is loaded into memory.
struct Segment {
    address: u64,
    offset: u64,
    length: u64,
}

impl Embedded {
    /// The file system in `program` that has a file whose name ends in `suffix`.
    pub fn find(program: &Path, suffix: &str) -> io::Result<Option<Self>> {
        let program = Program::open(program)?;
        // Tables come after the code, so searching from the end finds them sooner.
        for segment in program.segments.iter().rev() {
            for start in (0..segment.length).step_by(CHUNK) {
                for table in program.tables_in(segment, start)? {
                    // What merely looks like a table points nowhere, or at no text.
                    let files = program.entries(table).unwrap_or_default();
                    if files.keys().any(|name| name.ends_with(suffix)) {
                        return Ok(Some(Self { program, files }));
                    }
                }
            }
        }
        Ok(None)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }

    pub fn read(&self, name: &str) -> io::Result<String> {
        let span = self.files.get(name).ok_or(io::ErrorKind::NotFound)?;
        self.program.text(*span, MAX_FILE_BYTES)
    }
}

impl Program {
    fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        let mut head = vec![0; size.min(CHUNK as u64) as usize];
        file.read_exact_at(&mut head, 0)?;
        let mut segments =
            elf_segments(&head).ok_or_else(|| invalid("it is not a 64-bit Linux program"))?;
        segments.retain(|segment| segment.length > 0);
        let is_whole = |segment: &Segment| {
            segment.address.checked_add(segment.length).is_some()
                && segment.offset.saturating_add(segment.length) <= size
        };
        if !segments.iter().all(is_whole) {
            return Err(invalid("the program is cut short"));
        }
        Ok(Self { file, segments })
    }

    /// The entries of each table whose header begins in the chunk at `start`.
    fn tables_in(&self, segment: &Segment, start: u64) -> io::Result<Vec<Span>> {
        let length = (segment.length - start).min((CHUNK + SLICE_HEADER - WORD) as u64);
        let mut bytes = vec![0; length as usize];
        self.file
            .read_exact_at(&mut bytes, segment.offset + start)?;
        let (words, _) = bytes.as_chunks::<WORD>();
        let mut tables = Vec::new();
        let mut address = (segment.address + start).wrapping_add(SLICE_HEADER as u64);
        let mut rest = words;
        while let [pointer, tail @ ..] = rest {
            if u64::from_le_bytes(*pointer) == address
                && let [count, capacity, ..] = tail
                && count == capacity
                && let count @ 1..=MAX_ENTRIES = u64::from_le_bytes(*count)
            {
                let length = count * ENTRY as u64;
                tables.push(Span { address, length });
            }
            address = address.wrapping_add(WORD as u64);
            rest = tail;
        }
        Ok(tables)
    }

    fn entries(&self, table: Span) -> io::Result<BTreeMap<String, Span>> {
        let bytes = self.bytes(table, MAX_ENTRIES * ENTRY as u64)?;
        let (words, _) = bytes.as_chunks::<WORD>();
        let (entries, _) = words.as_chunks::<{ ENTRY / WORD }>();
        let entry = |words: &[[u8; WORD]; 6]| {
            let [name, name_length, address, length, ..] = words.map(u64::from_le_bytes);
            let name = Span {
                address: name,
                length: name_length,
            };
            Ok((self.text(name, MAX_NAME_BYTES)?, Span { address, length }))
        };
        entries.iter().map(entry).collect()
    }

    fn text(&self, span: Span, limit: u64) -> io::Result<String> {
        String::from_utf8(self.bytes(span, limit)?).map_err(|_| invalid("a file in it is not text"))
    }

    fn bytes(&self, span: Span, limit: u64) -> io::Result<Vec<u8>> {
        if span.length == 0 {
            return Ok(Vec::new());
        }
        let offset = self.segments.iter().find_map(|segment| {
            let within = span.address.checked_sub(segment.address)?;
            let fits = span.length <= limit.min(segment.length.checked_sub(within)?);
            fits.then_some(segment.offset + within)
        });
        let offset = offset.ok_or_else(|| invalid("its table of files is damaged"))?;
        let mut bytes = vec![0; span.length as usize];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }
}

fn elf_segments(head: &[u8]) -> Option<Vec<Segment>> {
    let header = Elf::parse_header(head).ok()?;
    let context = Ctx::new(header.container().ok()?, header.endianness().ok()?);
    if context != Ctx::new(Container::Big, Endian::Little) {
        return None;
    }
    let offset = usize::try_from(header.e_phoff).ok()?;
    let headers = ProgramHeader::parse(head, offset, header.e_phnum.into(), context).ok()?;
    let loaded = headers
        .iter()
        .filter(|header| header.p_type == program_header::PT_LOAD);
    let segment = |header: &ProgramHeader| Segment {
        address: header.p_vaddr,
        offset: header.p_offset,
        length: header.p_filesz,
    };
    Some(loaded.map(segment).collect())
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}
