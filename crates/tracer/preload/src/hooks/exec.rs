//! Calls that start another program or end this one.

use core::ffi::{c_int, c_void};

use super::stream::Stream;
use crate::environment::{Environment, WARNED};
use crate::interpose::{register, replace, replace_variadic};
use crate::text::{CText, Text};
use crate::thread::Thread;
use crate::{descriptors, process, program, recorder};

type Memory = *mut c_void;

/// How a call names the program to start.
#[derive(Clone, Copy)]
enum Program {
    Path(CText),
    OnSearchPath(CText),
    Descriptor,
}

replace! {
    fn execve(path: CText, args: Memory, environment: Environment) -> c_int =
        |original| exec(Program::Path(path), environment, |restored| original(path, args, restored));
    fn execvpe(name: CText, args: Memory, environment: Environment) -> c_int =
        |original| exec(Program::OnSearchPath(name), environment, |restored| original(name, args, restored));
    fn fexecve(fd: c_int, args: Memory, environment: Environment) -> c_int =
        |original| exec(Program::Descriptor, environment, |restored| original(fd, args, restored));
    fn execveat(folder: c_int, path: CText, args: Memory, environment: Environment, flags: c_int) -> c_int =
        |original| exec(Program::Descriptor, environment, |restored| original(folder, path, args, restored, flags));
    // SAFETY: this is how the C library defines the call.
    fn execv(path: CText, args: Memory) -> c_int = |_original| unsafe { execve(path, args, Environment::current()) };
    // SAFETY: this is how the C library defines the call.
    fn execvp(name: CText, args: Memory) -> c_int = |_original| unsafe { execvpe(name, args, Environment::current()) };

    fn posix_spawn(pid: Memory, path: CText, files: Memory, options: Memory, args: Memory, env: Environment) -> c_int =
        |original| spawn(Program::Path(path), env, |env| original(pid, path, files, options, args, env));
    fn posix_spawnp(pid: Memory, name: CText, files: Memory, options: Memory, args: Memory, env: Environment) -> c_int =
        |original| spawn(Program::OnSearchPath(name), env, |env| original(pid, name, files, options, args, env));
    fn system(command: CText) -> c_int = |original| through_shell(command, original);
    fn popen(command: CText, mode: CText) -> Stream =
        |original| through_shell(command, |command| original(command, mode));

    fn _exit | _Exit(status: c_int) -> () = |original| {
        process::finish();
        original(status);
    };
}

replace_variadic!(execl, execlp, execle);

fn exec(program: Program, environment: Environment, start: impl FnOnce(Environment) -> c_int) -> c_int {
    note_if_untraceable(program);
    process::hand_over(|handover| with_variables(environment, handover, start))
}

fn spawn(program: Program, environment: Environment, start: impl FnOnce(Environment) -> c_int) -> c_int {
    note_if_untraceable(program);
    sharing_descriptors(|| with_variables(environment, None, start))
}

fn through_shell<R>(command: CText, run: impl FnOnce(CText) -> R) -> R {
    let wrapped = process::config().and_then(|config| config.inheritance.restore_for_shell(command.get()?));
    // SAFETY: `wrapped` outlives the call.
    let command = wrapped.as_ref().map_or(command, |wrapped| unsafe { CText::from_ptr(wrapped.as_c_str().as_ptr()) });
    sharing_descriptors(|| run(command))
}

/// Also counts afterwards, for a descriptor that another thread opened meanwhile.
fn sharing_descriptors<R>(start: impl FnOnce() -> R) -> R {
    descriptors::share_all();
    let result = start();
    descriptors::share_all();
    result
}

fn with_variables(
    environment: Environment,
    handover: Option<&[u8]>,
    start: impl FnOnce(Environment) -> c_int,
) -> c_int {
    let Some(config) = process::config() else { return start(environment) };
    let warned = Text::from_parts(&[WARNED, b"=1"]);
    let extra = [handover, recorder::has_warned().then_some(&*warned)];
    config.inheritance.restore(environment, &extra, start)
}

fn note_if_untraceable(program: Program) {
    let (name, search_path) = match program {
        Program::Path(name) => (name, false),
        Program::OnSearchPath(name) => (name, true),
        Program::Descriptor => return,
    };
    if let Some(recorder) = process::current()
        && program::is_untraceable(name.bytes(), search_path)
    {
        recorder.record(|records| records.metadata("CM", b"untraced", name.bytes()));
    }
}

register!(vfork);

/// Jumps to the original, since the child would overwrite the frame of a function that called it.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vfork() -> c_int {
    #[cfg(target_arch = "x86_64")]
    core::arch::naked_asm!("sub rsp, 8", "call {}", "add rsp, 8", "jmp rax", sym before_vfork);
    #[cfg(target_arch = "aarch64")]
    core::arch::naked_asm!(
        "stp x29, x30, [sp, -16]!", "bl {}", "ldp x29, x30, [sp], 16", "mov x16, x0", "br x16", sym before_vfork
    );
}

/// Returns the function to go on with.
extern "C" fn before_vfork() -> usize {
    if let Some(recorder) = process::current() {
        Thread::current().before_vfork(recorder.pid);
        descriptors::share_all();
    }
    vfork::HOOK.original().unwrap_or(libc::fork as *const () as usize)
}
