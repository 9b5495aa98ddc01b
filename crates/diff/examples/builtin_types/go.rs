//! Reads the type descriptors that Go leaves in a 64-bit ELF program for reflection.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use goblin::elf::Elf;

const HEADER_BYTES: u64 = 48;
const FIELD_BYTES: u64 = 24;
const FLAG_NAMED: u8 = 1 << 2;

/// The address of a type descriptor.
pub type TypeAddress = u64;

pub enum Shape {
    Bool,
    Int32,
    Int64,
    Byte,
    String,
    Pointer(TypeAddress),
    Slice(TypeAddress),
    Map(TypeAddress),
    Struct,
    Other,
}

pub struct Field {
    pub tag: String,
    pub of: TypeAddress,
}

impl Field {
    /// The value of one `key:"value"` pair in the field's tag.
    pub fn tag(&self, key: &str) -> Option<&str> {
        let (_, rest) = self.tag.split_once(&format!("{key}:\""))?;
        rest.split('"').next()
    }
}

pub struct Program<'a> {
    bytes: &'a [u8],
    elf: Elf<'a>,
    relocations: HashMap<u64, u64>,
    /// The address from which offsets to types and names count.
    base: u64,
}

impl<'a> Program<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let elf = Elf::parse(bytes)?;
        let relocations = elf.dynrelas.iter();
        let relocations = relocations
            .map(|entry| (entry.r_offset, entry.r_addend.unwrap_or(0) as u64))
            .collect();
        let mut program = Self {
            bytes,
            elf,
            relocations,
            base: 0,
        };
        program.base = program.section(&[".data.rel.ro", ".rodata"])?.0;
        Ok(program)
    }

    /// Every type to which the program has a pointer type, which includes all that have methods.
    pub fn types(&self) -> Result<Vec<TypeAddress>> {
        let (start, size) = self.section(&[".data.rel.ro.typelink", ".typelink"])?;
        let mut types = Vec::new();
        for entry in (start..start + size).step_by(4) {
            if let Shape::Pointer(to) = self.shape(self.offset(entry)?)? {
                types.push(to);
            }
        }
        Ok(types)
    }

    pub fn shape(&self, of: TypeAddress) -> Result<Shape> {
        Ok(match self.read(of + 23, 1)?[0] & 0x1f {
            1 => Shape::Bool,
            5 => Shape::Int32,
            2 | 6 => Shape::Int64,
            8 => Shape::Byte,
            21 => Shape::Map(self.word(of + HEADER_BYTES + 8)?),
            22 => Shape::Pointer(self.word(of + HEADER_BYTES)?),
            23 => Shape::Slice(self.word(of + HEADER_BYTES)?),
            24 => Shape::String,
            25 => Shape::Struct,
            _ => Shape::Other,
        })
    }

    /// The import path and name of a struct, unless it is anonymous.
    pub fn struct_name(&self, of: TypeAddress) -> Result<Option<(&'a str, &'a str)>> {
        if self.read(of + 20, 1)?[0] & FLAG_NAMED == 0 {
            return Ok(None);
        }
        let (qualified, _) = self.text(self.offset(of + 40)? + 1)?;
        let (package, _) = self.text(self.offset(of + HEADER_BYTES + 32)? + 1)?;
        Ok(qualified.split_once('.').map(|(_, name)| (package, name)))
    }

    pub fn fields(&self, of: TypeAddress) -> Result<Vec<Field>> {
        let first = self.word(of + HEADER_BYTES + 8)?;
        let count = self.word(of + HEADER_BYTES + 16)?;
        let field = |at: u64| {
            let name = self.word(at)?;
            let has_tag = self.read(name, 1)?[0] & 2 != 0;
            let (_, after_name) = self.text(name + 1)?;
            let tag = if has_tag {
                self.text(after_name)?.0
            } else {
                ""
            };
            Ok(Field {
                tag: tag.into(),
                of: self.word(at + 8)?,
            })
        };
        (0..count).map(|i| field(first + i * FIELD_BYTES)).collect()
    }

    /// The address and size of the first of these sections that exists.
    fn section(&self, names: &[&str]) -> Result<(u64, u64)> {
        let named = |name: &&str| {
            let mut sections = self.elf.section_headers.iter();
            sections.find(|section| self.elf.shdr_strtab.get_at(section.sh_name) == Some(name))
        };
        let section = names.iter().find_map(named);
        let section = section.with_context(|| format!("no section {names:?}: is this Go?"))?;
        Ok((section.sh_addr, section.sh_size))
    }

    fn read(&self, at: u64, length: usize) -> Result<&'a [u8]> {
        for segment in &self.elf.program_headers {
            if (segment.p_vaddr..segment.p_vaddr + segment.p_filesz).contains(&at) {
                let start = (at - segment.p_vaddr + segment.p_offset) as usize;
                return self
                    .bytes
                    .get(start..start + length)
                    .context("the file is cut short");
            }
        }
        bail!("address {at:#x} is not in the file")
    }

    fn word(&self, at: u64) -> Result<u64> {
        match self.relocations.get(&at) {
            Some(address) => Ok(*address),
            None => Ok(u64::from_le_bytes(self.read(at, 8)?.try_into()?)),
        }
    }

    fn offset(&self, at: u64) -> Result<u64> {
        Ok(self.base + u64::from(u32::from_le_bytes(self.read(at, 4)?.try_into()?)))
    }

    /// A string behind a varint length of one or two bytes, and the address after it.
    fn text(&self, at: u64) -> Result<(&'a str, u64)> {
        let (start, length) = match *self.read(at, 2)? {
            [low, high] if low >= 0x80 => {
                (at + 2, usize::from(low & 0x7f) | usize::from(high) << 7)
            }
            [low, _] => (at + 1, low.into()),
            _ => bail!("a name is cut short"),
        };
        Ok((
            str::from_utf8(self.read(start, length)?)?,
            start + length as u64,
        ))
    }
}
