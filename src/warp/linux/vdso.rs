//! Makes a process read the warped clock.
//!
//! Every runtime, static or not, finds the clock functions in the symbol table of the vDSO, a small library that the
//! kernel maps into each process. Before a program's first instruction, three stubs and the warp offset are written
//! over the section headers of its copy, which nothing reads at run time.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;

use elf::ElfBytes;
use elf::endian::LittleEndian;
use nix::libc::{self, Elf64_Ehdr, Elf64_Sym};

/// Passed in the unused third argument, this exempts the stub's own `clock_gettime` from the seccomp filter.
pub const FILTER_BYPASS_MAGIC: u32 = 0x7761_7270;
/// One bit for each warped clock id: all except the CPU-time clocks.
pub const WARPED_CLOCK_MASK: u32 = 0b1011_1111_0011;

const STUBS_SIZE: usize = 256;
/// The byte offset of each stub. The warp offset, in nanoseconds, precedes them.
const ENTRY_POINTS: [(&str, u64); 3] = [("clock_gettime", 16), ("gettimeofday", 128), ("time", 192)];

std::arch::global_asm!(
    ".pushsection .rodata",
    ".globl hookproof_vdso_stubs",
    "hookproof_vdso_stubs:",
    "2: .quad 0",
    ".org 2b + {clock_gettime}",
    "3: mov eax, {call}; mov edx, {bypass_magic}; syscall",
    "   test rax, rax; jnz 4f",
    "   cmp edi, 31; ja 4f",
    "   mov ecx, {clock_mask}; bt ecx, edi; jnc 4f",
    "   mov rax, [rip + 2b]; add rax, [rsi + 8]",
    "   xor edx, edx; mov ecx, 1000000000; div rcx",
    "   add [rsi], rax; mov [rsi + 8], rdx; xor eax, eax",
    "4: ret",
    ".org 2b + {gettimeofday}",
    "   test rsi, rsi; jz 7f; mov qword ptr [rsi], 0",
    "7: test rdi, rdi; jz 5f",
    "   mov rsi, rdi; xor edi, edi; call 3b",
    "   mov rax, [rsi + 8]; xor edx, edx; mov ecx, 1000; div rcx; mov [rsi + 8], rax",
    "5: xor eax, eax; ret",
    ".org 2b + {time}",
    "   mov r8, rdi; sub rsp, 24; mov rsi, rsp; xor edi, edi; call 3b",
    "   mov rax, [rsp]; add rsp, 24",
    "   test r8, r8; jz 6f; mov [r8], rax",
    "6: ret",
    ".org 2b + {size}",
    ".popsection",
    clock_gettime = const ENTRY_POINTS[0].1,
    gettimeofday = const ENTRY_POINTS[1].1,
    time = const ENTRY_POINTS[2].1,
    size = const STUBS_SIZE,
    call = const libc::SYS_clock_gettime,
    bypass_magic = const FILTER_BYPASS_MAGIC,
    clock_mask = const WARPED_CLOCK_MASK,
);

// SAFETY: the assembly above defines exactly `STUBS_SIZE` constant bytes.
unsafe extern "C" {
    safe static hookproof_vdso_stubs: [u8; STUBS_SIZE];
}

/// The kernel's vDSO with the stubs installed. The image is the same in every process.
pub struct PatchedVdso {
    image: Vec<u8>,
    /// The byte offset of the stubs in `image`. Their first word is the warp offset.
    pub stubs_offset: u64,
}

impl PatchedVdso {
    pub fn from_current_process() -> io::Result<Self> {
        let (memory, base) = (File::open("/proc/self/mem")?, find_base_address("self")?);
        let mut header = [0; size_of::<Elf64_Ehdr>()];
        memory.read_exact_at(&mut header, base)?;
        let stubs_offset =
            u64::from_le_bytes(std::array::from_fn(|index| header[offset_of!(Elf64_Ehdr, e_shoff) + index]));
        let count_offset = offset_of!(Elf64_Ehdr, e_shnum);
        let headers_size = usize::from(header[count_offset]) * size_of::<libc::Elf64_Shdr>();
        let mut image = vec![0; stubs_offset as usize + headers_size];
        memory.read_exact_at(&mut image, base)?;

        let symbols = find_clock_symbols(&image).map_err(io::Error::other)?;
        if symbols.is_empty() || headers_size < STUBS_SIZE {
            return Err(io::Error::other("the kernel's vDSO has an unknown layout"));
        }
        let mut write = |index: usize, bytes: &[u8]| image[index..index + bytes.len()].copy_from_slice(bytes);
        symbols
            .into_iter()
            .for_each(|(value_offset, entry)| write(value_offset, &(stubs_offset + entry).to_le_bytes()));
        write(stubs_offset as usize, &hookproof_vdso_stubs);
        write(count_offset, &[0; 4]);
        Ok(Self { image, stubs_offset })
    }

    pub fn install(&self, memory: &File, base: u64) -> io::Result<()> {
        memory.write_all_at(&self.image, base)
    }
}

/// Returns, for each clock function, the offset of its `st_value` in `image` and the entry point of its stub.
fn find_clock_symbols(image: &[u8]) -> Result<Vec<(usize, u64)>, elf::ParseError> {
    let file = ElfBytes::<LittleEndian>::minimal_parse(image)?;
    let Some((table, (symbols, names))) = file.section_header_by_name(".dynsym")?.zip(file.dynamic_symbol_table()?)
    else {
        return Ok(Vec::new());
    };
    let clock_symbols = symbols.iter().enumerate().filter_map(|(index, symbol)| {
        let name = names.get(symbol.st_name as usize).ok()?.trim_start_matches("__vdso_");
        let (_, entry) = ENTRY_POINTS.iter().find(|(function_name, _)| *function_name == name)?;
        Some((table.sh_offset as usize + index * size_of::<Elf64_Sym>() + offset_of!(Elf64_Sym, st_value), *entry))
    });
    Ok(clock_symbols.collect())
}

/// Returns `None` if the warp does not apply to the clock `id`.
pub fn parse_warped_clock(id: u64) -> Option<libc::clockid_t> {
    let id = id as u32;
    (WARPED_CLOCK_MASK.checked_shr(id)? & 1 == 1).then_some(id.cast_signed())
}

/// Returns the address of the vDSO in `process`. The tracer needs the errno of a failure, which procfs can drop.
pub fn find_base_address(process: impl std::fmt::Display) -> io::Result<u64> {
    let auxv = std::fs::read(format!("/proc/{process}/auxv"))?;
    let words: Vec<_> = auxv.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
    let entry = words.as_chunks().0.iter().find(|[key, _]| *key == libc::AT_SYSINFO_EHDR);
    entry.map(|[_, address]| *address).ok_or_else(|| io::Error::other("the process has no 64-bit vDSO"))
}
