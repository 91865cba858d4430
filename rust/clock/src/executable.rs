//! Tells Go programs from all others.

use std::fs::File;

use object::{Object, ReadCache};

/// Whether the process runs a program that Go's linker has made.
pub fn is_go(pid: libc::pid_t) -> bool {
    File::open(format!("/proc/{pid}/exe")).map(ReadCache::new).is_ok_and(|file| {
        object::File::parse(&file).is_ok_and(|elf| elf.section_by_name(".go.buildinfo").is_some())
    })
}
