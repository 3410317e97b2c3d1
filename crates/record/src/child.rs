//! Runs the program as if nothing stood between it and its caller: signals go down to it, and its status comes up.

use std::ffi::c_int;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

const FORWARDED: [c_int; 8] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGXCPU,
];

/// How long a signal that was sent to many processes may take to reach them all.
const DELIVERY_TIME: Duration = Duration::from_millis(20);

/// The socket on which the handler reports signals.
static REPORT_TO: AtomicI32 = AtomicI32::new(-1);

/// Returns the program's process id, which `on_start` gets first, and how it ended.
pub fn run(mut command: Command, on_start: impl FnOnce(u32)) -> io::Result<(u32, ExitStatus)> {
    let mut signals = Signals::catch()?;
    let mut witness = Witness::start();
    #[cfg(target_os = "linux")]
    // SAFETY: `prctl` is safe between `fork` and `exec`. This is how SIGKILL is passed on.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        });
    }
    let mut child = command.spawn()?;
    on_start(child.id());
    let pid = child.id() as libc::pid_t;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok((child.id(), status));
        }
        let signal = signals.next()?;
        if signal == libc::SIGCHLD {
            continue;
        }
        std::thread::sleep(DELIVERY_TIME);
        // SAFETY: these calls take only numbers, and the child has not been waited for, so its id is still its own.
        unsafe {
            if !witness.take(signal) || libc::getpgid(pid) != libc::getpgrp() {
                libc::kill(pid, signal);
            }
        }
    }
}

/// Waits for `duration`, or until one of the signals that would end this process comes.
pub fn wait(duration: Option<Duration>) -> io::Result<()> {
    let mut signals = Signals::catch()?;
    signals.reports.set_read_timeout(duration)?;
    match signals.next() {
        Err(error) if error.kind() != io::ErrorKind::WouldBlock => Err(error),
        _ => Ok(()),
    }
}

/// The code to exit with. If a signal ended the program, this process dies of the same one instead.
pub fn exit_code(status: ExitStatus) -> u8 {
    let Some(signal) = status.signal() else { return status.code().unwrap_or(1) as u8 };
    // SAFETY: these calls take only numbers and a valid pointer. A core dump of this process would only mislead.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    128 + signal as u8
}

/// Catches signals until it is dropped.
struct Signals {
    reports: UnixStream,
    _sender: UnixStream,
    previous: Vec<(c_int, libc::sigaction)>,
}

impl Signals {
    fn catch() -> io::Result<Self> {
        extern "C" fn report(signal: c_int) {
            // SAFETY: `write` is safe in a handler, and the byte outlives it.
            unsafe { libc::write(REPORT_TO.load(Ordering::Relaxed), [signal as u8].as_ptr().cast(), 1) };
        }
        let (reports, sender) = UnixStream::pair()?;
        sender.set_nonblocking(true)?;
        REPORT_TO.store(sender.as_raw_fd(), Ordering::Relaxed);
        let previous = FORWARDED.into_iter().chain([libc::SIGCHLD]).map(|signal| {
            // SAFETY: all zeros is a valid `sigaction`, and the handler is safe to run at any moment.
            unsafe {
                let [mut action, mut previous] = [std::mem::zeroed::<libc::sigaction>(); 2];
                (action.sa_sigaction, action.sa_flags) = (report as *const () as usize, libc::SA_RESTART);
                libc::sigaction(signal, std::ptr::null(), &mut previous);
                // One that is ignored, as under `nohup`, must stay so for the program to inherit.
                if previous.sa_sigaction != libc::SIG_IGN || signal == libc::SIGCHLD {
                    libc::sigaction(signal, &action, std::ptr::null_mut());
                }
                (signal, previous)
            }
        });
        Ok(Self { reports, _sender: sender, previous: previous.collect() })
    }

    fn next(&mut self) -> io::Result<c_int> {
        let mut signal = [0];
        self.reports.read_exact(&mut signal).map(|()| signal[0].into())
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        for (signal, action) in &self.previous {
            // SAFETY: the action is the one that was in force before.
            unsafe { libc::sigaction(*signal, action, std::ptr::null_mut()) };
        }
    }
}

/// An idle process in this process's group, with every signal blocked.
///
/// A terminal, `mpiexec` or a scheduler signals the whole group, the program included, while `kill PID` signals only
/// this process. Nothing in the signal says which it was, but the witness gets only the first kind. Passing on that
/// kind would make one Ctrl+C count as two.
struct Witness(Option<Child>);

impl Witness {
    fn start() -> Self {
        let mut cat = Command::new("cat");
        cat.env_remove("LD_PRELOAD").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // SAFETY: these calls are safe between `fork` and `exec`, and `sigfillset` sets up the value.
        unsafe {
            cat.pre_exec(|| {
                let mut all = std::mem::zeroed();
                libc::sigfillset(&mut all);
                libc::sigprocmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
                Ok(())
            });
        }
        Self(cat.spawn().ok())
    }

    /// Whether `signal` has reached the witness too. If so, a fresh witness takes its place.
    fn take(&mut self, signal: c_int) -> bool {
        let pending = self.0.as_ref().and_then(|witness| {
            let status = std::fs::read_to_string(format!("/proc/{}/status", witness.id())).ok()?;
            u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix("ShdPnd:"))?.trim(), 16).ok()
        });
        let has_seen = pending.is_some_and(|pending| pending >> (signal - 1) & 1 == 1);
        if has_seen {
            *self = Self::start();
        }
        has_seen
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        if let Some(witness) = &mut self.0 {
            let _ = witness.kill().and_then(|()| witness.wait());
        }
    }
}
