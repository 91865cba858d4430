//! Puts the wrapper into a process's own copy of the vDSO.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};

use crate::dial::Dials;
use crate::wrapper::{CODE, CODE_BYTES, SETTINGS_BYTES, settings};

const NAMES: [&str; 3] = ["clock_gettime", "__vdso_clock_gettime", "__kernel_clock_gettime"];
const SYMBOL_BYTES: u64 = 24;
const VALUE_IN_SYMBOL: u64 = 8;
const SECTION_HEADER_BYTES: u64 = 64;
const SECTION_COUNT_IN_HEADER: u64 = 0x3c;

/// The wrapper in one process, until that ends or runs another program.
pub struct Patch {
    memory: File,
    original: u64,
    settings_at: u64,
}

impl Patch {
    /// The process must be stopped at its exec, before it has looked up any symbol.
    pub fn install(pid: libc::pid_t, dials: Dials) -> io::Result<Self> {
        let memory = File::options().read(true).write(true).open(format!("/proc/{pid}/mem"))?;
        let (start, length) = span_in(&fs::read_to_string(format!("/proc/{pid}/maps"))?)
            .ok_or_else(|| io::Error::other("it has no vDSO"))?;
        let mut image = vec![0; length];
        memory.read_exact_at(&mut image, start)?;
        let places = Places::find(&image)
            .ok_or_else(|| io::Error::other("its vDSO is laid out in an unknown way"))?;
        memory.write_all_at(&CODE, start + places.wrapper)?;
        // So that a debugger does not take the wrapper for sections.
        memory.write_all_at(&[0; 4], start + SECTION_COUNT_IN_HEADER)?;
        for value in places.symbol_values {
            memory.write_all_at(&places.wrapper.to_le_bytes(), start + value)?;
        }
        let settings_at = start + places.wrapper + CODE_BYTES as u64;
        let patch = Self { memory, original: start + places.original, settings_at };
        patch.show(dials, true)?;
        Ok(patch)
    }

    pub fn show(&self, dials: Dials, is_proving: bool) -> io::Result<()> {
        self.memory.write_all_at(&settings(self.original, is_proving, dials), self.settings_at)
    }
}

/// Offsets into the vDSO.
struct Places {
    original: u64,
    /// Over the table of sections, which no running program reads.
    wrapper: u64,
    symbol_values: Vec<u64>,
}

impl Places {
    fn find(image: &[u8]) -> Option<Self> {
        let elf = ElfFile64::<LittleEndian>::parse(image).ok()?;
        let table = elf.elf_header().e_shoff(LittleEndian);
        let table_end = table + elf.elf_section_table().len() as u64 * SECTION_HEADER_BYTES;
        let wrapper = table.next_multiple_of(64);
        let (symbols_at, _) = elf.section_by_name(".dynsym")?.file_range()?;
        let symbols: Vec<_> = elf
            .dynamic_symbols()
            .filter(|symbol| symbol.name().is_ok_and(|name| NAMES.contains(&name)))
            .collect();
        let original = symbols.first()?.address();
        let fits = wrapper + (CODE_BYTES + SETTINGS_BYTES) as u64 <= table_end;
        let symbol_values = symbols
            .iter()
            .map(|symbol| symbols_at + symbol.index().0 as u64 * SYMBOL_BYTES + VALUE_IN_SYMBOL)
            .collect();
        (fits && original < table).then_some(Self { original, wrapper, symbol_values })
    }
}

/// The vDSO's address and length, from the text of /proc/PID/maps.
fn span_in(maps: &str) -> Option<(u64, usize)> {
    let line = maps.lines().find(|line| line.split_whitespace().nth(5) == Some("[vdso]"))?;
    let (start, end) = line.split(' ').next()?.split_once('-')?;
    let (start, end) = (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
    Some((start, usize::try_from(end - start).ok()?))
}
