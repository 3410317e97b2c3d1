//! Routes a running program's calls to the tracer: those to MPI, and all if the library was not preloaded.
//!
//! Calls that are bound already go through a slot in their library's global offset table, which is rewritten.
//! Those that are bound later, lazily or in a library not loaded yet, are looked up in the provider's symbol table,
//! whose entries are pointed at the hooks. That needs no hook on `dlopen`, which behaves according to its caller.

use core::ffi::{CStr, c_int, c_void};
use core::ops::Range;

use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};

use crate::interpose::Hook;
use crate::text::CText;
use crate::{path, sys};

const DT_PLTRELSZ: i64 = 2;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_RELA: i64 = 7;
const DT_RELASZ: i64 = 8;
const DT_JMPREL: i64 = 23;
const DT_GNU_HASH: i64 = 0x6fff_fef5;

#[repr(C)]
struct Relocation {
    offset: usize,
    info: usize,
    addend: isize,
}

/// Before glibc 2.34, libpthread has its own `read`, `write` and `open`.
pub fn is_c_library(object: &Object) -> bool {
    matches!(object.name(), b"libc.so.6" | b"libpthread.so.0")
}

/// Puts `hooks` in the place of their namesakes in at most two libraries. Returns whether every table could be written.
pub fn redirect(hooks: &[Hook], is_provider: &dyn Fn(&Object) -> bool) -> bool {
    let (mut providers, mut is_complete) = ([0..0, 0..0], true);
    each_object(&mut |object| {
        if is_provider(&object) {
            providers = [object.span(), providers[0].clone()];
            is_complete &= object.redirect_symbols(hooks).is_some();
        }
    });
    let is_provided = |address: usize| providers.iter().any(|span| span.contains(&address));
    each_object(&mut |object| {
        if !is_provider(&object) && !object.contains(redirect as *const () as usize) {
            is_complete &= object.redirect_slots(hooks, &is_provided).is_some();
        }
    });
    is_complete
}

pub fn each_object(mut visit: &mut dyn FnMut(Object)) {
    unsafe extern "C" fn callback(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a loaded object, and the pointer that it was given below.
        unsafe { (*visit.cast::<&mut dyn FnMut(Object)>())(Object(&*info)) };
        0
    }
    // SAFETY: `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(callback), (&raw mut visit).cast()) };
}

/// A program or library, which the loader keeps in place while it is visited.
pub struct Object<'a>(&'a dl_phdr_info);

impl Object<'_> {
    pub fn path(&self) -> &[u8] {
        // SAFETY: the loader gives a C string.
        unsafe { CStr::from_ptr(self.0.dlpi_name) }.to_bytes()
    }

    pub fn name(&self) -> &[u8] {
        path::file_name(self.path())
    }

    pub fn contains(&self, address: usize) -> bool {
        self.span().contains(&address)
    }

    fn base(&self) -> usize {
        self.0.dlpi_addr as usize
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = (&Elf64_Phdr, Range<usize>)> {
        // SAFETY: the loader gives the array and its length.
        let headers = unsafe { core::slice::from_raw_parts(self.0.dlpi_phdr, self.0.dlpi_phnum.into()) };
        headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.base().wrapping_add(header.p_vaddr as usize);
            (header, start..start + header.p_memsz as usize)
        })
    }

    fn span(&self) -> Range<usize> {
        self.segments(libc::PT_LOAD).map(|(_, range)| range).reduce(|first, last| first.start..last.end).unwrap_or(0..0)
    }

    fn dynamic_value(&self, tag: i64) -> Option<usize> {
        let entries = self.segments(libc::PT_DYNAMIC).next()?.1.start as *const (i64, usize);
        // SAFETY: the dynamic section is read only up to the entry with tag 0 that ends it.
        let entries = (0..).map(|index| unsafe { *entries.cast::<[usize; 2]>().add(index) });
        entries.take_while(|entry| entry[0] != 0).find(|entry| entry[0] as i64 == tag).map(|entry| entry[1])
    }

    /// The loader adds the base to these addresses, except in a dynamic section that is read-only.
    fn table<T>(&self, tag: i64) -> Option<*mut T> {
        self.dynamic_value(tag)
            .map(|address| if address < self.base() { address + self.base() } else { address } as *mut T)
    }

    /// Points this object's definitions of the hooked functions at the hooks.
    fn redirect_symbols(&self, hooks: &[Hook]) -> Option<()> {
        let (symbols, names) = (self.table::<Elf64_Sym>(DT_SYMTAB)?, self.table(DT_STRTAB)?);
        for index in self.defined_symbols()? {
            // SAFETY: the hash table lists only entries of the symbol table, whose names lie in the string table.
            let (symbol, hook) = unsafe { (symbols.add(index), hook_for(hooks, &*symbols.add(index), names)) };
            if let Some(hook) = hook {
                let value = symbol as usize + core::mem::offset_of!(Elf64_Sym, st_value);
                self.store(value, (hook.replacement as usize).wrapping_sub(self.base()))?;
            }
        }
        Some(())
    }

    /// The indices that the GNU hash table covers. Only the end of its last chain tells how many there are.
    fn defined_symbols(&self) -> Option<Range<usize>> {
        let table = self.table::<u32>(DT_GNU_HASH)?;
        // SAFETY: the table is four header words, a filter of 64-bit words, the buckets and then the chains.
        unsafe {
            let [bucket_count, first, filter_words] = [0, 1, 2].map(|word| *table.add(word) as usize);
            let buckets = core::slice::from_raw_parts(table.add(4 + 2 * filter_words), bucket_count);
            let last_chain = Some(*buckets.iter().max()? as usize).filter(|&start| start >= first);
            let is_last = |index: &usize| *buckets.as_ptr_range().end.add(index - first) & 1 == 1;
            Some(first..last_chain.and_then(|start| (start..).find(is_last)).map_or(first, |last| last + 1))
        }
    }

    /// Rewrites the slots that hold a provider's hooked function. Those bound to another interposer stay.
    fn redirect_slots(&self, hooks: &[Hook], is_provided: &dyn Fn(usize) -> bool) -> Option<()> {
        let (Some(symbols), Some(names)) = (self.table::<Elf64_Sym>(DT_SYMTAB), self.table(DT_STRTAB)) else {
            return Some(());
        };
        for (start, size) in [(DT_JMPREL, DT_PLTRELSZ), (DT_RELA, DT_RELASZ)] {
            let (Some(start), Some(size)) = (self.table::<Relocation>(start), self.dynamic_value(size)) else {
                continue;
            };
            // SAFETY: the dynamic section gives the array and its size.
            let relocations = unsafe { core::slice::from_raw_parts(start, size / size_of::<Relocation>()) };
            for relocation in relocations.iter().filter(|it| it.info >> 32 != 0 && it.addend == 0 && it.offset % 8 == 0)
            {
                let slot = self.base().wrapping_add(relocation.offset);
                // SAFETY: a relocation names an entry of the symbol table and an aligned place in the object.
                let hook = unsafe {
                    let is_bound = is_provided(*(slot as *const usize));
                    is_bound.then(|| hook_for(hooks, &*symbols.add(relocation.info >> 32), names)).flatten()
                };
                if let Some(hook) = hook {
                    self.store(slot, hook.replacement as usize)?;
                }
            }
        }
        Some(())
    }

    /// Stores a word in this object, lifting the page's write protection for that moment.
    fn store(&self, address: usize, value: usize) -> Option<()> {
        // SAFETY: `getauxval` has no preconditions.
        let page_size = unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize;
        let page = address / page_size * page_size;
        let (segment, _) = self.segments(libc::PT_LOAD).find(|(_, range)| range.contains(&address))?;
        // The loader protects only the whole pages of this range.
        let is_relro =
            self.segments(libc::PT_GNU_RELRO).any(|(_, range)| range.start <= address && page + page_size <= range.end);
        let is_writable = segment.p_flags & libc::PF_W != 0 && !is_relro;
        let access = libc::PROT_READ | if segment.p_flags & libc::PF_X != 0 { libc::PROT_EXEC } else { 0 };
        // SAFETY: the page only gains access and then gets its own back. The word is aligned, so that other threads
        // see the old function or the new one, and either will do.
        unsafe {
            let protect = |access: c_int| {
                is_writable || sys::call(libc::SYS_mprotect, [page, page_size, access as usize]).is_ok()
            };
            protect(access | libc::PROT_WRITE).then(|| {
                (address as *mut usize).write_volatile(value);
                protect(access);
            })
        }
    }
}

/// # Safety
/// `names` must be the string table that goes with `symbol`.
unsafe fn hook_for<'a>(hooks: &'a [Hook], symbol: &Elf64_Sym, names: *const u8) -> Option<&'a Hook> {
    // SAFETY: the caller's promise.
    let name = unsafe { CText::from_ptr(names.add(symbol.st_name as usize).cast()) };
    let name = name.bytes();
    hooks.iter().find(|hook| hook.name.to_bytes() == name)
}
